"""The two ways in which codes score a row: by its distance, or by its plain dot product.

All that differs between them is here and in pipeline/native/geometry.h, which has the formulas.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nearproof.index import _native
from nearproof.index.arrays import Bytes, Floats, aligned_zeros, round_up, squared_norms
from nearproof.index.config import Metric
from nearproof.index.lists import BLOCK_ROWS, HEADER_BYTES, Lists, tally
from nearproof.index.routing import Routing
from nearproof.index.workers import Workers, blocks_of

_EVEN_LENGTHS = 0.95
_STRETCH = 0.1
_LIST_OPTIMISM = 0.16
"""A list is ranked as if its centroid lay this share of its spread nearer to the query."""
_GROUP_OPTIMISM = 0.25


class ByDistance:
    """For L2 and the cosine, and for the dot product of rows of about one length."""

    name = "distance"
    is_symmetric = True
    """Whether one score serves both its rows, as a graph's join needs."""
    length_weight = 1
    """Of a row's squared length, in its score."""
    longest_usual = 1.02
    """A row that is this many times as long as the radius is an outlier."""
    unseen_factor = 1.0
    """On the share of the variance that the head may leave out."""
    least_head_dim = 64
    """Under this, a candidate's fixed cost outweighs its products."""
    rows_for_fine_lists = math.inf
    """From here on, twice as many lists take the place of a second assignment on any CPU."""
    fine_group_factor = 2.0
    """Such lists get this many groups, times the root of their number."""
    recall_of_codes = 0.8
    """Up to here, the fastest search reads no original."""
    takes_corrections = False
    """Whether a head that has all the dimensions gets a tail of its own rounding errors."""
    first_margin = math.inf
    """The cheapest search reranks or corrects only the candidates this near the k-th place."""
    widens_jointly = False
    """Whether calibration also tries raising `nprobe` and `probe_radius` together."""
    bias_shares: tuple[float, ...] = (0.15, 0.3, 0.5, 0.75)
    """Of a list's squared spread: the biases to try."""

    def padded_dim(self, dim: int, metric: Metric) -> int:
        return round_up(dim + (metric != "l2"), 8)

    def lifted(self, rows: Floats, dim: int, squared_lengths: Floats) -> Floats:
        """Rows for the dot product, from ones that have room for a coordinate after `dim`."""
        rows[:, dim] = np.sqrt(squared_lengths.max() - squared_lengths)
        return rows

    def first_axis(self, mean: Floats) -> Floats | None:
        """A direction that the head must have, however little the rows vary along it."""
        return None

    def query_axes(self, principal: Floats, variances: Floats, head_dim: int) -> Floats:
        return principal

    def row_axes(self, coded_query_axes: Bytes, head_dim: int) -> Bytes:
        return coded_query_axes

    def spreads(self, routing: Routing, heads: Floats, workers: Workers) -> Floats:
        return np.empty(0, np.float32)

    def biased(self, routing: Routing, radius: float) -> Routing:
        """With the list bias that follows from its spreads, if any does."""
        return routing

    def suits(self, routing: Routing) -> bool:
        lists = len(routing.centroids)
        return routing.spreads.shape == (0,) and routing.list_bias.shape in [(0,), (lists,)]

    def search_levels(self, routing: Routing, radius: float) -> tuple[Lists, ...]:
        """Rows always go to the lists that are nearest, but queries are routed with the bias."""
        if not len(routing.list_bias):
            return routing.levels
        groups, lists = routing.levels
        return groups, lists.rebiased(lists.biases, routing.list_bias)


