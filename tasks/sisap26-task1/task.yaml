# Task 1 of the SISAP 2026 indexing challenge. Each probe is charged the build and its own graph.
name: sisap26-task1
kind: graph
title: SISAP 2026, the graph of 6M rows at recall 0.8
metric: ip
k: 15
demo: wikipedia-demo
official_rows: 6350000
vectors: mapped

limits:
  cpus: 8
  memory: 24g
  build_timeout: 8h
  search_timeout: 8h
  total_timeout: 8h

scoring:
  rule: fastest_at_gate
  recall_gate: 0.8
  max_probes: 15
  edition: 2026
