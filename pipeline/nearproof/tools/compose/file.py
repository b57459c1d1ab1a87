"""Writes docker-compose.yml from the template beside this module."""

from collections.abc import Sequence
from pathlib import Path

from jinja2 import StrictUndefined, Template

from nearproof.sandbox.engines.compose import CONTROL, RESTARTED
from nearproof.sandbox.images.base import PULLED_BASE
from nearproof.spec.task import Task
from nearproof.tools.compose import plan

DEMO_CPUS, DEMO_MEMORY = 1, "2g"
INPUTS = ("DATASET", "QUERIES", "TRUTH", "SUBMISSION", "VECTORS")
"""A task's settings that its driver reads, under these names."""


def compose_file(tasks: Sequence[Task]) -> str:
    text = Path(__file__).with_name("docker-compose.yml.j2").read_text(encoding="utf-8")
    template = Template(text, trim_blocks=True, lstrip_blocks=True, undefined=StrictUndefined)
    values = {"cpus": DEMO_CPUS, "memory": DEMO_MEMORY, "inputs": INPUTS, "base": PULLED_BASE}
    controls = {
        f"{task.name}-{stage}": plan.stage_folder(task, stage) / CONTROL
        for task in tasks
        for stage in plan.stages(task)
    }
    listed = {
        "restarted": RESTARTED,
        "tasks": list(tasks),
        "profiles": sorted(set(filter(None, map(plan.profile, tasks)))),
    }
    return str(template.render(values | listed, controls=controls, plan=plan, services=services))


def services(task: Task) -> list[str]:
    """The task's stages, without its driver, which has the task's own name."""
    return [f"{task.name}-{stage}" for stage in plan.stages(task)]
