"""How low recall may turn out on a private set of queries, given what a sample of them found."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

CONFIDENCE = 0.99


def assured_recall(recalls: NDArray[np.float64], private_queries: int) -> float:
    """The mean recall that so many new queries will reach, at `CONFIDENCE`.

    `recalls` has one value a query, because one query's k hits are not independent. New queries
    are drawn from a Pólya urn that holds these and one total miss, which stands for the bad cases
    that a sample can lack. For k = 1 that is the exact binomial prediction bound. The urn's mean
    has known moments, and its quantile is read from the beta distribution that shares them.
    """
    urn = np.append(recalls, 0)
    mean = urn.mean()
    variance = urn.var() * (len(urn) + private_queries) / (private_queries * (len(urn) + 1))
    if variance == 0 or (weight := mean * (1 - mean) / variance - 1) <= 0:
        return 0.0
    quantile = betaincinv(mean * weight, (1 - mean) * weight, 1 - CONFIDENCE)
    return max(0.0, float(quantile) - 0.5 / private_queries)  # recall moves in whole queries
