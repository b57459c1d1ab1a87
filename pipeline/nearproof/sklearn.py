"""Our nearest-neighbour graph as a scikit-learn transformer. It needs scikit-learn 1.6 or newer."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from nearproof.index import Index, knn_graph
from nearproof.index.arrays import Vectors
from nearproof.index.config import Metric
from nearproof.index.graph import Graph
from nearproof.index.inputs import as_array

_METRICS: dict[str, Metric] = {"euclidean": "l2", "l2": "l2", "cosine": "cosine"}


@dataclass
class _Fitted:
    rows: Vectors
    metric: Metric
    options: dict[str, Any]

    @cached_property
    def index(self) -> Index:
        """Only new samples need it, and it takes longer to build than the graph."""
        options: dict[str, Any] = self.options | {"recall": min(self.options["recall"], 0.999)}
        index = Index(self.rows.shape[1], self.metric, **options)
        index.add(self.rows)
        return index


class NeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns samples into a sparse graph of their nearest neighbours, as KNeighborsTransformer does.

    A fitted sample is its own nearest neighbour. So in the mode "distance" a row has
    `n_neighbors + 1` entries, and in the mode "connectivity" `n_neighbors` ones.

    `recall` is the share of the true neighbours to find, and 1 is exact search. `n_jobs` counts
    threads as scikit-learn counts jobs. It changes no result.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "mode": [StrOptions({"distance", "connectivity"})],
        "n_neighbors": [Interval(Integral, 1, None, closed="left")],
        "metric": [StrOptions(set(_METRICS))],
        "recall": [Interval(Real, 0, 1, closed="right")],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        metric: str = "euclidean",
        recall: float = 0.95,
        n_jobs: int | None = -1,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.recall = recall
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        self._validate_params()
        samples, metric = self._checked(X, reset=True), _METRICS[self.metric]
        options = {
            "k": int(self.n_neighbors) + (self.mode == "distance"),
            "recall": float(self.recall),
            "threads": effective_n_jobs(self.n_jobs),
            "seed": int(check_random_state(self.random_state).randint(2**31 - 1)),
        }
        self._fitted = _Fitted(np.array(samples, order="C"), metric, options)
        self.n_samples_fit_ = self._n_features_out = len(samples)
        return self

    def transform(self, X: ArrayLike) -> csr_matrix:
        """Shape (samples, fitted samples), with each row's entries in the order of distance."""
        check_is_fitted(self)
        queries, k = self._checked(X, reset=False), self._entries_per_row()
        effort = np.inf if self._fitted.options["recall"] == 1 else None
        return self._as_matrix(self._fitted.index.search(queries, k, effort))

    def fit_transform(self, X: ArrayLike, y: object = None) -> csr_matrix:
        """Several times as fast as `fit` and then `transform`."""
        fitted, k = self.fit(X)._fitted, self._entries_per_row()
        selves = np.arange(len(fitted.rows))[:, None]
        distances, ids = np.zeros(selves.shape, np.float32), selves
        if k > 1:
            options: dict[str, Any] = fitted.options | {"k": k - 1}
            others = knn_graph(fitted.rows, metric=fitted.metric, **options)
            distances, ids = np.hstack([distances, others[0]]), np.hstack([ids, others[1]])
        return self._as_matrix((distances, ids))

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_origin" in state:  # a pickle of index format 2 holds the samples less their mean
            fitted, origin = state["_fitted"], state.pop("_origin")
            state["_fitted"] = _Fitted(fitted.rows + origin, fitted.metric, fitted.options)
        super().__setstate__(state)

    def _checked(self, X: ArrayLike, reset: bool) -> Vectors:
        samples: Vectors = validate_data(self, X, reset=reset)
        as_array(X, "samples")  # scikit-learn rounds large integers in silence
        return samples

    def _entries_per_row(self) -> int:
        k: int = self._fitted.options["k"]
        if k > self.n_samples_fit_:
            raise ValueError(
                f"n_neighbors={self.n_neighbors} needs {k} fitted samples in the mode "
                f"{self.mode!r}, and n_samples = {self.n_samples_fit_}."
            )
        return k

    def _as_matrix(self, graph: Graph) -> csr_matrix:
        distances, ids = graph
        values = distances.astype(np.float64) if self.mode == "distance" else np.ones(ids.shape)
        starts = np.arange(0, ids.size + 1, ids.shape[1])
        return csr_matrix((values.ravel(), ids.ravel(), starts), (len(ids), self.n_samples_fit_))
