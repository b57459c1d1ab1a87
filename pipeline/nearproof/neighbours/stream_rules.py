"""The rules of a task in which rows come and go between the searches."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from nearproof.data import Dataset, Stream, load_stream
from nearproof.neighbours.rules import NeighbourTask
from nearproof.neighbours.scoring.streaming import MeanRecall
from nearproof.progress import Progress
from nearproof.spec.document import Model

Count = Annotated[int, Field(ge=1)]


class RunbookTotals(Model):
    """They mean what they do in `StreamFacts`."""

    dim: Count
    max_pts: Count
    searches: Count
    queries: Count
    inserted: Count
    deleted: Count
    searched_rows: Count


class StreamingTask(NeighbourTask):
    """`search_timeout` covers a whole pass over the runbook."""

    dataset_in_search: Literal[False] = False
    scoring: MeanRecall  # type: ignore[assignment]  # no other kind may have this rule
    official_runbook: RunbookTotals | None = None
    """What `plan` projects to."""

    def load(self, *sources: str | None, progress: Progress, **more: Any) -> Stream:
        dataset, queries, truth = (*sources, None, None)[:3]
        more |= {"metric": self.metric, "k": self.k, "progress": progress}
        return load_stream(self.dataset(dataset), queries, truth, **more)

    def result_subfolders(self, data: Dataset) -> tuple[str, ...]:
        assert isinstance(data, Stream)
        return data.runbook.path.name, data.label

    @model_validator(mode="after")
    def _has_one_time_limit(self) -> Self:
        if self.limits.total_timeout_s:
            raise ValueError("each pass over a runbook has the search_timeout: drop total_timeout")
        return self