class ByProduct:
    """For the dot product of rows of uneven length, whose queries are seldom like the rows."""

    name = "product"
    is_symmetric = False
    length_weight = 0
    longest_usual = 1.25
    # The rows' weak axes may be the queries' strong ones.
    unseen_factor, least_head_dim = 0.02, 128
    # Queries visit lists that are far from them, where they would meet most rows twice.
    rows_for_fine_lists, fine_group_factor = 100_000, 4.5
    # Products are so close together that rounding alone misorders them, near the k-th place.
    recall_of_codes, takes_corrections, first_margin = 0.0, True, 0.004
    widens_jointly = True
    bias_shares: tuple[float, ...] = ()

    def padded_dim(self, dim: int, metric: Metric) -> int:
        return round_up(dim, 8)

    def lifted(self, rows: Floats, dim: int, squared_lengths: Floats) -> Floats:
        return np.ascontiguousarray(rows[:, : round_up(dim, 8)])

    def first_axis(self, mean: Floats) -> Floats | None:
        return mean

    def query_axes(self, principal: Floats, variances: Floats, head_dim: int) -> Floats:
        """Their dual basis stretches the rows along the head's strong axes.

        Queries tend to be strong there too, so that is where lists and codes have to be finest.
        """
        head = variances[:head_dim].astype(np.float64) + 1e-30
        stretches = np.clip(head / head.mean(), 1 / 30, 30) ** _STRETCH
        stretches *= np.sqrt(head.sum() / (head @ stretches**2))
        shrunk = principal[:head_dim] / stretches[:, None]
        return np.vstack([shrunk, principal[head_dim:]], dtype=np.float32)

    def row_axes(self, coded_query_axes: Bytes, head_dim: int) -> Bytes:
        """The dual basis, which keeps the rows' products with the queries."""
        coded = aligned_zeros(coded_query_axes.shape)
        coded[:] = coded_query_axes
        dual = np.linalg.pinv(_decoded_axes(coded[: head_dim // BLOCK_ROWS]), 0.02).T
        _native.encode_axes("portable", np.ascontiguousarray(dual, np.float32), coded)
        return coded

    def spreads(self, routing: Routing, heads: Floats, workers: Workers) -> Floats:
        nearest, count = routing.nearest(heads, workers), len(routing.centroids)
        squares = np.zeros(count)
        for block in blocks_of(*heads.shape):
            residuals = heads[block] - routing.centroids[nearest[block]]
            squares += np.bincount(nearest[block], squared_norms(residuals), count)
        # Rounding to bytes errs by a share of the centroid's length, however tight its list is.
        squares = squares / tally(nearest, count).clip(1) + 0.01 * squared_norms(routing.centroids)
        return np.asarray(np.sqrt(squares), np.float32)

    def biased(self, routing: Routing, radius: float) -> Routing:
        """A wide list's best vector scores well above its centroid."""
        return replace(routing, list_bias=-2 * radius * _LIST_OPTIMISM * routing.spreads)

    def suits(self, routing: Routing) -> bool:
        return routing.spreads.shape == (len(routing.centroids),)

    def search_levels(self, routing: Routing, radius: float) -> tuple[Lists, ...]:
        """A group is favoured by its spread too, which its lists' scores then take back."""
        groups, lists = routing.levels
        favours = 2 * radius * _GROUP_OPTIMISM * np.sqrt(lists.squared_spreads())
        of_blocks = favours[lists.owners(np.arange(len(lists.blocks))), None]
        return groups.rebiased(0, -favours), lists.rebiased(of_blocks, routing.list_bias)


Geometry = ByDistance | ByProduct
BY_DISTANCE: Geometry = ByDistance()
BY_PRODUCT: Geometry = ByProduct()


def geometry_of(squared_lengths: Floats) -> Geometry:
    """For the dot product with rows like these."""
    is_uneven = squared_lengths.min() < _EVEN_LENGTHS**2 * squared_lengths.max()
    return BY_PRODUCT if is_uneven else BY_DISTANCE


def _decoded_axes(blocks: Bytes) -> NDArray[np.float64]:
    scales = -blocks.view(np.float32)[:, BLOCK_ROWS : 2 * BLOCK_ROWS].reshape(-1, 1)
    lines = blocks[:, BLOCK_ROWS * HEADER_BYTES :].reshape(len(blocks), -1, BLOCK_ROWS, 4)
    return np.asarray(scales * (lines.swapaxes(1, 2).reshape(len(scales), -1) - 64.0))
