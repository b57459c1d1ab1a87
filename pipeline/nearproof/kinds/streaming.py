"""A streaming task: follow a runbook of inserts, deletes and searches, within one time limit."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from nearproof.display.plot import Chart
from nearproof.neighbours.driver.stream_by_hand import shell_files
from nearproof.neighbours.driver.streaming import DrivenStream
from nearproof.neighbours.export.pull_request import export_pull_request
from nearproof.neighbours.guest.streamer import Streamer
from nearproof.neighbours.judge.stream_answers import validate_streams
from nearproof.neighbours.kind import NeighbourKind
from nearproof.neighbours.stream_charts import stream_charts
from nearproof.neighbours.stream_record import OFFICIAL, StreamRecord, stage_of
from nearproof.neighbours.stream_rules import StreamingTask
from nearproof.neighbours.timing.laps import RECHECK
from nearproof.paths import TASKS
from nearproof.runs.driving import Slots
from nearproof.runs.ranking import COLUMNS, Rule, Standing


class StreamingKind(NeighbourKind[StreamingTask]):
    rules, record, entry, guest = StreamingTask, StreamRecord, DrivenStream, Streamer
    validate = staticmethod(validate_streams)
    export = staticmethod(export_pull_request)
    shell_files = staticmethod(shell_files)

    def stages(self, task: StreamingTask) -> dict[str, Slots]:
        probes = map(stage_of, range(1, task.scoring.max_probes + 1))
        return {name: {"submission": False} for name in (*probes, RECHECK)}

    def default_submission(self, task: StreamingTask) -> Path:
        return TASKS / "bigann-streaming" / "submission"

    def starter_name(self, task: StreamingTask) -> str:
        return "streaming"

    def ranking(self, task: StreamingTask) -> Rule:
        own = {
            "official_recall": (OFFICIAL, COLUMNS["recall"][1]),
            "querytime_s": (StreamRecord.time_heading, COLUMNS["querytime_s"][1]),
        }
        summary = f"Ranked by {task.scoring.ranked_by(task.k)}."
        columns = "recall", *own, "peak_memory_bytes"
        return Rule(summary, "recall", "official_recall", columns, own_columns=own)

    def charts(self, task: StreamingTask, standings: Sequence[Standing]) -> Iterator[Chart]:
        return stream_charts(task.k, standings)


STREAMING = StreamingKind()
