# The Frontier-CS vector-database task. It names no RAM or CPU limit, so those two are ours.
name: sift1m
kind: search
title: Frontier-CS, best recall@1 under a latency gate
metric: l2
k: 1
demo: sift-demo
official_rows: 1000000
vectors: float32
single_queries: 100
cold_first_probe: true  # the official evaluator has no warm-up

limits:
  cpus: 8
  memory: 16g
  build_timeout: 1h
  search_timeout: 1h
  total_timeout: 1h

scoring:
  rule: score_first_probe
  results_folder: "results/{data}/{size}"
  recompute_distances: true
  pass_above: 50
  baseline: {recall_at_1: 0.9914, avg_query_time_ms: 3.85}
  regions: {min_recall: 0.6939, max_latency_ms: 5.775}
  tier: balanced
  tiers:
    balanced: {mode: latency_gated_recall, latency_threshold_ms: 5.775, recall_lower_threshold: 0.6939}
    balanced_strict: {mode: latency_gated_recall, latency_threshold_ms: 3.85, recall_lower_threshold: 0.6939}
    high_recall: {mode: latency_gated_recall, latency_threshold_ms: 7.7, recall_lower_threshold: 0.9409}
    low_latency: {mode: latency_gated_recall, latency_threshold_ms: 2.31, recall_lower_threshold: 0.7931}
    recall80_latency: {mode: recall_gated_latency_linear, recall_gate: 0.80, latency_max_ms: 0.6}
    recall95_latency: {mode: recall_gated_latency_linear, recall_gate: 0.95, latency_max_ms: 7.7}
