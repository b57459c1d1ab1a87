"""A build from start to end: study a sample, train, encode, calibrate."""

import math
import os
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nearproof.index import tuning
from nearproof.index.arrays import Floats, Vectors, squared_norms
from nearproof.index.built import Built
from nearproof.index.codes import Codes
from nearproof.index.config import IndexConfig
from nearproof.index.copies import NO_COPIES, Copies, draw_distinct, find_copies
from nearproof.index.layout import DataSummary, Layout, choose_layout
from nearproof.index.lists import Lists
from nearproof.index.originals import CopiedVectors, MappedVectors, Originals, narrowest_dtype
from nearproof.index.projection import (
    Projection,
    centre_sample,
    code_axes,
    principal_axes,
    read_sample,
    unseen_weight,
)
from nearproof.index.routing import Routing, train_routing
from nearproof.index.workers import Workers, blocks_of

_STUDIED_VALUES = 12_000_000


def build(rows: Vectors, config: IndexConfig, workers: Workers) -> Built:
    rng = np.random.default_rng([config.seed, 0])
    few = workers.within(config.working_bytes)  # what the layout will leave is not known yet
    copies = find_copies(rows, _sample(rows, config, NO_COPIES, few, rng), few)
    layout, projection = study(rows, len(rows), config, workers, copies)
    return build_as(rows, layout, projection, config, workers, copies)


def build_as(
    rows: Vectors,
    layout: Layout,
    projection: Projection,
    config: IndexConfig,
    workers: Workers,
    copies: Copies = NO_COPIES,
) -> Built:
    rng = np.random.default_rng([config.seed, 1])
    workers = workers.within(layout.thread_bytes(config))
    held_out_count = tuning.held_out_count(len(rows) - len(copies.ids), config.k)
    drawn = draw_distinct(len(rows), layout.sample_rows + held_out_count, copies, rng)
    held_out, sample = np.sort(drawn[:held_out_count]), np.sort(drawn[held_out_count:])
    routing = train(rows, sample, projection, layout, workers, rng)
    del drawn, sample

    no_lists = Lists.with_room(np.zeros(layout.lists, np.int64), layout.head_dim)
    no_tails = np.empty((0, layout.tail_bytes), np.uint8)
    empty = Codes(
        config.dim, 0, layout.assignments, projection, routing, no_lists, no_tails, copies
    )
    codes, outliers = empty.with_rows(rows, workers)
    outliers = outliers[: most_outliers(len(rows))]
    codes = codes.with_exact_rows(outliers)

    originals: Originals | None = (
        MappedVectors.behind(rows) if layout.originals_place == "file" else None
    )
    if layout.originals_place == "copy":
        originals = CopiedVectors.of(rows, workers)
    # An outlier makes a hard query, and one that says nothing about the others.
    held_out = held_out[~np.isin(held_out, outliers)]
    if len(held_out):
        codes, curve = tuning.fitted_to_rows(rows, held_out, codes, originals, config, workers)
    else:
        curve = tuning.exhaustive_curve(config.k, layout.tail_bytes > 0)
    return Built(codes, originals, curve, len(rows), curve.centroid_distances)


def most_outliers(rows: int) -> int:
    """So many can be scanned exactly in about the time that a query spends in the lists."""
    return round(4 * math.sqrt(rows))


def study(
    rows: Vectors,
    planned_rows: int,
    config: IndexConfig,
    workers: Workers,
    copies: Copies = NO_COPIES,
) -> tuple[Layout, Projection]:
    """The layout and the axes for `planned_rows` vectors like these."""
    rng = np.random.default_rng([config.seed, 0])
    is_mapped = MappedVectors.behind(rows) is not None
    workers = workers.within(config.working_bytes)
    workers.progress("Studying a sample", 0, None)
    space, sample = centre_sample(
        _sample(rows, config, copies, workers, rng), config.metric, workers
    )
    variances, axes = principal_axes(sample, workers, space.geometry.first_axis(space.mean))

    # Finding the narrowest type could mean reading a whole file.
    dtype = rows.dtype if is_mapped and rows.nbytes > 1 << 30 else narrowest_dtype(rows, workers)
    row_bytes = config.dim * dtype.itemsize
    data = DataSummary(
        planned_rows, row_bytes, is_mapped, variances, len(copies.ids), space.geometry
    )
    host_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    layout = choose_layout(config, data, host_bytes)
    weight = unseen_weight(sample, axes[: layout.head_dim], workers)
    axes = space.geometry.query_axes(axes, variances, layout.head_dim)
    coded = code_axes(axes, layout.head_dim, layout.tail_dim, workers.kernel, rng)
    return layout, Projection(
        **vars(space), coded_axes=coded, head_dim=layout.head_dim, unseen_weight=weight
    )


def _sample(
    rows: Vectors, config: IndexConfig, copies: Copies, workers: Workers, rng: np.random.Generator
) -> Floats:
    values = min(_STUDIED_VALUES, (config.memory_bytes or 1 << 40) // 64)
    count = min(max(values // config.dim, 256), 30_000)
    return read_sample(rows, np.sort(draw_distinct(len(rows), count, copies, rng)), workers)


def train(
    rows: Vectors,
    sample: NDArray[np.int64],
    projection: Projection,
    layout: Layout,
    workers: Workers,
    rng: np.random.Generator,
) -> Routing:
    heads = projection.heads_of(rows, sample, workers)
    # A few outliers would only drag centroids away. Many are a kind of row that needs its own.
    squares = workers.map(lambda at: squared_norms(heads[at]), blocks_of(*heads.shape))
    far = np.concatenate(squares) > projection.outlier_length**2
    if far.mean() * len(rows) <= most_outliers(len(rows)) and not far.all():
        heads[far] = heads[rng.choice(np.flatnonzero(~far), far.sum())]
    routing = train_routing(heads, layout.groups, layout.lists, workers, rng)
    spreads = projection.geometry.spreads(routing, heads, workers)
    return projection.geometry.biased(replace(routing, spreads=spreads), projection.radius)
