# The sparse track of big-ann-benchmarks, from NeurIPS 2023: SPLADE weights of passages.
name: bigann-sparse
kind: search
title: big-ann, fastest at recall 0.9 on sparse vectors
space: sparse
metric: ip
k: 10
demo: sparse-demo
official_rows: 8841823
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
  results_folder: "results/neurips23/sparse/{data}"
