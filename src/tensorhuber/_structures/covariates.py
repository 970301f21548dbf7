"""The linear part of the model: the intercept and the covariates, as an orthonormal basis."""

from dataclasses import dataclass

import numpy as np

from tensorhuber._arrays import Array

EPS = np.finfo(np.float64).eps


@dataclass(frozen=True)
class Covariates:
    """A basis of the span of [1, Z], or of Z alone. Redundant columns add nothing to it.

    Attributes
    ----------
    basis : (N, q), orthogonal columns with a weighted mean square of one.
    to_user : (1 + I0, q), from coefficients of the basis to the intercept and those of Z.
    has_constant : whether the first column is all ones, so that X and y may be centred.
    """

    basis: Array
    to_user: Array
    has_constant: bool

    @classmethod
    def of(cls, Z: Array, weights: Array, fit_intercept: bool) -> Covariates:
        share = weights / weights.sum()
        # Subtracting a row first is exact for close values, such as time stamps.
        mean = Z[0] + share @ (Z - Z[0])
        centred = Z - mean
        centred[:, np.ptp(Z, axis=0) <= 4 * EPS * np.abs(mean)] = 0
        directions, null = _whiten(centred, share, np.abs(mean))
        constant = np.eye(1 + len(mean))[0]
        if not fit_intercept:
            # A combination of columns that does not vary, such as a column of ones, is an intercept.
            levels = mean @ null
            levels[np.abs(levels) <= 1e-9 * (np.abs(Z).max(axis=0) @ np.abs(null))] = 0
            if not levels.any():
                directions, _ = _whiten(Z, share, np.zeros_like(mean))
                return cls(Z @ directions, np.insert(directions, 0, 0, axis=0), False)
            constant = np.append(0, null @ levels / (levels @ levels))
        to_user = np.insert(directions, 0, 0, axis=0) - np.outer(constant, mean @ directions)
        basis = np.column_stack([np.ones(len(Z)), centred @ directions])
        return cls(basis, np.column_stack([constant, to_user]), True)

    def in_user_units(self, beta: Array, level: float) -> tuple[float, Array]:
        """The intercept and coefficients of Z that give ``basis @ beta + level``."""
        coefs = self.to_user @ beta
        if self.has_constant:
            coefs += level * self.to_user[:, 0]
        return float(coefs[0]), coefs[1:]


def _whiten(columns: Array, share: Array, magnitude: Array) -> tuple[Array, Array]:
    """Combinations of `columns` that are orthonormal, and those that vanish."""
    peak = np.abs(columns[share > 0]).max(axis=0)
    live = peak > 0
    unit = np.where(live, peak, 1)
    unit[live] *= np.sqrt(share @ (columns[:, live] / unit[live]) ** 2)
    scaled = columns[:, live] / unit[live] * np.sqrt(share)[:, None]
    _, values, vt = np.linalg.svd(scaled, full_matrices=len(scaled) < scaled.shape[1])
    vectors = np.zeros((len(unit), len(vt)))
    vectors[live] = vt.T / unit[live, None]
    values = np.pad(values, (0, len(vt) - len(values)))
    # A column far from zero carries rounding error, which must not count as a direction of its own.
    kept = values > 1e-10 + 4 * EPS * (magnitude @ np.abs(vectors))
    return vectors[:, kept] / values[kept], np.column_stack([vectors[:, ~kept], np.eye(len(unit))[:, ~live]])
