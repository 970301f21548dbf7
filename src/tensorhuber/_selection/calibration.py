"""Held-out predictions set the gain and the intercepts: of log odds, and of a quantile."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from tensorhuber._arrays import Array, weighted_quantile
from tensorhuber._losses.base import Loss, Working
from tensorhuber._selection.scoring import Candidate, CVScorer


def as_linear_fit(candidate: Candidate, scorer: CVScorer, has_intercept: bool) -> Candidate:
    """Scores or log odds, scaled to predict the indicators."""
    gain, shift = scorer.line(candidate.held_out)
    return replace(candidate.affine(gain, shift * has_intercept), held_out=gain * candidate.held_out + shift)


def as_log_odds(candidate: Candidate, scorer: CVScorer, loss: Loss, has_intercept: bool) -> Candidate:
    """Platt's scaling, with one gain for all classes.

    The log of the gain and the intercepts have standard normal priors, so separable data leave them finite.
    """
    y, weights, eta = scorer.y, scorer.weights, candidate.held_out
    centre = (eta @ weights / weights.sum())[..., None]
    eta, start = eta - centre, loss.start(y, weights) * np.ones(centre.shape)

    def objective(values: Array) -> tuple[float, Array]:
        scaled = np.exp(values[0]) * eta
        fitted = scaled + start + values[1:].reshape(centre.shape)
        work = Working.at(loss, y, weights, fitted)
        slope = work.weights * (fitted - work.targets)
        gradient = np.append((slope * scaled).sum(), slope.sum(axis=-1)) + values
        return weights @ work.loss.value(y, fitted) + values @ values / 2, gradient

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
