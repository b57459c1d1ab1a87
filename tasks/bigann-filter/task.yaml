# The filter track of big-ann-benchmarks, from NeurIPS 2023: photos with tags.
name: bigann-filter
kind: search
title: big-ann, fastest at recall 0.9 among the rows with a query's tags
space: filtered
metric: l2
k: 10
demo: filter-demo
official_rows: 10000000
vectors: mapped

limits:
  cpus: 8
  memory: 16g
  storage: 100g  # the rules name none
  build_timeout: 12h
  search_timeout: 12h
  total_timeout: 12h

scoring:
  rule: fastest_at_gate
  recall_gate: 0.9
  max_probes: 10
  evaluator: bigann
  results_folder: "results/neurips23/filter/{data}"
