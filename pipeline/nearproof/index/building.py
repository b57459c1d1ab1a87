"""A build from start to end: study a sample, train, encode, calibrate."""

import math
import os
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nearproof.errors import InputError
from nearproof.index.arrays import Floats, Vectors
from nearproof.index.calibration import calibrate, near_exact_neighbours
from nearproof.index.codes import Codes
from nearproof.index.costs import Costs
from nearproof.index.layout import DataSummary, Layout, Purpose, choose_layout
from nearproof.index.lists import Lists, entry_bytes
from nearproof.index.originals import CopiedVectors, MappedVectors, Originals, narrowest_dtype
from nearproof.index.plans import Ladder, Plan, Rung
from nearproof.index.projection import (
    Projection,
    centre_sample,
    code_axes,
    principal_axes,
    require_finite,
    squared_norms,
    unseen_weight,
)
from nearproof.index.routing import Routing, train_routing
from nearproof.index.searcher import PlanRunner
from nearproof.index.workers import BLOCK_VALUES, Workers, blocks_of

_STUDIED_VALUES = 12_000_000
_FEWEST_ROWS_TO_CALIBRATE = 1000

RowNumbers = NDArray[np.int64]


@dataclass(frozen=True)
class Built:
    codes: Codes
    originals: Originals | None
    ladder: Ladder
    trained_rows: int


def build(rows: Vectors, purpose: Purpose, workers: Workers) -> Built:
    return build_as(rows, *study(rows, len(rows), purpose, workers), purpose, workers)


def build_as(
    rows: Vectors, layout: Layout, projection: Projection, purpose: Purpose, workers: Workers
) -> Built:
    rng = np.random.default_rng([purpose.seed, 1])
    mapped = MappedVectors.behind(rows)
    held_out_count = _held_out_count(len(rows), purpose.k)
    drawn = rng.choice(len(rows), min(layout.sample_rows + held_out_count, len(rows)), False)
    held_out, sample = np.sort(drawn[:held_out_count]), np.sort(drawn[held_out_count:])
    routing = _train(rows, sample, projection, layout, workers, rng)

    no_lists = Lists.with_room(np.zeros(layout.lists, np.int64), layout.head_dim)
    no_tails = np.empty((0, layout.tail_bytes), np.uint8)
    empty = Codes(purpose.dim, 0, layout.assignments, projection, routing, no_lists, no_tails)
    codes, lists_without_held_out = empty.extended(rows, workers, last=held_out)

    originals: Originals | None = mapped if layout.keeping == "file" else None
    if layout.keeping == "copy":
        originals = CopiedVectors.of(rows)
    if not held_out_count:
        return Built(codes, originals, _exhaustive_ladder(purpose.k, layout), len(rows))
    others = replace(codes, lists=lists_without_held_out)
    reference = originals or mapped or CopiedVectors.borrowing(rows)
    queries = rows[held_out].astype(np.float32, order="C")
    ladder = _ladder(others, originals, reference, queries, layout, purpose, workers)
    return Built(codes, originals, ladder, len(rows))


def extend(built: Built, more: Vectors, purpose: Purpose, workers: Workers) -> Built:
    """Codes the new rows like the old ones, or builds anew once the rows have doubled."""
    codes, originals = built.codes, built.originals
    if isinstance(originals, MappedVectors):
        raise InputError(
            "This index reads its vectors from the file that they were added from, so it can "
            "take no others. Add them all at once, or pass originals=False."
        )
    longest = max(
        squared_norms(require_finite(more[block], "vectors", range(len(more))[block])).max()
        for block in blocks_of(*more.shape)
    )
    # Far longer rows win every dot product, and their codes err by more than the plans allow for.
    outgrown = 0 < 4 * codes.projection.radius**2 < longest
    rows, limit = codes.rows + len(more), purpose.memory_bytes or math.inf
    original_bytes = 0
    if originals:
        original_bytes = purpose.dim * max(originals.rows.itemsize, narrowest_dtype(more).itemsize)
    row_bytes = codes.assignments * entry_bytes(codes.lists.dim) + codes.tails.shape[1]
    row_bytes += original_bytes
    # Arrays grow by a quarter more than they have to, and the old ones live until the new stand.
    needed = nbytes(built) + rows * row_bytes * 5 // 4 + purpose.working_bytes
    needed += 12 * min(workers.threads * BLOCK_VALUES, rows * purpose.dim)
    if needed > limit:
        raise InputError(
            f"Adding {len(more):,} vectors takes about {needed:,} bytes, and memory_bytes is "
            f"{purpose.memory_bytes:,}. Added all at once, vectors get codes that fit."
        )
    originals = originals and originals.extended(codes.rows, more)
    stale = rows >= (1.05 if outgrown else 2) * built.trained_rows
    if originals and stale and needed + rows * original_bytes <= limit:
        return build(originals.rows[:rows], purpose, workers)
    return replace(built, codes=codes.extended(more, workers)[0], originals=originals)


