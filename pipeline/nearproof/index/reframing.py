"""Builds and extends an index in a frame that holds all its rows."""

from dataclasses import replace

import numpy as np

from nearproof.index import adding, building, tuning
from nearproof.index.arrays import Vectors, spot_checks
from nearproof.index.built import Built
from nearproof.index.config import IndexConfig
from nearproof.index.frame import UNMOVED, Frame, too_many_digits
from nearproof.index.inputs import require_finite
from nearproof.index.originals import CopiedVectors
from nearproof.index.workers import Workers, blocks_of


def build(rows: Vectors, config: IndexConfig, workers: Workers) -> Built:
    frame = Frame.fitted_to(rows, config.metric)
    return replace(building.build(frame.rows(rows, config.metric), config, workers), frame=frame)


def extend(
    built: Built, more: Vectors, config: IndexConfig, workers: Workers
) -> tuple[Built, str | None]:
    """The index with these rows too, and what the user has to be warned of."""
    frame = built.frame
    if isinstance(built.originals, CopiedVectors):
        held, holds = built.originals.rows[: built.codes.rows], frame.holds(more)
        retrains = len(held) + len(more) >= 2 * built.trained_rows
        if not holds or (retrains and _suggested(frame, held, more, config).moves != frame.moves):
            # The rows pass through float64 on their way to another frame.
            given = frame.restore(held)
            lossy = (frame.move(given) != held).any(0) | UNMOVED.lossy_columns(more)
            if not lossy.any():
                return _in_new_frame(built, given, more, config, workers), None
            if not holds:
                raise too_many_digits("vectors", lossy)
    grown, warning = adding.extend(built, frame.rows(more, config.metric), config, workers)
    return replace(grown, frame=frame), warning


def _suggested(frame: Frame, held: Vectors, more: Vectors, config: IndexConfig) -> Frame:
    numbers = spot_checks(len(held) + len(more)) - len(held)
    sample = frame.restore(held[numbers[numbers < 0]]), more[numbers[numbers >= 0]]
    return Frame.suggested_by(np.concatenate(sample), config.metric)


def _in_new_frame(
    former: Built, given: Vectors, more: Vectors, config: IndexConfig, workers: Workers
) -> Built:
    for block in blocks_of(*more.shape):  # a bad row is named by its place in this add
        if not np.isfinite(more[block]).all():
            require_finite(more[block], "vectors", range(len(more))[block])
    built, sample = build(np.concatenate([given, more]), config, workers), former.sample_queries
    if sample is None:
        return built
    if config.metric == "l2":
        sample = built.frame.move(former.frame.restore(sample)).astype(np.float32)
    return tuning.tuned(built, sample, config, workers)
