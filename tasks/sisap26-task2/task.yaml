# Task 2 of the SISAP 2026 indexing challenge: a language model's attention keys, of any length.
name: sisap26-task2
kind: search
title: SISAP 2026, fastest at recall 0.8 on attention keys
metric: ip
k: 30
demo: attention-demo
official_rows: 256921

limits:
  cpus: 8
  memory: 24g
  build_timeout: 1h
  search_timeout: 1h
  total_timeout: 1h

scoring:
  rule: fastest_at_gate
  recall_gate: 0.8
  max_probes: 15
  edition: 2026
