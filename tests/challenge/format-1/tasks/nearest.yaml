name: nearest
title: The fastest search at recall 0.9
metric: l2
k: 10

limits:
  cpus: 1
  memory: 2g
  build_timeout: 10m
  search_timeout: 10m

scoring:
  rule: fastest_at_gate
  recall_gate: 0.9
