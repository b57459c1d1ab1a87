"""Writes docker-compose.yml. It is put together as text, so that it stays a file to read."""

from collections.abc import Iterator, Sequence

from nearproof.compose.plan import SHARED, Slots, stage_folder, stages, variable
from nearproof.paths import MOUNT_ROOT
from nearproof.runner.compose import CONTROL
from nearproof.runner.image.base import BASE_VARIABLE, PULLED_BASE
from nearproof.spec.task import Task
from nearproof.stage.packages import OWN_PREFIX

DEMO_CPUS = 1
DEMO_MEMORY = "2g"
INPUTS = ("DATASET", "QUERIES", "TRUTH", "SUBMISSION", "VECTORS")
"""A task's settings that its driver reads, under these names."""
_IMAGE = "${NEARPROOF_IMAGE:-nearproof}"

_HEAD = f"""\
# Generated from tasks/*/task.yaml by `make compose-file`. docs/compose.md explains it.

x-confined: &confined
  image: {_IMAGE}
  pull_policy: never
  network_mode: none
  read_only: true
  tmpfs: ["/tmp:exec,mode=1777"]
  security_opt: [no-new-privileges]
  # The user's id is not known in advance. So a service starts as root, and at once becomes the
  # owner of its working directory, giving up these last capabilities for good.
  cap_drop: [ALL]
  cap_add: [SETUID, SETGID, SETPCAP]
  entrypoint:
    - /bin/sh
    - -c
    - PATH={OWN_PREFIX}/bin:/usr/local/bin:/usr/bin:/bin;
      exec setpriv --reuid $$(stat -c %u .) --regid $$(stat -c %g .) --clear-groups
      --bounding-set -all --inh-caps -all python -P -m "$$@"
    - sh

x-stage: &stage
  <<: *confined
  command: [nearproof.stage.lobby, {MOUNT_ROOT}/{CONTROL}]
  working_dir: {MOUNT_ROOT}/{CONTROL}
  init: false  # the supervisor has to be process 1, which the submission cannot kill

x-runs: &runs ./runs:/nearproof/runs
"""

_SETUP = f"""
services:
  # Builds the image, and makes the folders that the other services share.
  setup:
    image: {_IMAGE}
    pull_policy: never
    build:
      context: .
      args:
        BASE_IMAGE: ${{{BASE_VARIABLE}:-{PULLED_BASE}}}
    network_mode: none
    working_dir: /nearproof
    command: [{OWN_PREFIX}/bin/python, -P, -m, nearproof.compose, setup]
    environment:
      NEARPROOF_USER: ${{NEARPROOF_USER:-}}
    volumes: [*runs, "./docker-compose.yml:/nearproof/docker-compose.yml:ro"]
"""


def compose_file(tasks: Sequence[Task]) -> str:
    names = [task.name for task in tasks]
    parts = [_HEAD]
    # Each waits for all before it, so that the order holds when only some tasks are started.
    parts += [_limits(task, ["setup", *names[:place]]) for place, task in enumerate(tasks)]
    parts.append(_SETUP)
    for task in tasks:
        parts.append(_driver(task))
        parts += [_stage(task, name, slots) for name, slots in stages(task).items()]
    return "".join([*parts, _summary(names)])


def services(task: Task) -> list[str]:
    """The task's stages, without its driver, which has the task's own name."""
    return [f"{task.name}-{stage}" for stage in stages(task)]


def _setting(task: Task, name: str, default: object = "") -> str:
    return f"${{{variable(task, name)}:-{default}}}"


def _after(names: Sequence[str], indent: int) -> str:
    condition = "{condition: service_completed_successfully}"
    return "\n".join(f"{' ' * indent}{name}: {condition}" for name in names)


def _limits(task: Task, earlier: Sequence[str]) -> str:
    memory = _setting(task, "MEMORY", DEMO_MEMORY)
    return f"""
x-{task.name}-stage: &{task.name}-stage
  <<: *stage
  image: {_setting(task, "IMAGE", _IMAGE)}
  cpus: {_setting(task, "CPUS", DEMO_CPUS)}
  cpuset: {_setting(task, "CPUSET")}
  mem_limit: {memory}
  memswap_limit: {memory}
  shm_size: {memory}
  pids_limit: {task.limits.pids}
  depends_on:
{_after(earlier, 4)}
"""


def _driver(task: Task) -> str:
    inputs = "\n".join(f"      {name}: {_setting(task, name)}" for name in INPUTS)
    waiting = "\n".join(f"      - {name}" for name in services(task))
    return f"""
  # {task.title}. This service drives the stages below it, and judges them.
  {task.name}:
    <<: *confined
    working_dir: /nearproof/{SHARED}
    command: [nearproof.compose, drive, {task.name}]
    environment:
{inputs}
      NEARPROOF_CACHE: {_setting(task, "CACHE", f"/nearproof/{SHARED}/cache")}
    volumes:
      - *runs
{_own_path(task, "DATA", read_only=True)}
{_own_path(task, "SUBMISSION", read_only=True)}
{_own_path(task, "CACHE", read_only=False)}
    depends_on:
{waiting}
"""


def _own_path(task: Task, name: str, read_only: bool) -> str:
    """Mounts the path that a setting names at that same path, so run.json names it truly."""
    source = _setting(task, name, f"./{SHARED}/unset")
    return _bind(source, _setting(task, name, f"/unset/{name.lower()}"), read_only)


def _bind(source: str, target: str, read_only: bool) -> str:
    """The long form, because a user's path may hold a colon."""
    return f"""\
      - type: bind
        source: {source}
        target: {target}
        read_only: {str(read_only).lower()}
        bind: {{create_host_path: true}}"""


def _stage(task: Task, name: str, slots: Slots) -> str:
    volumes = "\n".join(_slots(task, name, {CONTROL: False, **slots}))
    return f"""
  {task.name}-{name}:
    <<: *{task.name}-stage
    volumes:
{volumes}
"""


def _slots(task: Task, stage: str, slots: Slots) -> Iterator[str]:
    for key, writable in slots.items():
        source, target = f"./{stage_folder(task, stage)}/{key}", f"{MOUNT_ROOT}/{key}"
        if key == "dataset":
            yield _bind(_setting(task, "VECTORS", source), target, read_only=True)
        else:
            yield f"      - {source}:{target}{'' if writable else ':ro'}"


def _summary(names: Sequence[str]) -> str:
    return f"""
  # Prints the verdicts, and exits with the worst status.
  summary:
    <<: *confined
    working_dir: /nearproof/{SHARED}
    command: [nearproof.compose, summary]
    volumes: [*runs]
    depends_on:
{_after(["setup", *names], 6)}
"""
