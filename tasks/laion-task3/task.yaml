# Task 3 of the SISAP 2024 indexing challenge. The search sees the index alone.
# The rules give no time limit for searching, so that one is ours.
name: laion-task3
kind: search
title: SISAP 2024, fastest at recall 0.4 without the vectors
metric: ip
k: 30
demo: laion-demo
official_rows: 102144212
vectors: mapped
dataset_in_search: false

limits:
  memory: 64g
  build_timeout: 12h
  search_timeout: 12h

scoring:
  rule: fastest_at_gate
  recall_gate: 0.4
  results_folder: "results-task3/{size}/{timestamp}"
