# Task 3 of the SISAP 2026 indexing challenge: SPLADE-v3 weights of 30,522 terms.
name: sisap26-task3
kind: search
title: SISAP 2026, fastest at recall 0.9 on sparse vectors
space: sparse
metric: ip
k: 30
demo: sparse-demo
official_rows: 2680000  # about
vectors: mapped

limits:
  cpus: 8
  memory: 24g
  build_timeout: 8h
  search_timeout: 8h
  total_timeout: 8h

scoring:
  rule: fastest_at_gate
  recall_gate: 0.9
  max_probes: 15
  edition: 2026
