"""The convex combination of candidates with the least held-out loss."""

import itertools
from collections.abc import Sequence

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._selection.judges import Judge, is_behind

# Standard errors by which a more even blend may be worse than the best one.
LEEWAY = 0.8


def blend(judge: Judge, fitted: Sequence[Array]) -> Array:
    """Move weight between pairs in ever smaller steps. That needs no gradient, so any scorer will do."""
    stack = np.array(fitted)
    ratings = [judge(candidate) for candidate in stack]
    weights, best = (
        np.eye(len(stack))[np.argmin([rating.value for rating in ratings])],
        min(ratings, key=lambda rating: rating.value),
    )
    for step in 0.5 ** np.arange(1, 7):
        for giver, taker in 2 * list(itertools.permutations(range(len(stack)), 2)):
            if weights[giver] >= step:
                trial = weights.copy()
                trial[[giver, taker]] += -step, step
                rating = judge(np.tensordot(trial, stack, 1))
                if rating.value < best.value - best.margin / 10:
                    weights, best = trial, rating
    # Weights fitted to few samples are noisy, so lean towards an even blend as far as the data allow.
    even = np.array([not is_behind(rating, best) for rating in ratings]) | (weights > 0.25)
    for share in (1, 0.7, 0.5, 0.3):
        trial = (1 - share) * weights + share * even / even.sum()
        if not best.beats(judge(np.tensordot(trial, stack, 1)), LEEWAY):
            return trial
    return weights
