"""The rules of a task that asks for nearest neighbours, whatever its kind."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from nearproof.data import Dataset
from nearproof.data.metrics import TaskMetric, metric_named, searched_as
from nearproof.data.vectors import Metric
from nearproof.errors import InputError
from nearproof.neighbours.scoring import Scoring
from nearproof.neighbours.workloads import Workload, find_workload
from nearproof.progress import Progress
from nearproof.runs.kind import load_task
from nearproof.spec.document import later_key
from nearproof.spec.submission import Submission
from nearproof.spec.task import MAX_K, Task


class NeighbourTask(Task):
    has_queries: ClassVar[bool] = True
    """If not, the rows are their own queries, and the build counts towards each probe's time."""
    validates_by_truth_alone: ClassVar[bool] = False

    metric: TaskMetric
    k: int = Field(ge=1, le=MAX_K)
    demo: str | None = None
    """The dataset of a run that names none."""
    official_rows: int | None = Field(None, ge=1)
    """The size of the real dataset, which a rehearsal scales the memory limit by."""
    vectors: Literal["float32", "mapped"] = "float32"
    """Whether `xb` is a float32 array in memory, or a memory map in the file's own type."""
    dataset_in_search: bool = True
    scoring: Scoring

    @field_validator("metric", mode="before")
    @classmethod
    def _in_our_words(cls, word: object) -> object:
        if metric := metric_named(str(word)):
            return metric
        raise ValueError(f"nearproof lacks the metric {word!r}, and has only l2, ip and cosine")

    @property
    def searched_metric(self) -> Metric:
        """What an entry is told. Under cosine it gets unit vectors, and "ip"."""
        return searched_as(self.metric)

    @property
    def workload(self) -> Workload:
        return find_workload("dense")

    @property
    def times_the_container(self) -> bool:
        """Whether an entry that writes its own files is timed by the host, from start to end."""
        return False

    @property
    def answering_methods(self) -> tuple[str, ...]:
        """A class needs one of these, beside `add`."""
        return ("search",) if self.has_queries else ("graph", "search")

    def dataset(self, given: str | None) -> str:
        if dataset := given or self.demo:
            return dataset
        raise InputError(f"{self.name} has no demo: give --dataset")

    def load(self, *sources: str | None, progress: Progress, **more: Any) -> Dataset:
        """`sources` are the values of --dataset, --queries and --truth."""
        more |= {"metric": self.metric, "k": self.k, "progress": progress}
        return self.workload.load(self.dataset(sources[0]), *sources[1:], **more)

    @property
    def chosen_tier(self) -> str | None:
        return self.scoring.chosen_tier

    def with_tier(self, tier: str | None) -> Self:
        if tier is None:
            return self
        return self.model_copy(update={"scoring": self.scoring.with_tier(tier)})

    def check_probe_count(self, submission: Submission) -> None:
        if len(submission.probes) > self.scoring.max_probes:
            raise InputError(
                f"{submission.name} lists {len(submission.probes)} probes, and {self.name} allows "
                f"{self.scoring.max_probes}: keep fewer, or let `nearproof tune` choose them"
            )

    def result_subfolders(self, data: Dataset) -> tuple[str, ...]:
        """Those that follow the `results_folder`."""
        return ()

    def share_of_official(self, rows: int) -> float | None:
        return rows / self.official_rows if self.official_rows else None


class SearchTask(NeighbourTask):
    validates_by_truth_alone: ClassVar[bool] = True

    single_queries: int = Field(0, ge=0)
    """How many queries are timed one by one, however long that takes."""
    cold_first_probe: bool = False
    """Whether the first probe gets no warm-up, as where the official evaluator has none."""
    space: Annotated[str, later_key("dense")] = "dense"

    @property
    def workload(self) -> Workload:
        return find_workload(self.space)

    @field_validator("space")
    @classmethod
    def _has_a_workload(cls, name: str) -> str:
        find_workload(name)
        return name

    @model_validator(mode="after")
    def _suits_its_space(self) -> Self:
        if self.workload.is_sparse and (self.metric != "ip" or self.scoring.scores_first_probe):
            raise ValueError("a sparse task needs the metric ip and the rule fastest_at_gate")
        return self


def load_neighbour_task(name_or_path: str) -> NeighbourTask:
    task = load_task(name_or_path)
    if not isinstance(task, NeighbourTask):
        raise InputError(
            f"{task.name} is a task of kind {task.kind}, and this needs a search task or a graph"
        )
    return task
