# Generated from tasks/*/task.yaml by `make compose-file`. docs/machines.md explains it.

x-confined: &confined
  image: ${NEARPROOF_IMAGE:-nearproof}
  pull_policy: never
  network_mode: none
  read_only: true
  tmpfs: ["/tmp:exec,mode=1777"]
  security_opt: [no-new-privileges, label=disable]  # SELinux would close the mounts
  userns_mode: host  # and so would userns-remap
  # The user's id is not known in advance. So a service starts as root, and at once becomes the
  # owner of its working directory, giving up these last capabilities for good. It also drops the
  # proxies that Compose passes on, which may hold passwords.
  cap_drop: [ALL]
  cap_add: [SETUID, SETGID, SETPCAP]
  entrypoint:
    - /bin/sh
    - -c
    - PATH=/opt/nearproof/venv/bin:/usr/local/bin:/usr/bin:/bin;
      unset http_proxy https_proxy ftp_proxy all_proxy HTTP_PROXY HTTPS_PROXY FTP_PROXY ALL_PROXY;
      exec setpriv --reuid $$(stat -c %u .) --regid $$(stat -c %g .) --clear-groups
      --bounding-set -all --inh-caps -all python -P -m "$$@"
    - sh
x-stage: &stage
  <<: *confined
  command: [nearproof.sandbox.guest.lobby, /mnt/control]
  working_dir: /mnt/control
  init: false  # the supervisor has to be process 1, which the submission cannot kill
x-again: &again  # each lap needs a container that has never seen the queries
  command: [nearproof.sandbox.guest.lobby, /mnt/control, again]
  restart: on-failure:50
x-driver: &driver
  <<: *confined
  volumes_from: [setup]
  working_dir: /nearproof/runs/.compose/laion-task1/build/control  # a volume, so its owner is true
x-done: &done {condition: service_completed_successfully}
# A user's path may hold a colon, so it needs the long form of a mount.
x-read: &read {type: bind, read_only: true, bind: {create_host_path: true}}
x-write: &write {<<: *read, read_only: false}

# Each task's limits. It waits for those that run before it, so that any subset runs in order.
# Only its first stage does, and the others follow in a chain: Compose walks every path, and more
# of them cost it many seconds.
x-laion-task1-stage: &laion-task1-stage
  <<: *stage
  image: ${LAION_TASK1_IMAGE:-${NEARPROOF_IMAGE:-nearproof}}
  cpus: ${LAION_TASK1_CPUS:-1}
  cpuset: ${LAION_TASK1_CPUSET:-}
  mem_limit: ${LAION_TASK1_MEMORY:-2g}
  memswap_limit: ${LAION_TASK1_MEMORY:-2g}
  shm_size: ${LAION_TASK1_MEMORY:-2g}
  pids_limit: 4096
  depends_on: {setup: *done}
x-laion-task2-stage: &laion-task2-stage
  <<: *stage
  image: ${LAION_TASK2_IMAGE:-${NEARPROOF_IMAGE:-nearproof}}
  cpus: ${LAION_TASK2_CPUS:-1}
  cpuset: ${LAION_TASK2_CPUSET:-}
  mem_limit: ${LAION_TASK2_MEMORY:-2g}
  memswap_limit: ${LAION_TASK2_MEMORY:-2g}
  shm_size: ${LAION_TASK2_MEMORY:-2g}
  pids_limit: 4096
  depends_on: {setup: *done, laion-task1: *done}
x-laion-task3-stage: &laion-task3-stage
  <<: *stage
  image: ${LAION_TASK3_IMAGE:-${NEARPROOF_IMAGE:-nearproof}}
  cpus: ${LAION_TASK3_CPUS:-1}
  cpuset: ${LAION_TASK3_CPUSET:-}
  mem_limit: ${LAION_TASK3_MEMORY:-2g}
  memswap_limit: ${LAION_TASK3_MEMORY:-2g}
  shm_size: ${LAION_TASK3_MEMORY:-2g}
  pids_limit: 4096
  depends_on: {setup: *done, laion-task1: *done, laion-task2: *done}
x-multilingual-stage: &multilingual-stage
  <<: *stage
  image: ${MULTILINGUAL_IMAGE:-${NEARPROOF_IMAGE:-nearproof}}
  cpus: ${MULTILINGUAL_CPUS:-1}
  cpuset: ${MULTILINGUAL_CPUSET:-}
  mem_limit: ${MULTILINGUAL_MEMORY:-2g}
  memswap_limit: ${MULTILINGUAL_MEMORY:-2g}
  shm_size: ${MULTILINGUAL_MEMORY:-2g}
  pids_limit: 512
  depends_on: {setup: *done, laion-task1: *done, laion-task2: *done, laion-task3: *done}
x-sift1m-stage: &sift1m-stage
  <<: *stage
  image: ${SIFT1M_IMAGE:-${NEARPROOF_IMAGE:-nearproof}}
  cpus: ${SIFT1M_CPUS:-1}
  cpuset: ${SIFT1M_CPUSET:-}
  mem_limit: ${SIFT1M_MEMORY:-2g}
  memswap_limit: ${SIFT1M_MEMORY:-2g}
  shm_size: ${SIFT1M_MEMORY:-2g}
  pids_limit: 4096
  depends_on: {setup: *done, laion-task1: *done, laion-task2: *done, laion-task3: *done, multilingual: *done}
x-bigann-filter-stage: &bigann-filter-stage
  <<: *stage
  image: ${BIGANN_FILTER_IMAGE:-${NEARPROOF_IMAGE:-nearproof}}
  cpus: ${BIGANN_FILTER_CPUS:-1}
  cpuset: ${BIGANN_FILTER_CPUSET:-}
  mem_limit: ${BIGANN_FILTER_MEMORY:-2g}
  memswap_limit: ${BIGANN_FILTER_MEMORY:-2g}
  shm_size: ${BIGANN_FILTER_MEMORY:-2g}
  pids_limit: 4096
  depends_on: {setup: *done, laion-task1: *done, laion-task2: *done, laion-task3: *done, multilingual: *done, sift1m: *done}
  profiles: [bigann]
x-bigann-ood-stage: &bigann-ood-stage
  <<: *stage
  image: ${BIGANN_OOD_IMAGE:-${NEARPROOF_IMAGE:-nearproof}}
  cpus: ${BIGANN_OOD_CPUS:-1}
  cpuset: ${BIGANN_OOD_CPUSET:-}
  mem_limit: ${BIGANN_OOD_MEMORY:-2g}
  memswap_limit: ${BIGANN_OOD_MEMORY:-2g}
  shm_size: ${BIGANN_OOD_MEMORY:-2g}
  pids_limit: 4096
  depends_on: {setup: *done, laion-task1: *done, laion-task2: *done, laion-task3: *done, multilingual: *done, sift1m: *done, bigann-filter: *done}
  profiles: [bigann]
x-bigann-sparse-stage: &bigann-sparse-stage
  <<: *stage
  image: ${BIGANN_SPARSE_IMAGE:-${NEARPROOF_IMAGE:-nearproof}}
  cpus: ${BIGANN_SPARSE_CPUS:-1}
  cpuset: ${BIGANN_SPARSE_CPUSET:-}
  mem_limit: ${BIGANN_SPARSE_MEMORY:-2g}
  memswap_limit: ${BIGANN_SPARSE_MEMORY:-2g}
  shm_size: ${BIGANN_SPARSE_MEMORY:-2g}
  pids_limit: 4096
  depends_on: {setup: *done, laion-task1: *done, laion-task2: *done, laion-task3: *done, multilingual: *done, sift1m: *done, bigann-filter: *done, bigann-ood: *done}
  profiles: [bigann]
x-bigann-streaming-stage: &bigann-streaming-stage
  <<: *stage
  image: ${BIGANN_STREAMING_IMAGE:-${NEARPROOF_IMAGE:-nearproof}}
  cpus: ${BIGANN_STREAMING_CPUS:-1}
  cpuset: ${BIGANN_STREAMING_CPUSET:-}
  mem_limit: ${BIGANN_STREAMING_MEMORY:-2g}
  memswap_limit: ${BIGANN_STREAMING_MEMORY:-2g}
  shm_size: ${BIGANN_STREAMING_MEMORY:-2g}
  pids_limit: 4096
  depends_on: {setup: *done, laion-task1: *done, laion-task2: *done, laion-task3: *done, multilingual: *done, sift1m: *done, bigann-filter: *done, bigann-ood: *done, bigann-sparse: *done}
  profiles: [bigann]
