# The Search-SWE vector postprocessing task. docs/multilingual.md explains each rule.
name: multilingual
kind: multilingual
title: Search-SWE, a frozen transform for cross-language retrieval
k: 20
demo: multilingual-demo

limits:
  cpus: 16
  memory: 16g
  storage: 100g
  pids: 512
  gpus: 1
  build_timeout: 6h      # to fit
  search_timeout: 1800s  # to load, transform all documents and warm up

max_batch: 128
query_timeout: 0.5s
hang_timeout: 30s  # ours: the rules do not say when a late query becomes a hang
tolerance: 0.01
folds: 3           # ours: for data without held-out queries

# B and U, which hold for the official held-out queries only.
baseline: 0.9127469497437668
target: 0.9353486724891793
