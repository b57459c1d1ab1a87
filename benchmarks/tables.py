"""The results as Markdown, padded so that a terminal shows the same text well."""

from collections.abc import Callable, Iterator, Sequence

from benchmarks.results import DatasetResult, Entry, Goal, Results
from nearproof.display.console import printable
from nearproof.spec.units import format_size

Row = dict[str, str]
ABSENT = "-"


def render(results: Results) -> str:
    scans = [entry.scan for data in results.datasets for entry in data.entries if entry.scan]
    machine = f"CPU: {results.cpu}."
    if scans:
        clock_ghz = max(scan.clock_hz for scan in scans) / 1e9
        machine = f"CPU: {results.cpu}, measured at {clock_ghz:.2f} GHz. Kernel: {scans[0].kernel}."
    if results.cpu_time:
        machine += " Speeds are in CPU time."
    summary = [
        _summary_row(data, goal, results.threads)
        for data in results.datasets
        for goal in data.goals
    ]
    details = [block for data in results.datasets for block in _details(data, results.threads)]
    legend = "In brackets: how many times better nearproof is. T: threads."
    return "\n\n".join([legend, *details, "## Summary", machine, _table(summary)]) + "\n"


def _summary_row(data: DatasetResult, goal: Goal, thread_counts: Sequence[int]) -> Row:
    ours, peers = data.contest(goal)
    row = {"data": data.name, "k": str(goal.k), "recall": str(goal.recall)}
    for threads in thread_counts:
        qps = ours.best_qps(threads)
        rival_qps, rival = max(((p.best_qps(threads), p.library) for p in peers), default=(0, ""))
        row[f"queries/s, {threads}T"] = f"{qps:,.0f}" if qps else "not reached"
        row[f"over fastest peer, {threads}T"] = (
            f"{qps / rival_qps:.2f}x {rival}" if qps and rival_qps else ABSENT
        )
    share = ours.scan and ours.scan.share_of_peak
    return (
        row | _scaling(ours, thread_counts) | {"scan, of peak": f"{share:.0%}" if share else ABSENT}
    )


def _details(data: DatasetResult, thread_counts: Sequence[int]) -> Iterator[str]:
    yield f"## {_plain(data.name)}: {data.rows:,} x {data.dim}, {data.queries:,} queries"
    yield from map(_plain, data.notes)
    for goal in data.goals:
        ours, peers = data.contest(goal)
        peers.sort(key=lambda peer: -peer.best_qps(thread_counts[0]))
        yield f"### k = {goal.k}, recall {goal.recall}"
        yield _table([_detail_row(entry, ours, thread_counts) for entry in (ours, *peers)])


def _detail_row(entry: Entry, ours: Entry, thread_counts: Sequence[int]) -> Row:
    def cost(of: Callable[[Entry], float | None], spell: Callable[[float], str]) -> str:
        theirs, our = of(entry), of(ours)
        if not theirs:
            return ABSENT
        return spell(theirs) + (f" ({theirs / our:.1f}x)" if our and entry is not ours else "")

    row = {"library": entry.library}
    for threads in thread_counts:
        qps, our_qps = entry.best_qps(threads), ours.best_qps(threads)
        ratio = f" ({our_qps / qps:.2f}x)" if qps and our_qps and entry is not ours else ""
        row[f"queries/s, {threads}T"] = f"{qps:,.0f}{ratio}" if qps else "not reached"
        if outside := entry.yardstick_qps.get(threads):
            row[f"here / yardstick, {threads}T"] = (
                f"{entry.qps.get(threads, 0):,.0f} / {outside:,.0f}"
            )
    overshoot = f", the leanest: recall {entry.overshoot:.3f}" if entry.overshoot else ""
    return {
        **row,
        **_scaling(entry, thread_counts),
        "one query": cost(lambda e: e.single_query_s, lambda s: f"{s * 1e6:,.0f} us"),
        "build CPU": cost(lambda e: e.build.cpu_s if e.build else None, "{:,.1f} s".format),
        "build peak": cost(lambda e: e.build.peak_bytes if e.build else None, format_size),
        "resident": cost(lambda e: e.resident_bytes, format_size),
        "setting": entry.setting + overshoot,
    }


def _scaling(entry: Entry, thread_counts: Sequence[int]) -> Row:
    fewest, *others = thread_counts
    return {
        f"{threads}T/{fewest}T": f"{entry.qps[threads] / entry.qps[fewest]:.2f}"
        for threads in others
        if entry.qps
    }


def _table(rows: Sequence[Row]) -> str:
    headers = list(dict.fromkeys(name for row in sorted(rows, key=len)[::-1] for name in row))
    lines = [headers, *([_plain(row.get(name, ABSENT)) for name in headers] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _plain(text: str) -> str:
    """A file's name stays text, in a terminal and in Markdown."""
    return "".join(f"\\{c}" if c in "|<>[]*`" else c for c in printable(text))