x-sisap25-task1-stage: &sisap25-task1-stage
  <<: *stage
  image: ${SISAP25_TASK1_IMAGE:-${NEARPROOF_IMAGE:-nearproof}}
  cpus: ${SISAP25_TASK1_CPUS:-1}
  cpuset: ${SISAP25_TASK1_CPUSET:-}
  mem_limit: ${SISAP25_TASK1_MEMORY:-2g}
  memswap_limit: ${SISAP25_TASK1_MEMORY:-2g}
  shm_size: ${SISAP25_TASK1_MEMORY:-2g}
  pids_limit: 4096
  depends_on: {setup: *done, laion-task1: *done, laion-task2: *done, laion-task3: *done, multilingual: *done, sift1m: *done}
  profiles: [editions]
x-sisap25-task2-stage: &sisap25-task2-stage
  <<: *stage
  image: ${SISAP25_TASK2_IMAGE:-${NEARPROOF_IMAGE:-nearproof}}
  cpus: ${SISAP25_TASK2_CPUS:-1}
  cpuset: ${SISAP25_TASK2_CPUSET:-}
  mem_limit: ${SISAP25_TASK2_MEMORY:-2g}
  memswap_limit: ${SISAP25_TASK2_MEMORY:-2g}
  shm_size: ${SISAP25_TASK2_MEMORY:-2g}
  pids_limit: 4096
  depends_on: {setup: *done, laion-task1: *done, laion-task2: *done, laion-task3: *done, multilingual: *done, sift1m: *done, sisap25-task1: *done}
  profiles: [editions]
x-sisap26-task1-stage: &sisap26-task1-stage
  <<: *stage
  image: ${SISAP26_TASK1_IMAGE:-${NEARPROOF_IMAGE:-nearproof}}
  cpus: ${SISAP26_TASK1_CPUS:-1}
  cpuset: ${SISAP26_TASK1_CPUSET:-}
  mem_limit: ${SISAP26_TASK1_MEMORY:-2g}
  memswap_limit: ${SISAP26_TASK1_MEMORY:-2g}
  shm_size: ${SISAP26_TASK1_MEMORY:-2g}
  pids_limit: 4096
  depends_on: {setup: *done, laion-task1: *done, laion-task2: *done, laion-task3: *done, multilingual: *done, sift1m: *done, sisap25-task1: *done, sisap25-task2: *done}
  profiles: [editions]
x-sisap26-task2-stage: &sisap26-task2-stage
  <<: *stage
  image: ${SISAP26_TASK2_IMAGE:-${NEARPROOF_IMAGE:-nearproof}}
  cpus: ${SISAP26_TASK2_CPUS:-1}
  cpuset: ${SISAP26_TASK2_CPUSET:-}
  mem_limit: ${SISAP26_TASK2_MEMORY:-2g}
  memswap_limit: ${SISAP26_TASK2_MEMORY:-2g}
  shm_size: ${SISAP26_TASK2_MEMORY:-2g}
  pids_limit: 4096
  depends_on: {setup: *done, laion-task1: *done, laion-task2: *done, laion-task3: *done, multilingual: *done, sift1m: *done, sisap25-task1: *done, sisap25-task2: *done, sisap26-task1: *done}
  profiles: [editions]
x-sisap26-task3-stage: &sisap26-task3-stage
  <<: *stage
  image: ${SISAP26_TASK3_IMAGE:-${NEARPROOF_IMAGE:-nearproof}}
  cpus: ${SISAP26_TASK3_CPUS:-1}
  cpuset: ${SISAP26_TASK3_CPUSET:-}
  mem_limit: ${SISAP26_TASK3_MEMORY:-2g}
  memswap_limit: ${SISAP26_TASK3_MEMORY:-2g}
  shm_size: ${SISAP26_TASK3_MEMORY:-2g}
  pids_limit: 4096
  depends_on: {setup: *done, laion-task1: *done, laion-task2: *done, laion-task3: *done, multilingual: *done, sift1m: *done, sisap25-task1: *done, sisap25-task2: *done, sisap26-task1: *done, sisap26-task2: *done}
  profiles: [editions]