def nbytes(built: Built) -> int:
    codes, copied = built.codes, isinstance(built.originals, CopiedVectors)
    arrays: list[Vectors] = [codes.tails, codes.routing.centroids, codes.projection.coded_axes]
    arrays += [level.blocks for level in (*codes.routing.levels, codes.lists)]
    arrays += [built.originals.rows] if built.originals and copied else []
    return sum(array.nbytes for array in arrays)


def study(
    rows: Vectors, planned_rows: int, purpose: Purpose, workers: Workers
) -> tuple[Layout, Projection]:
    """The layout and the axes for `planned_rows` vectors like these."""
    rng = np.random.default_rng([purpose.seed, 0])
    is_mapped = MappedVectors.behind(rows) is not None
    workers.progress("Studying a sample", 0, None)
    values = min(_STUDIED_VALUES, (purpose.memory_bytes or 1 << 40) // 64)
    count = min(len(rows), max(values // purpose.dim, 256), 30_000)
    numbers = np.sort(rng.choice(len(rows), count, replace=False))
    space, sample = centre_sample(require_finite(rows[numbers], "vectors", numbers), purpose.metric)
    variances, axes = principal_axes(sample)

    # Finding the narrowest type could mean reading a whole file.
    dtype = rows.dtype if is_mapped and rows.nbytes > 1 << 30 else narrowest_dtype(rows)
    data = DataSummary(planned_rows, purpose.dim * dtype.itemsize, is_mapped, variances)
    host_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    layout = choose_layout(purpose, data, workers.threads, host_bytes)
    weight = unseen_weight(sample, axes[: layout.head_dim])
    coded = code_axes(axes, layout.head_dim, layout.tail_dim, workers.kernel, rng)
    return layout, Projection(space.dim, space.mean, space.radius, coded, layout.head_dim, weight)


def _train(
    rows: Vectors,
    sample: RowNumbers,
    projection: Projection,
    layout: Layout,
    workers: Workers,
    rng: np.random.Generator,
) -> Routing:
    heads = np.empty((len(sample), layout.head_dim), np.float32)

    def project(block: slice) -> None:
        heads[block] = projection.heads(rows[sample[block]], sample[block], workers.kernel)

    workers.each_block((len(sample), rows.shape[1]), project, "Reading the training sample")
    return train_routing(heads, layout.groups, layout.lists, workers, rng)


def _held_out_count(rows: int, k: int) -> int:
    """With a small k, each query says less about the recall."""
    wanted = max(1000, 5000 // k)
    return min(wanted, rows // 5) if rows >= _FEWEST_ROWS_TO_CALIBRATE else 0


def _exhaustive_ladder(k: int, layout: Layout) -> Ladder:
    narrowest = Plan(1, 1, 0, 0, 1, layout.tail_bytes > 0, 0, exact=True)
    return Ladder(k, (Rung(1, 1, narrowest.widened(math.inf)),))


def _ladder(
    codes: Codes,
    originals: Originals | None,
    reference: Originals,
    queries: Floats,
    layout: Layout,
    purpose: Purpose,
    workers: Workers,
) -> Ladder:
    def runner(vectors: Originals | None) -> PlanRunner:
        return PlanRunner(codes, vectors, workers.kernel, workers.threads, purpose.working_bytes)

    k, misses = min(purpose.k, 100), (1 - purpose.recall) / 3
    workers.progress("Finding the neighbours of held-out vectors", 0, None)
    truth = near_exact_neighbours(runner(reference), queries, k, min(misses / 2, 0.02))

    in_memory = layout.keeping == "copy"
    # Without tails, the originals are what reranks. With them, exact distances are a luxury,
    # which L2 gets because its callers read the distances as lengths.
    reranks = in_memory and not layout.tail_bytes
    exact = reranks or (in_memory and purpose.metric == "l2")
    start = Plan(2, 1, 0.1, 0, k * layout.assignments + 8, False, math.inf if reranks else 0, exact)
    sizes = purpose.dim, layout.head_dim, layout.tail_bytes, layout.lists, layout.row_bytes
    costs = Costs(*sizes, on_disk=not in_memory)
    return calibrate(runner(originals), queries, truth, costs, start, 1 - misses, workers.progress)
