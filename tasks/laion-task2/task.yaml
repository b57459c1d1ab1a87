# Task 2 of the SISAP 2024 indexing challenge. The dataset stays on disk, for reranking.
# The rules give no time limit for searching, so that one is ours.
name: laion-task2
kind: search
title: SISAP 2024, fastest at recall 0.8 in little memory
metric: ip
k: 30
demo: laion-demo
official_rows: 102144212
vectors: mapped
dataset_in_search: true

limits:
  cpus: 8
  memory: 32g
  build_timeout: 24h
  search_timeout: 12h

scoring:
  rule: fastest_at_gate
  recall_gate: 0.8
  results_folder: "results-task2/{size}/{timestamp}"
