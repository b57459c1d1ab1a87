# Task 1 of the SISAP 2024 indexing challenge. It may use all of the machine.
# The rules give no time limit for searching, so that one is ours.
name: laion-task1
kind: search
title: SISAP 2024, fastest at recall 0.8
metric: ip
k: 30
demo: laion-demo
official_rows: 102144212
vectors: mapped
dataset_in_search: true

limits:
  build_timeout: 12h
  search_timeout: 12h

scoring:
  rule: fastest_at_gate
  recall_gate: 0.8
  results_folder: "results-task1/{size}/{timestamp}"
