"""The residual model: how large held-out errors are at each prediction. Intervals and verdicts both read it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from tensorhuber._arrays import Array, typical_size

SMALLEST_BIN, MOST_BINS = 20, 10
MOST_ERRORS = 4000
# Tukey's fences, set on each side by the quantiles 0.5 and 0.85 so that they follow skewed noise.
FENCE_LEVELS, FENCE_REACH = (0.15, 0.5, 0.85), 4.0


@dataclass(frozen=True)
class ResidualModel:
    """Errors are ``(y - prediction - bias) / scale``, and the scale is linear between `knots` of the prediction.

    `errors` are the held-out ones, sorted by size, and beyond `fences` one is an outlier. `spread` is the
    deviation of the linear predictor.
    """

    knots: Array
    scales: Array
    bias: float
    errors: Array
    fences: Array
    spread: float

    @classmethod
    def of(cls, residuals: Array, predicted: Array, spread: float, is_centred: bool) -> "ResidualModel":
        """Unless `is_centred`, as for a quantile, the residuals have a bias."""
        bias = 0.0 if is_centred else float(np.median(residuals))
        sizes, floor = np.abs(residuals - bias), 1e-6 * (np.ptp(predicted) or 1e-6)
        bins = np.array_split(np.argsort(predicted), np.clip(len(sizes) // SMALLEST_BIN, 1, MOST_BINS))
        clipped = [
            np.minimum(sizes[rows], np.quantile(sizes[rows], 0.75, method="lower") + floor) + floor
            for rows in bins
        ]
        logs = np.log([part.mean() for part in clipped])
        # James and Stein's shrinkage leaves even noise with nearly one scale.
        noise = np.mean([2 * part.var() / part.mean() ** 2 / len(part) for part in clipped])
        kept = max(1 - 1.5 * noise / logs.var(ddof=1), 0) if np.ptp(logs) else 0
        knots = np.array([np.median(predicted[rows]) for rows in bins])
        scales = np.exp(logs.mean() + kept * (logs - logs.mean()))
        errors = (residuals - bias) / np.interp(predicted, knots, scales)
        low, middle, high = np.quantile(errors, FENCE_LEVELS)
        reach = FENCE_REACH * np.maximum([middle - low, high - middle], max((high - low) / 2, 1))
        sizes = np.sort(np.abs(errors))[
            np.linspace(0, len(errors) - 1, min(len(errors), MOST_ERRORS)).astype(int)
        ]
        return cls(knots, scales, bias, sizes, middle + reach * [-1, 1], spread)

    def scale(self, predicted: Array) -> Array:
        return np.interp(predicted, self.knots, self.scales)

    def half_width(self, predicted: Array, level: float) -> Array:
        """That of a conformal interval. Beyond the largest error seen, normal tails are assumed."""
        n = len(self.errors)
        place = min(int(np.ceil(level * (n + 1))), n)
        growth = max(ndtri((1 + level) / 2) / ndtri((1 + place / (n + 1)) / 2), 1)
        return self.errors[place - 1] * growth * self.scale(predicted)

    def excess(self, residuals: Array, predicted: Array, variances: Array) -> Array:
        """Each residual over its fence, which widens with the further `variances` of its prediction."""
        errors = residuals - self.bias
        fences = np.where(errors > 0, self.fences[1], self.fences[0]) * self.scale(predicted)
        return np.abs(errors) / np.sqrt(fences**2 + FENCE_REACH**2 * variances)


def inlier_deviation(residuals: Array, weights: Array) -> float:
    """The standard deviation of the residuals without the outliers."""
    is_inlier = np.abs(residuals) <= FENCE_REACH * typical_size(residuals, weights)
    return float(np.sqrt(np.average(residuals[is_inlier] ** 2, weights=weights[is_inlier])))
