"""Builds an index in a frame that holds all its rows."""

from dataclasses import replace

import numpy as np

from nearproof.index import building, tuning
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


def rebuild(
    former: Built, held: Vectors, more: Vectors, config: IndexConfig, workers: Workers
) -> Built:
    """A new index of `held`, which lie in the former frame, and then `more`. It has no ids yet."""
    built, sample = _built(former.frame, held, more, config, workers), former.sample_queries
    if sample is None:
        return built
    if config.metric == "l2" and built.frame is not former.frame:
        sample = built.frame.move(former.frame.restore(sample)).astype(np.float32)
    return tuning.tuned(built, sample, config, workers)


def require_all_finite(rows: Vectors) -> None:
    for block in blocks_of(*rows.shape):
        require_finite(rows[block], "vectors", range(len(rows))[block])


def _built(
    frame: Frame, held: Vectors, more: Vectors, config: IndexConfig, workers: Workers
) -> Built:
    if not len(held):
        return build(more, config, workers)
    holds = frame.holds(more)
    if not holds or _suggested(frame, held, more, config).moves != frame.moves:
        # The rows pass through float64 on their way to another frame.
        given = frame.restore(held)
        lossy = (frame.move(given) != held).any(0) | UNMOVED.lossy_columns(more)
        if not lossy.any():
            for block in blocks_of(*more.shape):  # a bad row is named by its place in this add
                if not np.isfinite(more[block]).all():
                    require_finite(more[block], "vectors", range(len(more))[block])
            return build(np.concatenate([given, more]), config, workers)
        if not holds:
            raise too_many_digits("vectors", lossy)
    if len(more):
        more = frame.rows(more, config.metric)
        require_all_finite(more)
        held = CopiedVectors.joining(held, more).rows
    return replace(building.build(held, config, workers), frame=frame)


def _suggested(frame: Frame, held: Vectors, more: Vectors, config: IndexConfig) -> Frame:
    numbers = spot_checks(len(held) + len(more)) - len(held)
    sample = frame.restore(held[numbers[numbers < 0]]), more[numbers[numbers >= 0]]
    return Frame.suggested_by(np.concatenate(sample), config.metric)
