# The streaming track of big-ann-benchmarks, from NeurIPS 2023: rows come and go between searches.
name: bigann-streaming
kind: streaming
title: big-ann, the highest recall on a stream of inserts and deletes
metric: l2
k: 10
demo: streaming-demo
official_rows: 29998994
official_runbook:  # final_runbook.yaml
  dim: 100
  max_pts: 10292043
  searches: 640
  queries: 10000
  inserted: 29998834
  deleted: 27630980
  searched_rows: 3213966138

limits:
  cpus: 8
  memory: 8g
  storage: 100g  # the rules name none
  build_timeout: 1h  # there is no separate build
  search_timeout: 1h  # for each pass over the runbook

scoring:
  rule: mean_recall
  max_probes: 2
