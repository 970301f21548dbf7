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


def as_log_odds(
    candidate: Candidate, scorer: CVScorer, loss: Loss, has_intercept: bool, mixes: bool
) -> Candidate:
    """Platt's scaling. If it `mixes`, each class may also draw on the others' scores (Guo et al., 2017).

    A linear fit to indicators masks a class that lies between two others, and that undoes it. The log of the
    gain and the intercepts have standard normal priors, so separable data leave them finite.
    """
    y, weights, held_out = scorer.y, scorer.weights, np.atleast_2d(candidate.held_out)
    centre, count = (held_out @ weights / weights.sum())[:, None], len(held_out)
    eta, start = held_out - centre, loss.start(y, weights)
    # The more classes there are, the less each pair is known, and the closer its term stays to zero.
    spread = (2 / count) ** 2 * (mixes and count > 1)

    def unpacked(values: Array) -> tuple[Array, Array]:
        mixing = np.eye(count) + spread * values[1 + count :].reshape(count, count)
        return np.exp(values[0]) * mixing, start + values[1 : 1 + count, None]

    def objective(values: Array) -> tuple[float, Array]:
        matrix, shift = unpacked(values)
        fitted = (matrix @ eta + shift).reshape(y.shape)
        work = Working.at(loss, y, weights, fitted)
        slope = np.atleast_2d(work.weights * (fitted - work.targets))
        by_entry = slope @ eta.T
        gradient = np.r_[
            (by_entry * matrix).sum(), slope.sum(axis=1), np.exp(values[0]) * spread * by_entry.ravel()
        ]
        return weights @ work.loss.value(y, fitted) + values @ values / 2, gradient + values

    size = 1 + count + count**2
    matrix, shift = unpacked(
        minimize(objective, np.zeros(size), jac=True, bounds=[(-8, 8)] * size, tol=1e-9).x
    )
    shift, shape = shift - matrix @ centre, y.shape[:-1]

    def mixed(rows: Array) -> Array:
        return (matrix @ np.atleast_2d(rows)).reshape(rows.shape)

    model = replace(
        candidate,
        held_out=mixed(candidate.held_out),
        beta=mixed(candidate.beta),
        coef=lambda: mixed(candidate.coef()),
        form=candidate.form and [form.scaled(gain) for form, gain in zip(candidate.form, matrix.diagonal())],
    )
    shift = shift.reshape(*shape, 1)
    return replace(model.affine(1, shift * has_intercept), held_out=model.held_out + shift)


def at_level(candidate: Candidate, y: Array, weights: Array, level: float) -> Candidate:
    """A flexible fit holds a quantile's level on its training rows only."""
    return candidate.affine(1, weighted_quantile(y - candidate.held_out, weights, level))
