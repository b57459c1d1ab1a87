# Reruns the submissions that a pull request changes. docs/judging.md explains it.
name: reproduce

# Never pull_request_target: a stranger's code runs here, so it gets no secret and no write access.
on:
  pull_request:
    paths:
      - submissions/**
      - tasks/*/submission/**
      - tasks/baselines/**

permissions:
  contents: read

concurrency:
  group: reproduce-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  reproduce:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # the merge commit, and the base that it is compared with
          persist-credentials: false
      - name: Install the base branch's nearproof
        run: |
          git worktree add --detach "$RUNNER_TEMP/base" HEAD^
          make --directory "$RUNNER_TEMP/base" install
      - name: Reproduce what changed
        run: |
          PATH=$RUNNER_TEMP/base/.venv/bin:$PATH
          "$RUNNER_TEMP/base/.github/reproduce-changed" HEAD^ "$RUNNER_TEMP/runs"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: ${{ runner.temp }}/runs/report.*
          if-no-files-found: ignore
