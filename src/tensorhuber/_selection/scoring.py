"""Candidates, their held-out loss, and the one rule by which a search stops early."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._losses.base import Loss
from tensorhuber._selection.folds import Folds
from tensorhuber._solvers.batch import Fits

# From some rows and their linear predictors to the user's score, of which more is better.
UserScorer = Callable[[Array, Array], float]
# In log-likelihood a sample. It ends a path that has converged, and ten times as much costs a fifth in error.
LEAST_GAIN = 1e-3
# A candidate for classes that predicts nothing keeps this trace of its map, and so a ranking.
LEAST_CORRELATION = 0.01


@dataclass(frozen=True, eq=False)
class Candidate:
    """A structure at one setting: `held_out` predictions, and `beta` and `coef()` from all rows."""

    structure: str
    setting: str
    held_out: Array
    beta: Array
    coef: Callable[[], Array]
    n_iter: int = 1
    form: Any = None
    fits: Fits | None = None

    @classmethod
    def of(cls, structure: str, fits: Fits, folds: Folds) -> Candidate:
        return cls(
            structure,
            fits.setting,
            folds.held_out(fits.fitted),
            fits.betas[-1],
            lambda: fits.coefs(slice(-1, None))[0],
            fits.n_iter,
            fits.form,
            fits,
        )

    def affine(self, gain: Array | float, shift: Array | float) -> Candidate:
        """The same with its linear predictor times `gain`, plus `shift`. A shift needs an intercept."""
        beta, coef = self.beta * gain, self.coef
        beta[..., :1] += shift
        form = self.form and [
            form.scaled(each) for form, each in zip(self.form, np.resize(gain, len(self.form)))
        ]
        return replace(
            self, held_out=gain * self.held_out + shift, beta=beta, coef=lambda: gain * coef(), form=form
        )


@dataclass(frozen=True)
class CVScorer:
    """It compares held-out predictions of `y`: by the `user`'s scorer if there is one, and else by `loss`.

    Where only their direction matters, as for classes, it first `rescales` each to fit y.
    """

    folds: Folds
    y: Array
    weights: Array
    loss: Loss
    user: UserScorer | None = None
    rescales: bool = False

    def on(self, is_kept: Array) -> CVScorer:
        """The scorer of some rows."""
        return replace(self, weights=self.weights * is_kept)

    def line(self, predicted: Array) -> tuple[float, Array]:
        """The gain and shift that fit y best. The gain stays positive, and so keeps the ranking."""
        share = self.weights / self.weights.sum()
        level, centre = ((values @ share)[..., None] for values in (self.y, predicted))
        y, eta = self.y - level, predicted - centre
        cross, energy, total = (
            np.sum(left * right @ share) for left, right in ((y, eta), (eta, eta), (y, y))
        )
        gain = max(cross, LEAST_CORRELATION * np.sqrt(energy * total)) / energy if energy > 1e-20 else 1.0
        return gain, level - gain * centre

    def rescaled(self, predicted: Array) -> Array:
        gain, shift = self.line(predicted)
        return gain * predicted + shift

    def losses(self, predictions: Array, reference: Array) -> Array:
        """The mean loss of each of several `predictions`, at the scale of the errors of `reference`."""
        if self.rescales:
            predictions, reference = np.array([*map(self.rescaled, predictions)]), self.rescaled(reference)
        if self.user:
            return np.array([-self._user_score(self.user, predicted) for predicted in predictions])
        values = self.loss.adapted(self.y, reference, self.weights).value(self.y, predictions) @ self.weights
        return values.reshape(len(predictions), -1).sum(axis=1) / self.weights.sum()

    def best(self, predictions: Array, handicaps: Array | float = 0.0) -> int:
        """Which is best. `handicaps` are in units of the whole log-likelihood."""
        errors = np.abs(self.y - predictions) @ self.weights
        closest = predictions[errors.reshape(len(predictions), -1).sum(axis=1).argmin()]
        return int(
            (
                self.losses(predictions, closest)
                + (0 if self.user else handicaps / np.count_nonzero(self.weights))
            ).argmin()
        )

    def leader(self, candidates: list[Candidate]) -> Candidate:
        return candidates[self.best(np.array([candidate.held_out for candidate in candidates]))]

    def helps(self, new: Array, best: Array) -> bool:
        """The stopping rule: whether the even mix of `new` and `best` predicts better than `best` alone."""
        mixed, alone = self.losses(np.array([(new + best) / 2, best]), best)
        return bool(mixed < alone - LEAST_GAIN * (self.user is None))

    def is_within_error(self, new: Array, best: Array) -> bool:
        """Whether `new` is worse than `best` by less than a standard error (Breiman et al., 1984)."""
        if self.user:
            return not self.helps(best, new)
        values = self.loss.adapted(self.y, best, self.weights).value(self.y, np.array([new, best]))
        # A few large gaps would make a standard error as large as their sum, so each counts by its log.
        gaps = (np.arcsinh(np.atleast_2d(values[0] - values[1]).sum(axis=0)) * self.weights)[self.weights > 0]
        return bool(gaps.sum() <= np.sqrt(len(gaps)) * gaps.std())

    def evidence(self, new: Array, old: Array) -> float:
        """The standard errors by which `new` predicts better than `old`. Groups count as one sample each."""
        if self.user:
            return np.inf if np.subtract(*self.losses(np.array([old, new]), old)) > 0 else 0.0
        values = self.loss.adapted(self.y, old, self.weights).value(self.y, np.array([old, new]))
        gains = np.atleast_2d(values[0] - values[1]).sum(axis=0) * self.weights
        gains = gains if self.folds.groups is None else np.bincount(self.folds.groups, gains)
        gains = gains[gains != 0]
        return float(gains.mean() * np.sqrt(len(gains) - 1) / (gains.std() or 1)) if len(gains) else 0.0

    def follow(
        self, path: Iterable[Candidate], best: Candidate, rival: Candidate | None = None, patience: int = 1
    ) -> Candidate:
        """Walk a path while its steps help the best of them so far, and the `rival` too. Returns it."""
        idle = 0
        for step in path:
            helps = all(self.helps(step.held_out, other.held_out) for other in (best, rival) if other)
            idle, best = 0 if helps else idle + 1, self.leader([best, step])
            if idle == patience:
                break
        return best

    def _user_score(self, user: UserScorer, predicted: Array) -> float:
        tests = [np.flatnonzero(tested & (self.weights > 0)) for tested in self.folds.testing]
        found = np.array([user(rows, predicted[..., rows]) for rows in tests if len(rows)])
        if np.isnan(found).all():
            raise ValueError(
                "The scorer gives NaN on every inner fold. Use fewer folds (cv=) or another scoring."
            )
        return float(np.nanmean(found))
