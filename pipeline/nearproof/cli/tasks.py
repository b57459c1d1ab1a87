"""`nearproof tasks`."""

import click


@click.command()
@click.argument("task", required=False)
def tasks(task: str | None) -> None:
    """List the tasks, or print one task's YAML as a start for your own."""
    from nearproof.display.console import make_console, new_table
    from nearproof.runs.kind import load_task
    from nearproof.spec.task import builtin_tasks, find_task
    from nearproof.spec.units import format_duration, format_size

    if task:
        load_task(task)
        click.echo(find_task(task).read_bytes(), nl=False)
        return
    table = new_table("task", "CPUs", "memory", "build", "")
    for spec in map(load_task, builtin_tasks()):
        limits = spec.limits
        cpus = f"{limits.cpus:g}" if limits.cpus else "all"
        memory = format_size(limits.memory_bytes) if limits.memory_bytes else "all"
        table.add_row(spec.name, cpus, memory, format_duration(limits.build_timeout_s), spec.title)
    make_console().print(table)
