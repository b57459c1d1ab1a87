"""Keeps a changing index as fast as a new one, and its efforts true.

Changes earn the work, so a call takes time in proportion to its own rows. Every so often:

- lists are split and merged;
- the efforts' recalls are measured again, and the default effort is tried on the latest rows;
- the axes are held against the rows. If they no longer fit, or the index has grown or shrunk many
  times over, it is renewed: a successor takes a few rows for each change, and then takes over.

Each piece is an edit of its own, and what is due follows from `Wear`. So an interrupt only puts
the rest off.
"""

import math
from dataclasses import replace

import numpy as np

from nearproof.index import building, edits, reframing, remeasuring, splitting, tagging, tuning
from nearproof.index.arrays import Longs, Steps, Vectors, aligned_zeros, trimmed
from nearproof.index.budget import room_for_upkeep
from nearproof.index.built import Built, Edit, Wear
from nearproof.index.codes import Codes
from nearproof.index.config import IndexConfig
from nearproof.index.ids import Removal, RowIds
from nearproof.index.layout import Layout, choose_list_factor
from nearproof.index.lists import NOWHERE, Lists
from nearproof.index.originals import CopiedVectors
from nearproof.index.workers import BLOCK_VALUES, Workers, blocks_of, start_workers
from nearproof.progress import silent

SMALL_ROWS = 20_000
"""So few are trained in a moment."""
_PACE = 4
"""The rows that a successor takes for each change."""
_EXACT_ROW_WEIGHT = 16
"""An outlier slows each search until the successor takes over, so it counts as so many changes."""
_SUCCESSOR_TRAINING_ROWS = 50_000
_TRIED_ROWS = 64
_MOST_ROWS_A_TRIED = 32
_FEWEST_STRANGERS = 16
_MOST_CAUTION = 4
_ROWS_TO_JUDGE_AXES = 512
_MOST_UNSEEN_CHANGE = 1.3
_LEAST_UNSEEN = 0.04
"""Added to both shares, since a change between far smaller ones costs a search nothing."""


def started(built: Built, config: IndexConfig, workers: Workers) -> Built:
    """With what only a change needs."""
    codes, wear = built.codes, built.wear
    if codes.homes is not None:
        return built
    with start_workers(**vars(workers)):  # the first row that is projected may call on BLAS
        codes.projection.heads(np.zeros((1, codes.dim), np.float32), range(1), workers.kernel)
    if wear is None:
        factor = max(round(len(codes.lists.sizes) / _layout(codes, codes.rows, 1).lists), 1)
        wear = _no_wear(built, codes.rows, factor, config, workers)
    churn = np.zeros_like(codes.lists.sizes) if codes.churn is None else codes.churn
    return replace(built, codes=replace(codes, homes=edits.homes_of(codes), churn=churn), wear=wear)


