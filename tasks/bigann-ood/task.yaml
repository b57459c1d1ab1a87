# The ood track of big-ann-benchmarks, from NeurIPS 2023: images, searched with texts.
name: bigann-ood
kind: search
title: big-ann, fastest at recall 0.9 with foreign queries
space: foreign
metric: ip
k: 10
demo: ood-demo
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
  results_folder: "results/neurips23/ood/{data}"
