"""How large held-out errors are at each prediction. Intervals and verdicts both read it."""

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
    """Errors are ``(y - prediction - bias) / scale``, with a scale that is linear between `knots` of η.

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
    def of(
        cls, residuals: Array, predicted: Array, spread: float, is_centred: bool, groups: Array | None
    ) -> ResidualModel:
        """Unless `is_centred`, as for a quantile, the residuals have a bias."""
        bias = 0.0 if is_centred else float(np.median(residuals))
        sizes = np.abs(residuals - bias) + 1e-6 * (np.ptp(predicted) or 1e-6)
        count = _effective_count(sizes, groups)
        knots, scales = _scale_curve(sizes, predicted, count)
        errors = (residuals - bias) / np.interp(predicted, knots, scales)
        low, middle, high = np.quantile(errors, FENCE_LEVELS)
        reach = FENCE_REACH * np.maximum([middle - low, high - middle], max((high - low) / 2, 1))
        levels = np.linspace(0, 1, min(count, MOST_ERRORS) + 1)[1:]
        kept = np.quantile(np.abs(errors), levels, method="inverted_cdf")
        return cls(knots, scales, bias, kept, middle + reach * [-1, 1], spread)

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


def _effective_count(sizes: Array, groups: Array | None) -> int:
    """Errors that are alike within groups tell less: their number over Kish's design effect."""
    if groups is None:
        return len(sizes)
    ranks = sizes.argsort().argsort() - (len(sizes) - 1) / 2
    effect = max(np.square(np.bincount(groups, ranks)).sum() / max(ranks @ ranks, 1), 1)
    return max(int(len(sizes) / effect), min(len(sizes), SMALLEST_BIN))


def _scale_curve(sizes: Array, predicted: Array, count: int) -> tuple[Array, Array]:
    """Winsorised means in bins of the prediction. James and Stein's shrinkage keeps even noise even."""
    bins = np.array_split(np.argsort(predicted), np.clip(count // SMALLEST_BIN, 1, MOST_BINS))
    parts = [np.minimum(sizes[rows], np.quantile(sizes[rows], 0.75, method="lower")) for rows in bins]
    logs = np.log([part.mean() for part in parts])
    noise = 3 * np.mean([part.var() / part.mean() ** 2 for part in parts]) * len(bins) / count
    logs = logs.mean() + (max(1 - noise / logs.var(ddof=1), 0) if np.ptp(logs) else 0) * (logs - logs.mean())
    # Noise that grows towards an end goes on growing in the outer half of the last bin.
    padded = np.pad(logs, 1, "reflect")
    ends = np.maximum(2 * logs[[0, -1]] - padded[[0, -1]], logs[[0, -1]])
    knots = np.sort([*np.quantile(predicted, [0.01, 0.99]), *(np.median(predicted[rows]) for rows in bins)])
    return knots, np.exp([ends[0], *logs, ends[1]])


def inlier_deviation(residuals: Array, weights: Array) -> float:
    """The standard deviation of the residuals without the outliers."""
    is_inlier = np.abs(residuals) <= FENCE_REACH * typical_size(residuals, weights)
    return float(np.sqrt(np.average(residuals[is_inlier] ** 2, weights=weights[is_inlier])))
