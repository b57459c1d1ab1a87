"""Ranks a wide list behind a tight one whose centroid is as near.

The vectors of a wide list are further from a query than its centroid is, so they are less often
among its neighbours. How much that counts depends on the data, and is found by trial.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from nearproof.index.arrays import Floats
from nearproof.index.calibration import recalls
from nearproof.index.codes import Codes
from nearproof.index.plans import Plan
from nearproof.index.runner import PlanRunner

FEWEST_ROWS = 100_000
"""In a smaller index, the scan is too small a part of a search to repay the trial."""
_MOST_DOUBLINGS = 7
_HIGHEST_RECALL = 0.75
"""Above this, a trial misses too few neighbours to tell the shares apart."""


def choose_list_bias(
    codes: Codes,
    start_runner: Callable[[Codes], PlanRunner],
    queries: Floats,
    truth: NDArray[np.int64],
    recall: float,
) -> Floats:
    """The share of each list's squared spread that finds the most for the vectors scanned."""
    shares, k = codes.projection.geometry.bias_shares, truth.shape[1]
    untuned = codes.routing.list_bias
    if codes.rows < FEWEST_ROWS or not shares:
        return untuned

    def attempt(list_bias: Floats, nprobe: int) -> tuple[float, float]:
        """The recall, and the logarithm of the vectors scanned."""
        runner = start_runner(codes.with_list_bias(list_bias))
        reranks = runner.has_originals and not (runner.has_tails or runner.reads_file)
        margin = math.inf if reranks else 0
        plan = Plan(16 + nprobe, nprobe, math.inf, 0.1, 8 * k + 64, runner.has_tails, margin, False)
        found = runner.search(queries, k, plan)
        return float(recalls(found.ids, truth).mean()), math.log(max(found.work.scanned, 1))

    nprobe, narrower, plain = 2, attempt(untuned, 1), attempt(untuned, 2)
    while plain[0] < min(recall, _HIGHEST_RECALL) and nprobe < 1 << _MOST_DOUBLINGS:
        nprobe *= 2
        narrower, plain = plain, attempt(untuned, nprobe)
    # Tight lists tend to be long ones, so a choice pays for what it scans at the going rate.
    rate = (plain[0] - narrower[0]) / max(plain[1] - narrower[1], 0.1)
    squares = codes.lists.squared_spreads()
    choices = [untuned, *((share * squares).astype(np.float32) for share in shares)]
    tried = [plain, *(attempt(list_bias, nprobe) for list_bias in choices[1:])]
    merits = np.array([found - rate * scanned for found, scanned in tried])
    return choices[int(np.argmax(merits))]