services:
  # Builds the image, and makes the folders that the other services share.
  setup:
    image: ${NEARPROOF_IMAGE:-nearproof}
    pull_policy: never
    build: {context: ., args: {BASE_IMAGE: "${NEARPROOF_BASE_IMAGE:-debian:bookworm-slim}"}}
    network_mode: none
    security_opt: [label=disable]
    userns_mode: host
    working_dir: /nearproof
    command: [/opt/nearproof/venv/bin/python, -P, -m, nearproof.tools.compose, setup]
    environment: {NEARPROOF_USER: "${NEARPROOF_USER:-}"}
    volumes:
      - ./runs:/nearproof/runs
      - ./docker-compose.yml:/nearproof/docker-compose.yml:ro
      - laion-task1-build:/nearproof/runs/.compose/laion-task1/build/control
      - laion-task1-search:/nearproof/runs/.compose/laion-task1/search/control
      - laion-task1-recheck:/nearproof/runs/.compose/laion-task1/recheck/control
      - laion-task2-build:/nearproof/runs/.compose/laion-task2/build/control
      - laion-task2-search:/nearproof/runs/.compose/laion-task2/search/control
      - laion-task2-recheck:/nearproof/runs/.compose/laion-task2/recheck/control
      - laion-task3-build:/nearproof/runs/.compose/laion-task3/build/control
      - laion-task3-search:/nearproof/runs/.compose/laion-task3/search/control
      - laion-task3-recheck:/nearproof/runs/.compose/laion-task3/recheck/control
      - multilingual-fit:/nearproof/runs/.compose/multilingual/fit/control
      - multilingual-verify:/nearproof/runs/.compose/multilingual/verify/control
      - multilingual-audit:/nearproof/runs/.compose/multilingual/audit/control
      - multilingual-fit-1:/nearproof/runs/.compose/multilingual/fit-1/control
      - multilingual-verify-1:/nearproof/runs/.compose/multilingual/verify-1/control
      - multilingual-audit-1:/nearproof/runs/.compose/multilingual/audit-1/control
      - multilingual-fit-2:/nearproof/runs/.compose/multilingual/fit-2/control
      - multilingual-verify-2:/nearproof/runs/.compose/multilingual/verify-2/control
      - multilingual-audit-2:/nearproof/runs/.compose/multilingual/audit-2/control
      - multilingual-fit-3:/nearproof/runs/.compose/multilingual/fit-3/control
      - multilingual-verify-3:/nearproof/runs/.compose/multilingual/verify-3/control
      - multilingual-audit-3:/nearproof/runs/.compose/multilingual/audit-3/control
      - sift1m-build:/nearproof/runs/.compose/sift1m/build/control
      - sift1m-search:/nearproof/runs/.compose/sift1m/search/control
      - sift1m-recheck:/nearproof/runs/.compose/sift1m/recheck/control
      - bigann-filter-build:/nearproof/runs/.compose/bigann-filter/build/control
      - bigann-filter-search:/nearproof/runs/.compose/bigann-filter/search/control
      - bigann-filter-recheck:/nearproof/runs/.compose/bigann-filter/recheck/control
      - bigann-ood-build:/nearproof/runs/.compose/bigann-ood/build/control
      - bigann-ood-search:/nearproof/runs/.compose/bigann-ood/search/control
      - bigann-ood-recheck:/nearproof/runs/.compose/bigann-ood/recheck/control
      - bigann-sparse-build:/nearproof/runs/.compose/bigann-sparse/build/control
      - bigann-sparse-search:/nearproof/runs/.compose/bigann-sparse/search/control
      - bigann-sparse-recheck:/nearproof/runs/.compose/bigann-sparse/recheck/control
      - bigann-streaming-probe-1:/nearproof/runs/.compose/bigann-streaming/probe-1/control
      - bigann-streaming-probe-2:/nearproof/runs/.compose/bigann-streaming/probe-2/control
      - bigann-streaming-recheck:/nearproof/runs/.compose/bigann-streaming/recheck/control
      - sisap25-task1-build:/nearproof/runs/.compose/sisap25-task1/build/control
      - sisap25-task1-search:/nearproof/runs/.compose/sisap25-task1/search/control
      - sisap25-task1-recheck:/nearproof/runs/.compose/sisap25-task1/recheck/control
      - sisap25-task2-build:/nearproof/runs/.compose/sisap25-task2/build/control
      - sisap25-task2-recheck:/nearproof/runs/.compose/sisap25-task2/recheck/control
      - sisap26-task1-build:/nearproof/runs/.compose/sisap26-task1/build/control
      - sisap26-task1-recheck:/nearproof/runs/.compose/sisap26-task1/recheck/control
      - sisap26-task2-build:/nearproof/runs/.compose/sisap26-task2/build/control
      - sisap26-task2-search:/nearproof/runs/.compose/sisap26-task2/search/control
      - sisap26-task2-recheck:/nearproof/runs/.compose/sisap26-task2/recheck/control
      - sisap26-task3-build:/nearproof/runs/.compose/sisap26-task3/build/control
      - sisap26-task3-search:/nearproof/runs/.compose/sisap26-task3/search/control
      - sisap26-task3-recheck:/nearproof/runs/.compose/sisap26-task3/recheck/control

  # SISAP 2024, fastest at recall 0.8. This service drives the stages below it, and judges them.
  laion-task1:
    <<: *driver
    command: [nearproof.tools.compose, drive, laion-task1]
    depends_on: [laion-task1-recheck]
    environment:
      DATASET: ${LAION_TASK1_DATASET:-}
      QUERIES: ${LAION_TASK1_QUERIES:-}
      TRUTH: ${LAION_TASK1_TRUTH:-}
      SUBMISSION: ${LAION_TASK1_SUBMISSION:-}
      VECTORS: ${LAION_TASK1_VECTORS:-}
      NEARPROOF_CACHE: ${LAION_TASK1_CACHE:-/nearproof/runs/.compose/cache}
    volumes:  # each at its own path, so that run.json names it truly
      - {<<: *read, source: "${LAION_TASK1_DATA:-./runs/.compose/unset}", target: "${LAION_TASK1_DATA:-/unset/data}"}
      - {<<: *read, source: "${LAION_TASK1_SUBMISSION:-./runs/.compose/unset}", target: "${LAION_TASK1_SUBMISSION:-/unset/submission}"}
      - {<<: *write, source: "${LAION_TASK1_CACHE:-./runs/.compose/unset}", target: "${LAION_TASK1_CACHE:-/unset/cache}"}
  laion-task1-build:
    <<: *laion-task1-stage
    volumes:
      - laion-task1-build:/mnt/control:ro
      - ./runs/.compose/laion-task1/build/submission:/mnt/submission:ro
      - {<<: *read, source: "${LAION_TASK1_VECTORS:-./runs/.compose/laion-task1/build/dataset}", target: /mnt/dataset}
      - ./runs/.compose/laion-task1/build/index:/mnt/index
      - ./runs/.compose/laion-task1/build/scratch:/mnt/scratch
  laion-task1-search:
    <<: *laion-task1-stage
    depends_on: [laion-task1-build]
    volumes:
      - laion-task1-search:/mnt/control:ro
      - ./runs/.compose/laion-task1/search/submission:/mnt/submission:ro
      - {<<: *read, source: "${LAION_TASK1_VECTORS:-./runs/.compose/laion-task1/search/dataset}", target: /mnt/dataset}
      - ./runs/.compose/laion-task1/search/index:/mnt/index:ro
      - ./runs/.compose/laion-task1/search/scratch:/mnt/scratch
  laion-task1-recheck:
    <<: [*again, *laion-task1-stage]
    depends_on: [laion-task1-search]
    volumes:
      - laion-task1-recheck:/mnt/control:ro
      - ./runs/.compose/laion-task1/recheck/submission:/mnt/submission:ro
      - {<<: *read, source: "${LAION_TASK1_VECTORS:-./runs/.compose/laion-task1/recheck/dataset}", target: /mnt/dataset}
      - ./runs/.compose/laion-task1/recheck/index:/mnt/index:ro
      - ./runs/.compose/laion-task1/recheck/scratch:/mnt/scratch

  # SISAP 2024, fastest at recall 0.8 in little memory. This service drives the stages below it, and judges them.
  laion-task2:
    <<: *driver
    command: [nearproof.tools.compose, drive, laion-task2]
    depends_on: [laion-task2-recheck]
    environment:
      DATASET: ${LAION_TASK2_DATASET:-}
      QUERIES: ${LAION_TASK2_QUERIES:-}
      TRUTH: ${LAION_TASK2_TRUTH:-}
      SUBMISSION: ${LAION_TASK2_SUBMISSION:-}
      VECTORS: ${LAION_TASK2_VECTORS:-}
      NEARPROOF_CACHE: ${LAION_TASK2_CACHE:-/nearproof/runs/.compose/cache}
    volumes:  # each at its own path, so that run.json names it truly
      - {<<: *read, source: "${LAION_TASK2_DATA:-./runs/.compose/unset}", target: "${LAION_TASK2_DATA:-/unset/data}"}
      - {<<: *read, source: "${LAION_TASK2_SUBMISSION:-./runs/.compose/unset}", target: "${LAION_TASK2_SUBMISSION:-/unset/submission}"}
      - {<<: *write, source: "${LAION_TASK2_CACHE:-./runs/.compose/unset}", target: "${LAION_TASK2_CACHE:-/unset/cache}"}
  laion-task2-build:
    <<: *laion-task2-stage
    volumes:
      - laion-task2-build:/mnt/control:ro
      - ./runs/.compose/laion-task2/build/submission:/mnt/submission:ro
      - {<<: *read, source: "${LAION_TASK2_VECTORS:-./runs/.compose/laion-task2/build/dataset}", target: /mnt/dataset}
      - ./runs/.compose/laion-task2/build/index:/mnt/index
      - ./runs/.compose/laion-task2/build/scratch:/mnt/scratch
  laion-task2-search:
    <<: *laion-task2-stage
    depends_on: [laion-task2-build]
    volumes:
      - laion-task2-search:/mnt/control:ro
      - ./runs/.compose/laion-task2/search/submission:/mnt/submission:ro
      - {<<: *read, source: "${LAION_TASK2_VECTORS:-./runs/.compose/laion-task2/search/dataset}", target: /mnt/dataset}
      - ./runs/.compose/laion-task2/search/index:/mnt/index:ro
      - ./runs/.compose/laion-task2/search/scratch:/mnt/scratch
  laion-task2-recheck:
    <<: [*again, *laion-task2-stage]
    depends_on: [laion-task2-search]
    volumes:
      - laion-task2-recheck:/mnt/control:ro
      - ./runs/.compose/laion-task2/recheck/submission:/mnt/submission:ro
      - {<<: *read, source: "${LAION_TASK2_VECTORS:-./runs/.compose/laion-task2/recheck/dataset}", target: /mnt/dataset}
      - ./runs/.compose/laion-task2/recheck/index:/mnt/index:ro
      - ./runs/.compose/laion-task2/recheck/scratch:/mnt/scratch

  # SISAP 2024, fastest at recall 0.4 without the vectors. This service drives the stages below it, and judges them.
  laion-task3:
    <<: *driver
    command: [nearproof.tools.compose, drive, laion-task3]
    depends_on: [laion-task3-recheck]
    environment:
      DATASET: ${LAION_TASK3_DATASET:-}
      QUERIES: ${LAION_TASK3_QUERIES:-}
      TRUTH: ${LAION_TASK3_TRUTH:-}
      SUBMISSION: ${LAION_TASK3_SUBMISSION:-}
      VECTORS: ${LAION_TASK3_VECTORS:-}
      NEARPROOF_CACHE: ${LAION_TASK3_CACHE:-/nearproof/runs/.compose/cache}
    volumes:  # each at its own path, so that run.json names it truly
      - {<<: *read, source: "${LAION_TASK3_DATA:-./runs/.compose/unset}", target: "${LAION_TASK3_DATA:-/unset/data}"}
      - {<<: *read, source: "${LAION_TASK3_SUBMISSION:-./runs/.compose/unset}", target: "${LAION_TASK3_SUBMISSION:-/unset/submission}"}
      - {<<: *write, source: "${LAION_TASK3_CACHE:-./runs/.compose/unset}", target: "${LAION_TASK3_CACHE:-/unset/cache}"}
  laion-task3-build:
    <<: *laion-task3-stage
    volumes:
      - laion-task3-build:/mnt/control:ro
      - ./runs/.compose/laion-task3/build/submission:/mnt/submission:ro
      - {<<: *read, source: "${LAION_TASK3_VECTORS:-./runs/.compose/laion-task3/build/dataset}", target: /mnt/dataset}
      - ./runs/.compose/laion-task3/build/index:/mnt/index
      - ./runs/.compose/laion-task3/build/scratch:/mnt/scratch
  laion-task3-search:
    <<: *laion-task3-stage
    depends_on: [laion-task3-build]
    volumes:
      - laion-task3-search:/mnt/control:ro
      - ./runs/.compose/laion-task3/search/submission:/mnt/submission:ro
      - ./runs/.compose/laion-task3/search/index:/mnt/index:ro
      - ./runs/.compose/laion-task3/search/scratch:/mnt/scratch
  laion-task3-recheck:
    <<: [*again, *laion-task3-stage]
    depends_on: [laion-task3-search]
    volumes:
      - laion-task3-recheck:/mnt/control:ro
      - ./runs/.compose/laion-task3/recheck/submission:/mnt/submission:ro
      - ./runs/.compose/laion-task3/recheck/index:/mnt/index:ro
      - ./runs/.compose/laion-task3/recheck/scratch:/mnt/scratch

  # Search-SWE, a frozen transform for cross-language retrieval. This service drives the stages below it, and judges them.
  multilingual:
    <<: *driver
    command: [nearproof.tools.compose, drive, multilingual]
    depends_on: [multilingual-audit-3]
    environment:
      DATASET: ${MULTILINGUAL_DATASET:-}
      QUERIES: ${MULTILINGUAL_QUERIES:-}
      TRUTH: ${MULTILINGUAL_TRUTH:-}
      SUBMISSION: ${MULTILINGUAL_SUBMISSION:-}
      VECTORS: ${MULTILINGUAL_VECTORS:-}
      NEARPROOF_CACHE: ${MULTILINGUAL_CACHE:-/nearproof/runs/.compose/cache}
    volumes:  # each at its own path, so that run.json names it truly
      - {<<: *read, source: "${MULTILINGUAL_DATA:-./runs/.compose/unset}", target: "${MULTILINGUAL_DATA:-/unset/data}"}
      - {<<: *read, source: "${MULTILINGUAL_SUBMISSION:-./runs/.compose/unset}", target: "${MULTILINGUAL_SUBMISSION:-/unset/submission}"}
      - {<<: *write, source: "${MULTILINGUAL_CACHE:-./runs/.compose/unset}", target: "${MULTILINGUAL_CACHE:-/unset/cache}"}
  multilingual-fit:
    <<: *multilingual-stage
    volumes:
      - multilingual-fit:/mnt/control:ro
      - ./runs/.compose/multilingual/fit/submission:/mnt/submission:ro
      - {<<: *read, source: "${MULTILINGUAL_VECTORS:-./runs/.compose/multilingual/fit/dataset}", target: /mnt/dataset}
      - ./runs/.compose/multilingual/fit/fitted:/mnt/fitted
      - ./runs/.compose/multilingual/fit/scratch:/mnt/scratch
  multilingual-verify:
    <<: *multilingual-stage
    depends_on: [multilingual-fit]
    volumes:
      - multilingual-verify:/mnt/control:ro
      - ./runs/.compose/multilingual/verify/submission:/mnt/submission:ro
      - ./runs/.compose/multilingual/verify/scratch:/mnt/scratch
  multilingual-audit:
    <<: *multilingual-stage
    depends_on: [multilingual-verify]
    volumes:
      - multilingual-audit:/mnt/control:ro
      - ./runs/.compose/multilingual/audit/submission:/mnt/submission:ro
      - ./runs/.compose/multilingual/audit/scratch:/mnt/scratch
  multilingual-fit-1:
    <<: *multilingual-stage
    depends_on: [multilingual-audit]
    volumes:
      - multilingual-fit-1:/mnt/control:ro
      - ./runs/.compose/multilingual/fit-1/submission:/mnt/submission:ro
      - {<<: *read, source: "${MULTILINGUAL_VECTORS:-./runs/.compose/multilingual/fit-1/dataset}", target: /mnt/dataset}
      - ./runs/.compose/multilingual/fit-1/fitted:/mnt/fitted
      - ./runs/.compose/multilingual/fit-1/scratch:/mnt/scratch
  multilingual-verify-1:
    <<: *multilingual-stage
    depends_on: [multilingual-fit-1]
    volumes:
      - multilingual-verify-1:/mnt/control:ro
      - ./runs/.compose/multilingual/verify-1/submission:/mnt/submission:ro
      - ./runs/.compose/multilingual/verify-1/scratch:/mnt/scratch
  multilingual-audit-1:
    <<: *multilingual-stage
    depends_on: [multilingual-verify-1]
    volumes:
      - multilingual-audit-1:/mnt/control:ro
      - ./runs/.compose/multilingual/audit-1/submission:/mnt/submission:ro
      - ./runs/.compose/multilingual/audit-1/scratch:/mnt/scratch
  multilingual-fit-2:
    <<: *multilingual-stage
    depends_on: [multilingual-audit-1]
    volumes:
      - multilingual-fit-2:/mnt/control:ro
      - ./runs/.compose/multilingual/fit-2/submission:/mnt/submission:ro
      - {<<: *read, source: "${MULTILINGUAL_VECTORS:-./runs/.compose/multilingual/fit-2/dataset}", target: /mnt/dataset}
      - ./runs/.compose/multilingual/fit-2/fitted:/mnt/fitted
      - ./runs/.compose/multilingual/fit-2/scratch:/mnt/scratch
  multilingual-verify-2:
    <<: *multilingual-stage
    depends_on: [multilingual-fit-2]
    volumes:
      - multilingual-verify-2:/mnt/control:ro
      - ./runs/.compose/multilingual/verify-2/submission:/mnt/submission:ro
      - ./runs/.compose/multilingual/verify-2/scratch:/mnt/scratch
  multilingual-audit-2:
    <<: *multilingual-stage
    depends_on: [multilingual-verify-2]
    volumes:
      - multilingual-audit-2:/mnt/control:ro
      - ./runs/.compose/multilingual/audit-2/submission:/mnt/submission:ro
      - ./runs/.compose/multilingual/audit-2/scratch:/mnt/scratch
  multilingual-fit-3:
    <<: *multilingual-stage
    depends_on: [multilingual-audit-2]
    volumes:
      - multilingual-fit-3:/mnt/control:ro
      - ./runs/.compose/multilingual/fit-3/submission:/mnt/submission:ro
      - {<<: *read, source: "${MULTILINGUAL_VECTORS:-./runs/.compose/multilingual/fit-3/dataset}", target: /mnt/dataset}
      - ./runs/.compose/multilingual/fit-3/fitted:/mnt/fitted
      - ./runs/.compose/multilingual/fit-3/scratch:/mnt/scratch
  multilingual-verify-3:
    <<: *multilingual-stage
    depends_on: [multilingual-fit-3]
    volumes:
      - multilingual-verify-3:/mnt/control:ro
      - ./runs/.compose/multilingual/verify-3/submission:/mnt/submission:ro
      - ./runs/.compose/multilingual/verify-3/scratch:/mnt/scratch
  multilingual-audit-3:
    <<: *multilingual-stage
    depends_on: [multilingual-verify-3]
    volumes:
      - multilingual-audit-3:/mnt/control:ro
      - ./runs/.compose/multilingual/audit-3/submission:/mnt/submission:ro
      - ./runs/.compose/multilingual/audit-3/scratch:/mnt/scratch

  # Frontier-CS, best recall@1 under a latency gate. This service drives the stages below it, and judges them.
  sift1m:
    <<: *driver
    command: [nearproof.tools.compose, drive, sift1m]
    depends_on: [sift1m-recheck]
    environment:
      DATASET: ${SIFT1M_DATASET:-}
      QUERIES: ${SIFT1M_QUERIES:-}
      TRUTH: ${SIFT1M_TRUTH:-}
      SUBMISSION: ${SIFT1M_SUBMISSION:-}
      VECTORS: ${SIFT1M_VECTORS:-}
      NEARPROOF_CACHE: ${SIFT1M_CACHE:-/nearproof/runs/.compose/cache}
    volumes:  # each at its own path, so that run.json names it truly
      - {<<: *read, source: "${SIFT1M_DATA:-./runs/.compose/unset}", target: "${SIFT1M_DATA:-/unset/data}"}
      - {<<: *read, source: "${SIFT1M_SUBMISSION:-./runs/.compose/unset}", target: "${SIFT1M_SUBMISSION:-/unset/submission}"}
      - {<<: *write, source: "${SIFT1M_CACHE:-./runs/.compose/unset}", target: "${SIFT1M_CACHE:-/unset/cache}"}
  sift1m-build:
    <<: *sift1m-stage
    volumes:
      - sift1m-build:/mnt/control:ro
      - ./runs/.compose/sift1m/build/submission:/mnt/submission:ro
      - {<<: *read, source: "${SIFT1M_VECTORS:-./runs/.compose/sift1m/build/dataset}", target: /mnt/dataset}
      - ./runs/.compose/sift1m/build/index:/mnt/index
      - ./runs/.compose/sift1m/build/scratch:/mnt/scratch
  sift1m-search:
    <<: *sift1m-stage
    depends_on: [sift1m-build]
    volumes:
      - sift1m-search:/mnt/control:ro
      - ./runs/.compose/sift1m/search/submission:/mnt/submission:ro
      - {<<: *read, source: "${SIFT1M_VECTORS:-./runs/.compose/sift1m/search/dataset}", target: /mnt/dataset}
      - ./runs/.compose/sift1m/search/index:/mnt/index:ro
      - ./runs/.compose/sift1m/search/scratch:/mnt/scratch
  sift1m-recheck:
    <<: [*again, *sift1m-stage]
    depends_on: [sift1m-search]
    volumes:
      - sift1m-recheck:/mnt/control:ro
      - ./runs/.compose/sift1m/recheck/submission:/mnt/submission:ro
      - {<<: *read, source: "${SIFT1M_VECTORS:-./runs/.compose/sift1m/recheck/dataset}", target: /mnt/dataset}
      - ./runs/.compose/sift1m/recheck/index:/mnt/index:ro
      - ./runs/.compose/sift1m/recheck/scratch:/mnt/scratch

  # big-ann, fastest at recall 0.9 among the rows with a query's tags. This service drives the stages below it, and judges them.
  bigann-filter:
    <<: *driver
    profiles: [bigann]
    command: [nearproof.tools.compose, drive, bigann-filter]
    depends_on: [bigann-filter-recheck]
    environment:
      DATASET: ${BIGANN_FILTER_DATASET:-}
      QUERIES: ${BIGANN_FILTER_QUERIES:-}
      TRUTH: ${BIGANN_FILTER_TRUTH:-}
      SUBMISSION: ${BIGANN_FILTER_SUBMISSION:-}
      VECTORS: ${BIGANN_FILTER_VECTORS:-}
      NEARPROOF_CACHE: ${BIGANN_FILTER_CACHE:-/nearproof/runs/.compose/cache}
    volumes:  # each at its own path, so that run.json names it truly
      - {<<: *read, source: "${BIGANN_FILTER_DATA:-./runs/.compose/unset}", target: "${BIGANN_FILTER_DATA:-/unset/data}"}
      - {<<: *read, source: "${BIGANN_FILTER_SUBMISSION:-./runs/.compose/unset}", target: "${BIGANN_FILTER_SUBMISSION:-/unset/submission}"}
      - {<<: *write, source: "${BIGANN_FILTER_CACHE:-./runs/.compose/unset}", target: "${BIGANN_FILTER_CACHE:-/unset/cache}"}
  bigann-filter-build:
    <<: *bigann-filter-stage
    volumes:
      - bigann-filter-build:/mnt/control:ro
      - ./runs/.compose/bigann-filter/build/submission:/mnt/submission:ro
      - {<<: *read, source: "${BIGANN_FILTER_VECTORS:-./runs/.compose/bigann-filter/build/dataset}", target: /mnt/dataset}
      - ./runs/.compose/bigann-filter/build/index:/mnt/index
      - ./runs/.compose/bigann-filter/build/tags:/mnt/tags:ro
      - ./runs/.compose/bigann-filter/build/scratch:/mnt/scratch
  bigann-filter-search:
    <<: *bigann-filter-stage
    depends_on: [bigann-filter-build]
    volumes:
      - bigann-filter-search:/mnt/control:ro
      - ./runs/.compose/bigann-filter/search/submission:/mnt/submission:ro
      - {<<: *read, source: "${BIGANN_FILTER_VECTORS:-./runs/.compose/bigann-filter/search/dataset}", target: /mnt/dataset}
      - ./runs/.compose/bigann-filter/search/tags:/mnt/tags:ro
      - ./runs/.compose/bigann-filter/search/index:/mnt/index:ro
      - ./runs/.compose/bigann-filter/search/scratch:/mnt/scratch
  bigann-filter-recheck:
    <<: [*again, *bigann-filter-stage]
    depends_on: [bigann-filter-search]
    volumes:
      - bigann-filter-recheck:/mnt/control:ro
      - ./runs/.compose/bigann-filter/recheck/submission:/mnt/submission:ro
      - {<<: *read, source: "${BIGANN_FILTER_VECTORS:-./runs/.compose/bigann-filter/recheck/dataset}", target: /mnt/dataset}
      - ./runs/.compose/bigann-filter/recheck/tags:/mnt/tags:ro
      - ./runs/.compose/bigann-filter/recheck/index:/mnt/index:ro
      - ./runs/.compose/bigann-filter/recheck/scratch:/mnt/scratch

  # big-ann, fastest at recall 0.9 with foreign queries. This service drives the stages below it, and judges them.
  bigann-ood:
    <<: *driver
    profiles: [bigann]
    command: [nearproof.tools.compose, drive, bigann-ood]
    depends_on: [bigann-ood-recheck]
    environment:
      DATASET: ${BIGANN_OOD_DATASET:-}
      QUERIES: ${BIGANN_OOD_QUERIES:-}
      TRUTH: ${BIGANN_OOD_TRUTH:-}
      SUBMISSION: ${BIGANN_OOD_SUBMISSION:-}
      VECTORS: ${BIGANN_OOD_VECTORS:-}
      NEARPROOF_CACHE: ${BIGANN_OOD_CACHE:-/nearproof/runs/.compose/cache}
    volumes:  # each at its own path, so that run.json names it truly
      - {<<: *read, source: "${BIGANN_OOD_DATA:-./runs/.compose/unset}", target: "${BIGANN_OOD_DATA:-/unset/data}"}
      - {<<: *read, source: "${BIGANN_OOD_SUBMISSION:-./runs/.compose/unset}", target: "${BIGANN_OOD_SUBMISSION:-/unset/submission}"}
      - {<<: *write, source: "${BIGANN_OOD_CACHE:-./runs/.compose/unset}", target: "${BIGANN_OOD_CACHE:-/unset/cache}"}
  bigann-ood-build:
    <<: *bigann-ood-stage
    volumes:
      - bigann-ood-build:/mnt/control:ro
      - ./runs/.compose/bigann-ood/build/submission:/mnt/submission:ro
      - {<<: *read, source: "${BIGANN_OOD_VECTORS:-./runs/.compose/bigann-ood/build/dataset}", target: /mnt/dataset}
      - ./runs/.compose/bigann-ood/build/index:/mnt/index
      - ./runs/.compose/bigann-ood/build/sample_queries:/mnt/sample_queries:ro
      - ./runs/.compose/bigann-ood/build/scratch:/mnt/scratch
  bigann-ood-search:
    <<: *bigann-ood-stage
    depends_on: [bigann-ood-build]
    volumes:
      - bigann-ood-search:/mnt/control:ro
      - ./runs/.compose/bigann-ood/search/submission:/mnt/submission:ro
      - {<<: *read, source: "${BIGANN_OOD_VECTORS:-./runs/.compose/bigann-ood/search/dataset}", target: /mnt/dataset}
      - ./runs/.compose/bigann-ood/search/index:/mnt/index:ro
      - ./runs/.compose/bigann-ood/search/scratch:/mnt/scratch
  bigann-ood-recheck:
    <<: [*again, *bigann-ood-stage]
    depends_on: [bigann-ood-search]
    volumes:
      - bigann-ood-recheck:/mnt/control:ro
      - ./runs/.compose/bigann-ood/recheck/submission:/mnt/submission:ro
      - {<<: *read, source: "${BIGANN_OOD_VECTORS:-./runs/.compose/bigann-ood/recheck/dataset}", target: /mnt/dataset}
      - ./runs/.compose/bigann-ood/recheck/index:/mnt/index:ro
      - ./runs/.compose/bigann-ood/recheck/sample_queries:/mnt/sample_queries:ro
      - ./runs/.compose/bigann-ood/recheck/scratch:/mnt/scratch

  # big-ann, fastest at recall 0.9 on sparse vectors. This service drives the stages below it, and judges them.
  bigann-sparse:
    <<: *driver
    profiles: [bigann]
    command: [nearproof.tools.compose, drive, bigann-sparse]
    depends_on: [bigann-sparse-recheck]
    environment:
      DATASET: ${BIGANN_SPARSE_DATASET:-}
      QUERIES: ${BIGANN_SPARSE_QUERIES:-}
      TRUTH: ${BIGANN_SPARSE_TRUTH:-}
      SUBMISSION: ${BIGANN_SPARSE_SUBMISSION:-sparse-exact}
      VECTORS: ${BIGANN_SPARSE_VECTORS:-}
      NEARPROOF_CACHE: ${BIGANN_SPARSE_CACHE:-/nearproof/runs/.compose/cache}
    volumes:  # each at its own path, so that run.json names it truly
      - {<<: *read, source: "${BIGANN_SPARSE_DATA:-./runs/.compose/unset}", target: "${BIGANN_SPARSE_DATA:-/unset/data}"}
      - {<<: *read, source: "${BIGANN_SPARSE_SUBMISSION:-./runs/.compose/unset}", target: "${BIGANN_SPARSE_SUBMISSION:-/unset/submission}"}
      - {<<: *write, source: "${BIGANN_SPARSE_CACHE:-./runs/.compose/unset}", target: "${BIGANN_SPARSE_CACHE:-/unset/cache}"}
  bigann-sparse-build:
    <<: *bigann-sparse-stage
    volumes:
      - bigann-sparse-build:/mnt/control:ro
      - ./runs/.compose/bigann-sparse/build/submission:/mnt/submission:ro
      - {<<: *read, source: "${BIGANN_SPARSE_VECTORS:-./runs/.compose/bigann-sparse/build/dataset}", target: /mnt/dataset}
      - ./runs/.compose/bigann-sparse/build/index:/mnt/index
      - ./runs/.compose/bigann-sparse/build/scratch:/mnt/scratch
  bigann-sparse-search:
    <<: *bigann-sparse-stage
    depends_on: [bigann-sparse-build]
    volumes:
      - bigann-sparse-search:/mnt/control:ro
      - ./runs/.compose/bigann-sparse/search/submission:/mnt/submission:ro
      - {<<: *read, source: "${BIGANN_SPARSE_VECTORS:-./runs/.compose/bigann-sparse/search/dataset}", target: /mnt/dataset}
      - ./runs/.compose/bigann-sparse/search/index:/mnt/index:ro
      - ./runs/.compose/bigann-sparse/search/scratch:/mnt/scratch
  bigann-sparse-recheck:
    <<: [*again, *bigann-sparse-stage]
    depends_on: [bigann-sparse-search]
    volumes:
      - bigann-sparse-recheck:/mnt/control:ro
      - ./runs/.compose/bigann-sparse/recheck/submission:/mnt/submission:ro
      - {<<: *read, source: "${BIGANN_SPARSE_VECTORS:-./runs/.compose/bigann-sparse/recheck/dataset}", target: /mnt/dataset}
      - ./runs/.compose/bigann-sparse/recheck/index:/mnt/index:ro
      - ./runs/.compose/bigann-sparse/recheck/scratch:/mnt/scratch

  # big-ann, the highest recall on a stream of inserts and deletes. This service drives the stages below it, and judges them.
  bigann-streaming:
    <<: *driver
    profiles: [bigann]
    command: [nearproof.tools.compose, drive, bigann-streaming]
    depends_on: [bigann-streaming-recheck]
    environment:
      DATASET: ${BIGANN_STREAMING_DATASET:-}
      QUERIES: ${BIGANN_STREAMING_QUERIES:-}
      TRUTH: ${BIGANN_STREAMING_TRUTH:-}
      SUBMISSION: ${BIGANN_STREAMING_SUBMISSION:-}
      VECTORS: ${BIGANN_STREAMING_VECTORS:-}
      NEARPROOF_CACHE: ${BIGANN_STREAMING_CACHE:-/nearproof/runs/.compose/cache}
    volumes:  # each at its own path, so that run.json names it truly
      - {<<: *read, source: "${BIGANN_STREAMING_DATA:-./runs/.compose/unset}", target: "${BIGANN_STREAMING_DATA:-/unset/data}"}
      - {<<: *read, source: "${BIGANN_STREAMING_SUBMISSION:-./runs/.compose/unset}", target: "${BIGANN_STREAMING_SUBMISSION:-/unset/submission}"}
      - {<<: *write, source: "${BIGANN_STREAMING_CACHE:-./runs/.compose/unset}", target: "${BIGANN_STREAMING_CACHE:-/unset/cache}"}
  bigann-streaming-probe-1:
    <<: *bigann-streaming-stage
    volumes:
      - bigann-streaming-probe-1:/mnt/control:ro
      - ./runs/.compose/bigann-streaming/probe-1/submission:/mnt/submission:ro
      - ./runs/.compose/bigann-streaming/probe-1/scratch:/mnt/scratch
  bigann-streaming-probe-2:
    <<: *bigann-streaming-stage
    depends_on: [bigann-streaming-probe-1]
    volumes:
      - bigann-streaming-probe-2:/mnt/control:ro
      - ./runs/.compose/bigann-streaming/probe-2/submission:/mnt/submission:ro
      - ./runs/.compose/bigann-streaming/probe-2/scratch:/mnt/scratch
  bigann-streaming-recheck:
    <<: [*again, *bigann-streaming-stage]
    depends_on: [bigann-streaming-probe-2]
    volumes:
      - bigann-streaming-recheck:/mnt/control:ro
      - ./runs/.compose/bigann-streaming/recheck/submission:/mnt/submission:ro
      - ./runs/.compose/bigann-streaming/recheck/scratch:/mnt/scratch

  # SISAP 2025, fastest at recall 0.7 on foreign queries. This service drives the stages below it, and judges them.
  sisap25-task1:
    <<: *driver
    profiles: [editions]
    command: [nearproof.tools.compose, drive, sisap25-task1]
    depends_on: [sisap25-task1-recheck]
    environment:
      DATASET: ${SISAP25_TASK1_DATASET:-}
      QUERIES: ${SISAP25_TASK1_QUERIES:-}
      TRUTH: ${SISAP25_TASK1_TRUTH:-}
      SUBMISSION: ${SISAP25_TASK1_SUBMISSION:-}
      VECTORS: ${SISAP25_TASK1_VECTORS:-}
      NEARPROOF_CACHE: ${SISAP25_TASK1_CACHE:-/nearproof/runs/.compose/cache}
    volumes:  # each at its own path, so that run.json names it truly
      - {<<: *read, source: "${SISAP25_TASK1_DATA:-./runs/.compose/unset}", target: "${SISAP25_TASK1_DATA:-/unset/data}"}
      - {<<: *read, source: "${SISAP25_TASK1_SUBMISSION:-./runs/.compose/unset}", target: "${SISAP25_TASK1_SUBMISSION:-/unset/submission}"}
      - {<<: *write, source: "${SISAP25_TASK1_CACHE:-./runs/.compose/unset}", target: "${SISAP25_TASK1_CACHE:-/unset/cache}"}
  sisap25-task1-build:
    <<: *sisap25-task1-stage
    volumes:
      - sisap25-task1-build:/mnt/control:ro
      - ./runs/.compose/sisap25-task1/build/submission:/mnt/submission:ro
      - {<<: *read, source: "${SISAP25_TASK1_VECTORS:-./runs/.compose/sisap25-task1/build/dataset}", target: /mnt/dataset}
      - ./runs/.compose/sisap25-task1/build/index:/mnt/index
      - ./runs/.compose/sisap25-task1/build/scratch:/mnt/scratch
  sisap25-task1-search:
    <<: *sisap25-task1-stage
    depends_on: [sisap25-task1-build]
    volumes:
      - sisap25-task1-search:/mnt/control:ro
      - ./runs/.compose/sisap25-task1/search/submission:/mnt/submission:ro
      - {<<: *read, source: "${SISAP25_TASK1_VECTORS:-./runs/.compose/sisap25-task1/search/dataset}", target: /mnt/dataset}
      - ./runs/.compose/sisap25-task1/search/index:/mnt/index:ro
      - ./runs/.compose/sisap25-task1/search/scratch:/mnt/scratch
  sisap25-task1-recheck:
    <<: [*again, *sisap25-task1-stage]
    depends_on: [sisap25-task1-search]
    volumes:
      - sisap25-task1-recheck:/mnt/control:ro
      - ./runs/.compose/sisap25-task1/recheck/submission:/mnt/submission:ro
      - {<<: *read, source: "${SISAP25_TASK1_VECTORS:-./runs/.compose/sisap25-task1/recheck/dataset}", target: /mnt/dataset}
      - ./runs/.compose/sisap25-task1/recheck/index:/mnt/index:ro
      - ./runs/.compose/sisap25-task1/recheck/scratch:/mnt/scratch

  # SISAP 2025, the graph of 3M rows at recall 0.8. This service drives the stages below it, and judges them.
  sisap25-task2:
    <<: *driver
    profiles: [editions]
    command: [nearproof.tools.compose, drive, sisap25-task2]
    depends_on: [sisap25-task2-recheck]
    environment:
      DATASET: ${SISAP25_TASK2_DATASET:-}
      QUERIES: ${SISAP25_TASK2_QUERIES:-}
      TRUTH: ${SISAP25_TASK2_TRUTH:-}
      SUBMISSION: ${SISAP25_TASK2_SUBMISSION:-}
      VECTORS: ${SISAP25_TASK2_VECTORS:-}
      NEARPROOF_CACHE: ${SISAP25_TASK2_CACHE:-/nearproof/runs/.compose/cache}
    volumes:  # each at its own path, so that run.json names it truly
      - {<<: *read, source: "${SISAP25_TASK2_DATA:-./runs/.compose/unset}", target: "${SISAP25_TASK2_DATA:-/unset/data}"}
      - {<<: *read, source: "${SISAP25_TASK2_SUBMISSION:-./runs/.compose/unset}", target: "${SISAP25_TASK2_SUBMISSION:-/unset/submission}"}
      - {<<: *write, source: "${SISAP25_TASK2_CACHE:-./runs/.compose/unset}", target: "${SISAP25_TASK2_CACHE:-/unset/cache}"}
  sisap25-task2-build:
    <<: *sisap25-task2-stage
    volumes:
      - sisap25-task2-build:/mnt/control:ro
      - ./runs/.compose/sisap25-task2/build/submission:/mnt/submission:ro
      - {<<: *read, source: "${SISAP25_TASK2_VECTORS:-./runs/.compose/sisap25-task2/build/dataset}", target: /mnt/dataset}
      - ./runs/.compose/sisap25-task2/build/scratch:/mnt/scratch
  sisap25-task2-recheck:
    <<: [*again, *sisap25-task2-stage]
    depends_on: [sisap25-task2-build]
    volumes:
      - sisap25-task2-recheck:/mnt/control:ro
      - ./runs/.compose/sisap25-task2/recheck/submission:/mnt/submission:ro
      - {<<: *read, source: "${SISAP25_TASK2_VECTORS:-./runs/.compose/sisap25-task2/recheck/dataset}", target: /mnt/dataset}
      - ./runs/.compose/sisap25-task2/recheck/scratch:/mnt/scratch

  # SISAP 2026, the graph of 6M rows at recall 0.8. This service drives the stages below it, and judges them.
  sisap26-task1:
    <<: *driver
    profiles: [editions]
    command: [nearproof.tools.compose, drive, sisap26-task1]
    depends_on: [sisap26-task1-recheck]
    environment:
      DATASET: ${SISAP26_TASK1_DATASET:-}
      QUERIES: ${SISAP26_TASK1_QUERIES:-}
      TRUTH: ${SISAP26_TASK1_TRUTH:-}
      SUBMISSION: ${SISAP26_TASK1_SUBMISSION:-}
      VECTORS: ${SISAP26_TASK1_VECTORS:-}
      NEARPROOF_CACHE: ${SISAP26_TASK1_CACHE:-/nearproof/runs/.compose/cache}
    volumes:  # each at its own path, so that run.json names it truly
      - {<<: *read, source: "${SISAP26_TASK1_DATA:-./runs/.compose/unset}", target: "${SISAP26_TASK1_DATA:-/unset/data}"}
      - {<<: *read, source: "${SISAP26_TASK1_SUBMISSION:-./runs/.compose/unset}", target: "${SISAP26_TASK1_SUBMISSION:-/unset/submission}"}
      - {<<: *write, source: "${SISAP26_TASK1_CACHE:-./runs/.compose/unset}", target: "${SISAP26_TASK1_CACHE:-/unset/cache}"}
  sisap26-task1-build:
    <<: *sisap26-task1-stage
    volumes:
      - sisap26-task1-build:/mnt/control:ro
      - ./runs/.compose/sisap26-task1/build/submission:/mnt/submission:ro
      - {<<: *read, source: "${SISAP26_TASK1_VECTORS:-./runs/.compose/sisap26-task1/build/dataset}", target: /mnt/dataset}
      - ./runs/.compose/sisap26-task1/build/scratch:/mnt/scratch
  sisap26-task1-recheck:
    <<: [*again, *sisap26-task1-stage]
    depends_on: [sisap26-task1-build]
    volumes:
      - sisap26-task1-recheck:/mnt/control:ro
      - ./runs/.compose/sisap26-task1/recheck/submission:/mnt/submission:ro
      - {<<: *read, source: "${SISAP26_TASK1_VECTORS:-./runs/.compose/sisap26-task1/recheck/dataset}", target: /mnt/dataset}
      - ./runs/.compose/sisap26-task1/recheck/scratch:/mnt/scratch

  # SISAP 2026, fastest at recall 0.8 on attention keys. This service drives the stages below it, and judges them.
  sisap26-task2:
    <<: *driver
    profiles: [editions]
    command: [nearproof.tools.compose, drive, sisap26-task2]
    depends_on: [sisap26-task2-recheck]
    environment:
      DATASET: ${SISAP26_TASK2_DATASET:-}
      QUERIES: ${SISAP26_TASK2_QUERIES:-}
      TRUTH: ${SISAP26_TASK2_TRUTH:-}
      SUBMISSION: ${SISAP26_TASK2_SUBMISSION:-}
      VECTORS: ${SISAP26_TASK2_VECTORS:-}
      NEARPROOF_CACHE: ${SISAP26_TASK2_CACHE:-/nearproof/runs/.compose/cache}
    volumes:  # each at its own path, so that run.json names it truly
      - {<<: *read, source: "${SISAP26_TASK2_DATA:-./runs/.compose/unset}", target: "${SISAP26_TASK2_DATA:-/unset/data}"}
      - {<<: *read, source: "${SISAP26_TASK2_SUBMISSION:-./runs/.compose/unset}", target: "${SISAP26_TASK2_SUBMISSION:-/unset/submission}"}
      - {<<: *write, source: "${SISAP26_TASK2_CACHE:-./runs/.compose/unset}", target: "${SISAP26_TASK2_CACHE:-/unset/cache}"}
  sisap26-task2-build:
    <<: *sisap26-task2-stage
    volumes:
      - sisap26-task2-build:/mnt/control:ro
      - ./runs/.compose/sisap26-task2/build/submission:/mnt/submission:ro
      - {<<: *read, source: "${SISAP26_TASK2_VECTORS:-./runs/.compose/sisap26-task2/build/dataset}", target: /mnt/dataset}
      - ./runs/.compose/sisap26-task2/build/index:/mnt/index
      - ./runs/.compose/sisap26-task2/build/scratch:/mnt/scratch
  sisap26-task2-search:
    <<: *sisap26-task2-stage
    depends_on: [sisap26-task2-build]
    volumes:
      - sisap26-task2-search:/mnt/control:ro
      - ./runs/.compose/sisap26-task2/search/submission:/mnt/submission:ro
      - {<<: *read, source: "${SISAP26_TASK2_VECTORS:-./runs/.compose/sisap26-task2/search/dataset}", target: /mnt/dataset}
      - ./runs/.compose/sisap26-task2/search/index:/mnt/index:ro
      - ./runs/.compose/sisap26-task2/search/scratch:/mnt/scratch
  sisap26-task2-recheck:
    <<: [*again, *sisap26-task2-stage]
    depends_on: [sisap26-task2-search]
    volumes:
      - sisap26-task2-recheck:/mnt/control:ro
      - ./runs/.compose/sisap26-task2/recheck/submission:/mnt/submission:ro
      - {<<: *read, source: "${SISAP26_TASK2_VECTORS:-./runs/.compose/sisap26-task2/recheck/dataset}", target: /mnt/dataset}
      - ./runs/.compose/sisap26-task2/recheck/index:/mnt/index:ro
      - ./runs/.compose/sisap26-task2/recheck/scratch:/mnt/scratch

  # SISAP 2026, fastest at recall 0.9 on sparse vectors. This service drives the stages below it, and judges them.
  sisap26-task3:
    <<: *driver
    profiles: [editions]
    command: [nearproof.tools.compose, drive, sisap26-task3]
    depends_on: [sisap26-task3-recheck]
    environment:
      DATASET: ${SISAP26_TASK3_DATASET:-}
      QUERIES: ${SISAP26_TASK3_QUERIES:-}
      TRUTH: ${SISAP26_TASK3_TRUTH:-}
      SUBMISSION: ${SISAP26_TASK3_SUBMISSION:-sparse-exact}
      VECTORS: ${SISAP26_TASK3_VECTORS:-}
      NEARPROOF_CACHE: ${SISAP26_TASK3_CACHE:-/nearproof/runs/.compose/cache}
    volumes:  # each at its own path, so that run.json names it truly
      - {<<: *read, source: "${SISAP26_TASK3_DATA:-./runs/.compose/unset}", target: "${SISAP26_TASK3_DATA:-/unset/data}"}
      - {<<: *read, source: "${SISAP26_TASK3_SUBMISSION:-./runs/.compose/unset}", target: "${SISAP26_TASK3_SUBMISSION:-/unset/submission}"}
      - {<<: *write, source: "${SISAP26_TASK3_CACHE:-./runs/.compose/unset}", target: "${SISAP26_TASK3_CACHE:-/unset/cache}"}
  sisap26-task3-build:
    <<: *sisap26-task3-stage
    volumes:
      - sisap26-task3-build:/mnt/control:ro
      - ./runs/.compose/sisap26-task3/build/submission:/mnt/submission:ro
      - {<<: *read, source: "${SISAP26_TASK3_VECTORS:-./runs/.compose/sisap26-task3/build/dataset}", target: /mnt/dataset}
      - ./runs/.compose/sisap26-task3/build/index:/mnt/index
      - ./runs/.compose/sisap26-task3/build/scratch:/mnt/scratch
  sisap26-task3-search:
    <<: *sisap26-task3-stage
    depends_on: [sisap26-task3-build]
    volumes:
      - sisap26-task3-search:/mnt/control:ro
      - ./runs/.compose/sisap26-task3/search/submission:/mnt/submission:ro
      - {<<: *read, source: "${SISAP26_TASK3_VECTORS:-./runs/.compose/sisap26-task3/search/dataset}", target: /mnt/dataset}
      - ./runs/.compose/sisap26-task3/search/index:/mnt/index:ro
      - ./runs/.compose/sisap26-task3/search/scratch:/mnt/scratch
  sisap26-task3-recheck:
    <<: [*again, *sisap26-task3-stage]
    depends_on: [sisap26-task3-search]
    volumes:
      - sisap26-task3-recheck:/mnt/control:ro
      - ./runs/.compose/sisap26-task3/recheck/submission:/mnt/submission:ro
      - {<<: *read, source: "${SISAP26_TASK3_VECTORS:-./runs/.compose/sisap26-task3/recheck/dataset}", target: /mnt/dataset}
      - ./runs/.compose/sisap26-task3/recheck/index:/mnt/index:ro
      - ./runs/.compose/sisap26-task3/recheck/scratch:/mnt/scratch

  # Prints the verdicts, and exits with the worst status.
  summary:
    <<: *driver
    command: [nearproof.tools.compose, summary]
    depends_on: {setup: *done, laion-task1: *done, laion-task2: *done, laion-task3: *done, multilingual: *done, sift1m: *done}
  bigann-summary:
    <<: *driver
    profiles: [bigann]
    command: [nearproof.tools.compose, summary]
    depends_on: {setup: *done, laion-task1: *done, laion-task2: *done, laion-task3: *done, multilingual: *done, sift1m: *done, bigann-filter: *done, bigann-ood: *done, bigann-sparse: *done, bigann-streaming: *done}
  editions-summary:
    <<: *driver
    profiles: [editions]
    command: [nearproof.tools.compose, summary]
    depends_on: {setup: *done, laion-task1: *done, laion-task2: *done, laion-task3: *done, multilingual: *done, sift1m: *done, sisap25-task1: *done, sisap25-task2: *done, sisap26-task1: *done, sisap26-task2: *done, sisap26-task3: *done}