def after_adding(
    built: Built, more: Vectors, ids: Longs, exact_rows: int, workers: Workers
) -> Wear:
    wear, projection = built.wear, built.codes.projection
    assert wear
    for block in blocks_of(*more.shape) if wear.unseen_limit < math.inf else ():
        unseen = projection.unseen(more[block], workers.kernel)[0]
        if len(strange := ids[block][unseen > wear.unseen_limit]):
            some = strange[:: 1 + len(strange) // _TRIED_ROWS].tolist()
            latest = (*wear.latest_strangers, *some)[-_TRIED_ROWS:]
            wear = wear._replace(strangers=wear.strangers + len(strange), latest_strangers=latest)
    step = max(min(built.codes.rows // 2048, _MOST_ROWS_A_TRIED), len(ids) // _TRIED_ROWS, 1)
    untried = (*wear.untried, *ids[-wear.added % step :: step].tolist())[-2 * _TRIED_ROWS :]
    changes = wear.changes + len(ids) + _EXACT_ROW_WEIGHT * exact_rows
    return wear._replace(changes=changes, added=wear.added + len(ids), untried=untried)


def after_removing(built: Built, removal: Removal) -> Wear:
    assert built.wear
    return built.wear._replace(changes=built.wear.changes + len(removal.gone))


def has_many_exact_rows(codes: Codes) -> bool:
    return len(codes.exact_rows) > 2 * building.most_outliers(codes.rows)


def taking(successor: Codes, more: edits.Staged, rows: int) -> tuple[Codes, Steps]:
    successor, steps = edits.with_entries(successor, more, rows)
    outliers = np.append(successor.exact_rows, more.outliers)
    return successor.with_exact_rows(outliers[: building.most_outliers(rows)]), steps


def is_due(built: Built) -> bool:
    wear = built.wear
    if wear is None:
        return False
    return len(wear.untried) >= _TRIED_ROWS or _has_new_strangers(wear) or _is_untidy(built, wear)


def _has_new_strangers(wear: Wear) -> bool:
    """The more rows a new topic has, the more effort it takes to tell them apart."""
    return wear.strangers >= wear.strangers_tried_at * 5 // 4 + _FEWEST_STRANGERS


def _is_untidy(built: Built, wear: Wear) -> bool:
    rows = built.codes.rows
    return wear.changes - wear.tidied_at >= max(min(rows, 64), rows // 64, 1)


def next_edit(built: Built, config: IndexConfig, workers: Workers) -> Edit:
    """One piece of what is due. After the last, `is_due` is false."""
    codes, originals, wear = built.codes, built.originals, built.wear
    assert wear
    if not _is_untidy(built, wear):
        if _has_new_strangers(wear):
            ids, wear = wear.latest_strangers, wear._replace(strangers_tried_at=wear.strangers)
        else:
            ids, wear = wear.untried, wear._replace(untried=())
        wear = wear._replace(caution=remeasuring.caution(built, ids, config, workers))
        return Edit(replace(built, wear=wear), [])
    may_split, may_measure, may_train = room_for_upkeep(built, config)
    rng = np.random.default_rng([config.seed, wear.changes, len(codes.lists.sizes)])
    quiet = replace(workers, progress=silent)
    if isinstance(originals, CopiedVectors) and may_split and codes.rows:
        vectors = originals.rows[: codes.rows]
        if may_train and (renewing := _renewing(built, vectors, config, workers, rng)):
            return renewing
        if not tuning.is_exhaustive(built.curve):
            layout = _layout(codes, codes.rows, wear.list_factor)
            if len(due := splitting.due_lists(codes, layout, merges=True)):
                codes, steps = splitting.dissolving(
                    codes, due, vectors, codes.ids, layout, quiet, rng
                )
                return Edit(replace(built, codes=codes), steps)
            if may_measure and wear.changes - wear.measured_at >= codes.rows // 2:
                return Edit(remeasuring.measured(built, vectors, config, workers, rng), [])
    return _trimmed(replace(built, wear=wear._replace(tidied_at=wear.changes)))


def _layout(codes: Codes, rows: int, list_factor: int) -> Layout:
    shape = codes.lists.dim, codes.tails.shape[1], codes.assignments
    sizes, geometry = (len(codes.equal_rows.ids), list_factor), codes.projection.geometry
    return Layout(rows, *shape, "copy", 0, *sizes, geometry=geometry)


def _sample(built: Built, config: IndexConfig) -> Vectors:
    assert built.originals
    rng = np.random.default_rng(config.seed)
    return built.originals.take(rng.integers(built.codes.rows, size=_ROWS_TO_JUDGE_AXES))


def _no_wear(
    built: Built, tuned_rows: int, list_factor: int, config: IndexConfig, workers: Workers
) -> Wear:
    """It notes how well the axes see the rows of today."""
    if not isinstance(built.originals, CopiedVectors) or not built.codes.rows:
        return Wear(tuned_rows, list_factor, 0)
    projection, sample = built.codes.projection, _sample(built, config)
    unseen, lengths = projection.unseen(sample, workers.kernel)
    # The second term is for a head that sees all, where rounding alone leaves some.
    limit = 2 * np.quantile(unseen, 0.99).clip(0) + 0.02 * np.median(lengths)
    return Wear(tuned_rows, list_factor, projection.misfit(sample, workers.kernel)[0], float(limit))


def _needs_renewal(built: Built, config: IndexConfig, workers: Workers) -> bool:
    rows, trained, wear = built.codes.rows, built.trained_rows, built.wear
    assert wear
    if max(rows / trained, trained / rows) >= (2 if rows <= SMALL_ROWS else 8):
        return True
    if not tuning.held_out_count(rows, config.k):
        return not tuning.is_exhaustive(built.curve)
    if wear.changes < rows // 4:
        return False
    unseen, shift = built.codes.projection.misfit(_sample(built, config), workers.kernel)
    change = (max(unseen, 0) + _LEAST_UNSEEN) / (max(wear.unseen_share, 0) + _LEAST_UNSEEN)
    has_turned = abs(math.log(change)) > math.log(_MOST_UNSEEN_CHANGE)
    is_slowed = wear.caution > _MOST_CAUTION or has_many_exact_rows(built.codes)
    return has_turned or shift > 0.5 or is_slowed


def _renewing(
    built: Built, vectors: Vectors, config: IndexConfig, workers: Workers, rng: np.random.Generator
) -> Edit | None:
    """The next piece of a renewal, as far as the changes have earned it."""
    wear, successor, rows = built.wear, built.successor, built.codes.rows
    assert wear
    if wear.renewing_from is None:
        if not _needs_renewal(built, config, workers):
            return None
        return Edit(replace(built, wear=wear._replace(renewing_from=wear.tidied_at)), [])
    earned, ids = _PACE * (wear.changes - wear.renewing_from), built.codes.ids
    if rows <= SMALL_ROWS or (not successor and rows <= earned):
        anew = reframing.rebuild(
            built, vectors, vectors[:0], tagging.leaving_room(config, built.tags, None), workers
        )
        anew = tagging.rebuilt(anew, built, rows, None, config, workers)
        own = built.ids_of(np.arange(rows))
        codes = edits.with_ids(anew.codes, own, max(ids.next_id, rows))
        return Edit(replace(anew, codes=codes), [])
    if not successor:
        return Edit(replace(built, successor=_successor(vectors, config, workers, rng)), [])

    quiet = replace(workers, progress=silent)
    layout = _layout(successor, rows, _list_factor(successor, config))
    if len(due := splitting.due_lists(successor, layout, merges=False)):
        successor, steps = splitting.dissolving(successor, due, vectors, ids, layout, quiet, rng)
        return Edit(replace(built, successor=successor), steps)
    is_left = edits.homes_of(successor)[:rows, 0] == NOWHERE
    is_left[successor.equal_rows.ids] = False
    left = np.flatnonzero(is_left).astype(np.uint32)
    if len(left):
        count = min(earned - (rows - len(left)), 16 * BLOCK_VALUES // max(config.dim, 128))
        if count <= 0:
            return None
        # Rows from all over let each list grow evenly.
        some = np.sort(rng.choice(left, min(count, len(left)), replace=False, shuffle=False))
        more = edits.staged(successor, vectors, some, quiet, held=True)
        successor, steps = taking(successor, more, rows)
        return Edit(replace(built, successor=successor), steps)

    codes = replace(successor, ids=ids, churn=np.zeros_like(successor.lists.sizes))
    tuned_rows = 0
    if _shape(codes) == _shape(built.codes):  # then the plans only have to be measured again
        codes, tuned_rows = _biased_like(built.codes, codes), wear.tuned_rows
    anew = replace(built, codes=codes, successor=None, trained_rows=rows)
    wear = _no_wear(anew, tuned_rows, layout.list_factor, config, workers)
    return Edit(remeasuring.measured(replace(anew, wear=wear), vectors, config, workers, rng), [])


def _shape(codes: Codes) -> object:
    tails = codes.tails.shape[1], codes.has_corrections
    return codes.lists.dim, tails, codes.assignments, codes.projection.geometry


def _biased_like(former: Codes, codes: Codes) -> Codes:
    """With the same share of each list's squared spread, if that was found by trial."""
    if not (len(former.routing.list_bias) and former.projection.geometry.bias_shares):
        return codes
    share = former.routing.list_bias.sum() / (former.lists.squared_spreads().sum() or 1)
    return codes.with_list_bias((share * codes.lists.squared_spreads()).astype(np.float32))


def _list_factor(codes: Codes, config: IndexConfig) -> int:
    if codes.assignments > 1:
        return 1
    return choose_list_factor(config.recall, codes.rows, codes.lists.dim, codes.projection.geometry)


def _successor(
    vectors: Vectors, config: IndexConfig, workers: Workers, rng: np.random.Generator
) -> Codes:
    """It holds no row yet. It has the few lists of a sample, which split as they fill."""
    rows = len(vectors)
    layout, projection = building.study(vectors, rows, config, workers)
    first = replace(layout, rows=min(rows, _SUCCESSOR_TRAINING_ROWS))
    sample = np.sort(rng.choice(rows, first.sample_rows, replace=False))
    routing = building.train(vectors, sample, projection, first, workers, rng)
    lists = Lists.with_room(np.zeros(first.lists, np.int64), layout.head_dim)
    tails = aligned_zeros((rows, layout.tail_bytes))
    codes = Codes(config.dim, rows, layout.assignments, projection, routing, lists, tails)
    homes = np.full((rows, layout.assignments), NOWHERE, np.uint32)
    return replace(codes, homes=homes, churn=np.zeros_like(lists.sizes))


def _trimmed(built: Built) -> Edit:
    """Gives back the room of removed rows, once that is much."""
    codes, originals, rows, ids = built.codes, built.originals, built.codes.rows, built.codes.ids
    assert codes.homes is not None
    lists, steps = codes.lists.trimmed()

    def cut(held: Vectors) -> Vectors:
        kept, moving = trimmed(held, rows)
        steps.extend(moving)
        return kept

    if isinstance(originals, CopiedVectors):
        originals = CopiedVectors(cut(originals.rows))
    if ids.own is not None and (own := cut(ids.own)) is not ids.own:
        ids = RowIds(own, ids.next_id)
    codes = replace(codes, lists=lists, tails=cut(codes.tails), homes=cut(codes.homes), ids=ids)
    return Edit(replace(built, codes=codes, originals=originals), steps)
