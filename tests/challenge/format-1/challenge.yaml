format_version: 1
title: A stored challenge
publish_code: true
phases:
  - name: development
    deadline: 2999-06-30T23:59:59-12:00
    tasks:
      - {task: tasks/nearest.yaml, dataset: data/base.npy, queries: data/queries.npy, memory: 1g}
