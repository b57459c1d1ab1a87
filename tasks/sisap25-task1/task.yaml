# Task 1 of the SISAP 2025 indexing challenge. The dataset is twice the size of the memory.
name: sisap25-task1
kind: search
title: SISAP 2025, fastest at recall 0.7 on foreign queries
metric: ip
k: 30
demo: text-demo
official_rows: 23887701
vectors: mapped

limits:
  cpus: 8
  memory: 16g
  storage: 34.2g  # as much as the data file
  build_timeout: 12h
  search_timeout: 12h
  total_timeout: 12h

scoring:
  rule: fastest_at_gate
  recall_gate: 0.7
  max_probes: 16
  edition: 2025