# One for each stage's sockets, which a folder that is shared with another kernel cannot hold.
volumes:
  laion-task1-build:
  laion-task1-search:
  laion-task1-recheck:
  laion-task2-build:
  laion-task2-search:
  laion-task2-recheck:
  laion-task3-build:
  laion-task3-search:
  laion-task3-recheck:
  multilingual-fit:
  multilingual-verify:
  multilingual-audit:
  multilingual-fit-1:
  multilingual-verify-1:
  multilingual-audit-1:
  multilingual-fit-2:
  multilingual-verify-2:
  multilingual-audit-2:
  multilingual-fit-3:
  multilingual-verify-3:
  multilingual-audit-3:
  sift1m-build:
  sift1m-search:
  sift1m-recheck:
  bigann-filter-build:
  bigann-filter-search:
  bigann-filter-recheck:
  bigann-ood-build:
  bigann-ood-search:
  bigann-ood-recheck:
  bigann-sparse-build:
  bigann-sparse-search:
  bigann-sparse-recheck:
  bigann-streaming-probe-1:
  bigann-streaming-probe-2:
  bigann-streaming-recheck:
  sisap25-task1-build:
  sisap25-task1-search:
  sisap25-task1-recheck:
  sisap25-task2-build:
  sisap25-task2-recheck:
  sisap26-task1-build:
  sisap26-task1-recheck:
  sisap26-task2-build:
  sisap26-task2-search:
  sisap26-task2-recheck:
  sisap26-task3-build:
  sisap26-task3-search:
  sisap26-task3-recheck:
