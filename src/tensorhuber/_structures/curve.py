"""The curved part of a model: smooth functions of a few projections of X, and of the covariates.

Each is a sum of random Fourier features (Rahimi & Recht, 2007). Unlike a kernel's expansion, that costs
time linear in N and keeps nothing of any training sample.
"""

from dataclasses import dataclass, replace

import numpy as np

from tensorhuber._arrays import Array, weighted_quantile

VIEWS = "link", "raw", "normalised"
# In units of one over the usual distance between samples: the range of the frequencies, and the commonest.
SLOWEST, FASTEST, PEAK = 0.15, 3.0, 0.25
# Waves for each dimension of a view. Half the most raised the Brier score on real classes by a tenth.
WAVES_EACH, MOST_WAVES = 32, 1024
# Beyond this many samples times waves, fewer are drawn.
MOST_ANGLES, FEWEST_WAVES = 2**24, 512
# The curve is whole as far out as training went, and has faded by this multiple of that.
FADED = 1.5


@dataclass(frozen=True)
class Coordinates:
    """A row for each sample: the linear fit's `scores` of the image, the `projections`, and the covariates.

    The last two projections are the image's mean and standard deviation.
    """

    scores: Array
    projections: Array
    Z: Array

    def view(self, name: str, totals: Array) -> Array:
        """`totals` are the projections of an image of ones."""
        raw, mean, deviation = np.hsplit(self.projections, [-2, -1])
        if name == "normalised":
            raw = (raw - mean * totals) / np.where(deviation > 0, deviation, np.inf)
        return np.hstack([self.scores if name == "link" else raw, self.Z])

    def take(self, rows: Array | slice) -> Coordinates:
        return Coordinates(self.scores[rows], self.projections[rows], self.Z[rows])


@dataclass(frozen=True)
class Term:
    """``weights @ features(points)``, for the points of one `view`. `reach` is the farthest of training."""

    view: str
    centre: Array
    factor: Array
    reach: float
    frequencies: Array
    amplitudes: Array
    weights: Array

    @classmethod
    def drawn(cls, view: str, points: Array, n_covariates: int, weights: Array) -> Term:
        """The images and the covariates count alike, and within the images each keeps its variance."""
        share, split = weights / weights.sum(), points.shape[1] - n_covariates
        centre = points[weights.argmax()] + share @ (points - points[weights.argmax()])
        variances = share @ (points - centre) ** 2
        variances[variances < (1e-12 * centre) ** 2] = 0
        blocks = np.r_[np.full(split, variances[:split].sum()), variances[split:] * n_covariates]
        factor = np.where(variances > 0, blocks, np.inf) ** -0.5
        factor /= np.sqrt(2 * variances @ factor**2) or 1
        reach = weighted_quantile(np.linalg.norm((points - centre) * factor, axis=1), weights, 0.998)
        size, rng = len(centre), np.random.default_rng(0)
        count = min(WAVES_EACH * size, MOST_WAVES, max(MOST_ANGLES // len(points), FEWEST_WAVES))
        # Orthogonal directions, each with a cosine and a sine, are closest to the kernel (Yu et al., 2016).
        turns = np.linalg.qr(rng.normal(size=(count // max(size, 1) + 1, size, size)))[0]
        turns = np.vstack(list(turns))[:count]
        speeds = np.geomspace(SLOWEST, FASTEST, count, dtype=np.float32)
        frequencies = (turns.T * speeds * np.sqrt(size)).astype(np.float32)
        # The spectral density of Matérn's kernel of order 3/2, as a mixture of Gaussian ones.
        amplitudes = (PEAK / speeds) ** 1.5 * np.exp(-0.75 * (PEAK / speeds) ** 2)
        return cls(view, centre, factor, reach or 1.0, frequencies, amplitudes, np.empty((0, 0)))

    def distance(self, points: Array) -> Array:
        """From the centre, in units of `reach`."""
        return np.linalg.norm(self._scaled(points), axis=1) / self.reach

    def features(self, points: Array) -> Array:
        angles = (self._scaled(points) @ self.frequencies).astype(np.float32)
        return np.hstack([np.cos(angles) * self.amplitudes, np.sin(angles) * self.amplitudes])

    def _scaled(self, points: Array) -> Array:
        return ((points - self.centre) * self.factor).clip(-1e3, 1e3)


@dataclass(frozen=True)
class Curve:
    """The whole model is ``kept * η + Z @ slopes + level`` plus the `terms`, where η is the linear fit.

    `maps` give the projections. `leading` combines scores and projections into the one along which the
    prediction changes most.
    """

    maps: Array
    terms: list[Term]
    kept: float
    slopes: Array
    level: Array
    leading: Array

    @classmethod
    def drawn(cls, maps: Array, at: Coordinates, weights: Array) -> Curve:
        """The linear fit, with a term of no weight for each view."""
        totals, (count, outputs) = maps.sum(axis=1, dtype=float), (at.Z.shape[1], at.scores.shape[1])
        terms = [Term.drawn(view, at.view(view, totals), count, weights) for view in VIEWS]
        return cls(maps, terms, 1.0, np.zeros((count, outputs)), np.zeros(outputs), np.empty(0))

    def predict(self, eta: Array, at: Coordinates, scale_ratio: Array | float = 1.0) -> Array:
        """(N, outputs). Beyond the training samples, it fades into the linear fit."""
        whole, totals = self.kept * eta + at.Z @ self.slopes + self.level, self.totals
        for term in self.terms:
            points = at.view(term.view, totals)
            for start in range(0, len(eta), 1024) if term.weights.size else ():
                rows = slice(start, start + 1024)
                whole[rows] += term.features(points[rows]) @ term.weights.T
        return eta + self.fade(at, scale_ratio)[:, None] * (whole - eta)

    def fade(self, at: Coordinates, scale_ratio: Array | float) -> Array:
        totals = self.totals
        distance = np.max([term.distance(at.view(term.view, totals)) for term in self.terms], axis=0)
        inside = np.clip((FADED - np.maximum(distance, scale_ratio)) / (FADED - 1), 0, 1)
        return inside**2 * (3 - 2 * inside)

    @property
    def totals(self) -> Array:
        return self.maps.sum(axis=1, dtype=float)

    def gradients(self, eta: Array, at: Coordinates) -> Array:
        """(outputs, N, scores and projections): the prediction's slopes, by finite differences."""
        points, outputs = np.hstack([at.scores, at.projections]), eta.shape[1]
        steps = 0.01 * points.std(axis=0)
        # A step in scale with a weak projection would be lost in the features' rounding.
        steps[outputs:-2] = steps[outputs:-2].max(initial=0)
        moved = (points + np.diag(steps)[:, None]).reshape(-1, len(steps))
        there = Coordinates(moved[:, :outputs], moved[:, outputs:], np.tile(at.Z, (len(steps), 1)))
        changes = self.predict(np.tile(eta - at.scores, (len(steps), 1)) + there.scores, there)
        return (changes.reshape(len(steps), *eta.shape) - self.predict(eta, at)).T / np.where(
            steps, steps, np.inf
        )

    def with_leading(self, gradients: Array, at: Coordinates) -> Curve:
        """The direction of the active subspace (Constantine, 2015), signed like the linear fit."""
        points, slopes = np.hstack([at.scores, at.projections]), gradients.reshape(-1, gradients.shape[2])
        effects = (points - points.mean(axis=0)) @ slopes.T
        mixture = effects.T @ np.linalg.eigh(effects @ effects.T)[1][:, -1]
        return replace(self, leading=np.copysign(1, mixture[: len(points)].sum()) * mixture @ slopes)
