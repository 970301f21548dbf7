"""Held-out predictions set the gain and the intercepts: of log odds, and of a quantile."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from tensorhuber._arrays import Array, weighted_quantile
from tensorhuber._losses.base import Loss, Working
from tensorhuber._selection.scoring import Candidate, CVScorer

# A candidate that predicts nothing keeps this trace of its map, and so a ranking.
LEAST_CORRELATION = 0.01


def as_linear_fit(candidate: Candidate, scorer: CVScorer, has_intercept: bool) -> Candidate:
    """Scores or log odds, scaled to predict the indicators. The gain stays positive, and so keeps the ranking."""
    share = scorer.weights / scorer.weights.sum()
    level, centre = ((values @ share)[..., None] for values in (scorer.y, candidate.held_out))
    y, eta = scorer.y - level, candidate.held_out - centre
    sizes = [np.sum(left * right @ share) for left, right in ((y, eta), (eta, eta), (y, y))]
    gain = (
        max(sizes[0], LEAST_CORRELATION * np.sqrt(sizes[1] * sizes[2])) / sizes[1]
        if sizes[1] > 1e-20
        else 1.0
    )
    scaled = candidate.affine(gain, (level - gain * centre) * has_intercept)
    return scaled if has_intercept else replace(scaled, held_out=level + gain * eta)


def as_log_odds(candidate: Candidate, scorer: CVScorer, loss: Loss, has_intercept: bool) -> Candidate:
    """Platt's scaling, with one gain for all classes.

    The log of the gain and the intercepts have standard normal priors, which keep them finite on separable data.
    """
    y, weights, eta = scorer.y, scorer.weights, candidate.held_out
    centre = (eta @ weights / weights.sum())[..., None]
    loss, eta, start = loss.convex, eta - centre, loss.start(y, weights) * np.ones(centre.shape)

    def objective(values: Array) -> tuple[float, Array]:
        scaled = np.exp(values[0]) * eta
        fitted = scaled + start + values[1:].reshape(centre.shape)
        work = Working.at(loss, y, weights, fitted)
        slope = work.weights * (fitted - work.targets)
        gradient = np.append((slope * scaled).sum(), slope.sum(axis=-1)) + values
        return weights @ loss.value(y, fitted) + values @ values / 2, gradient

    values = minimize(
        objective, np.zeros(1 + centre.size), jac=True, bounds=[(-8, 8)] * (1 + centre.size), tol=1e-9
    ).x
    gain, shift = float(np.exp(values[0])), start + values[1:].reshape(centre.shape)
    return replace(
        candidate.affine(gain, (shift - gain * centre) * has_intercept), held_out=gain * eta + shift
    )


def at_level(candidate: Candidate, y: Array, weights: Array, level: float) -> Candidate:
    """A flexible fit holds a quantile's level on its training rows only."""
    return candidate.affine(1, weighted_quantile(y - candidate.held_out, weights, level))
