# Task 2 of the SISAP 2025 indexing challenge, which was ranked by the container's wall time.
name: sisap25-task2
kind: graph
title: SISAP 2025, the graph of 3M rows at recall 0.8
metric: ip
k: 15
demo: text-demo
official_rows: 3000000  # about
vectors: mapped
timed: container

limits:
  cpus: 8
  memory: 16g
  storage: 7.4g  # as much as the data file, which holds more than the vectors
  build_timeout: 12h
  search_timeout: 12h
  total_timeout: 12h

scoring:
  rule: fastest_at_gate
  recall_gate: 0.8
  max_probes: 16
  edition: 2025
