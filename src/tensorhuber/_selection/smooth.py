"""Least squares under each smooth prior, which is cheap and so guides the search for every loss."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from tensorhuber._arrays import Array, weighted_median
from tensorhuber._data.passes import scores
from tensorhuber._losses.residual import Huber, Squared, hampel_weights
from tensorhuber._selection.design import Design
from tensorhuber._selection.scoring import Candidate, CVScorer, UserScorer
from tensorhuber._solvers.ridge import dual_coefs
from tensorhuber._solvers.spectral import Spectral
from tensorhuber._structures.smoothness import Smoothness

# Each about three times the last: closer ones give nearly the same fit.
WIDTHS = 1.5, 5.0, 15.0, 45.0
# Derivatives halved the error on corn spectra. A shorter mode is no spectrum.
SHORTEST_DIFFERENTIATED = 16
LARGE_VOLUME = 2**16
MOST_CLEANINGS = 4
# A cleaned y carries a trace of the held-out ones. From this share on, that favours weak strengths, so the
# wrong rows are deleted, at the cost of a decomposition.
MANY = 0.03
# The log-likelihood that each weaker strength must gain. Without it, real sets lose 5%.
WEAKNESS = 1.0
# The deviation of the cells' log variances below which standardising changed no result, and so is not tried.
UNEVEN = 0.3


@dataclass(frozen=True)
class Choice:
    """A prior and its strength, as a multiple of the variance that it gives a score."""

    settings: Smoothness
    strength: float
    level: float


class SmoothSearch:
    """It works on the design's pilot rows, and starts with plain ridge. `candidates` has one for each prior.

    `factors` are robustness weights. If none are given they are learned from the leader's held-out residuals,
    and all folds share them.
    """

    def __init__(
        self,
        whole: Design,
        y: Array,
        factors: Array | None,
        user: UserScorer | None = None,
        start: Smoothness | None = None,
        rescales: bool = False,
    ) -> None:
        self._whole, self._design, rows = whole, whole.pilot, whole.pilot_rows
        self.y, self._learns = y[..., rows], factors is None
        self.factors = np.ones(len(rows)) if factors is None else factors[rows]
        folds, weights = self._design.folds, self._design.store.weights
        tested = weights * self.factors * (folds.finer[1].any(axis=0) if folds.finer else 1)
        loss = Huber().validation if self._learns else Squared()
        self._every_row = CVScorer(
            folds, self.y, tested, loss, user if whole.pilot is whole else None, rescales
        )
        self.candidates: list[Candidate] = []
        self._choices: dict[Candidate, Choice] = {}
        # y with its far values moved to what the other samples predict, and at first to the median.
        self._cleaned = self.y
        self._plausible = self.factors
        if self._learns:
            centre = weighted_median(self.y, weights)
            self._plausible = self.factors = hampel_weights(self.y - centre, weights)
            self._cleaned = centre + self.factors * (self.y - centre)
        self.leader = self._try(start or whole.plain)

    @property
    def choice(self) -> Choice:
        return self._choices[self.leader]

    @property
    def credence(self) -> Array:
        """For all rows: low where y is far from its prediction and from the other y too.

        Such a y is wrong, and would only add noise to a comparison.
        Any other large error may be the fit's fault.
        """
        credence = np.ones(self._whole.store.n_samples)
        if self._learns:
            credence[self._whole.pilot_rows] = np.maximum(np.maximum(self.factors, self._plausible), 1e-12)
        return credence

    @property
    def _scorer(self) -> CVScorer:
        return self._every_row.on(self.credence[self._whole.pilot_rows])

    def climb(self) -> None:
        """Follow each ladder of priors while it helps."""
        design, power = self._design, self._design.store.power
        for ladder in _ladders(design.store.shape, design.ordered):
            # The first ladder finds about the right width, and the others start there.
            width = max(self.choice.settings.widths)
            rungs = [rung for rung in ladder if rung.derivative or max(rung.widths) >= width] or ladder[-1:]
            self._scorer.follow(map(self._try, rungs), self.leader)
        if power.any() and np.std(np.log(power[power > 0])) > UNEVEN:
            for settings in dict.fromkeys([design.plain, replace(self.choice.settings, derivative=0)]):
                self._try(replace(settings, standardised=True))

    def predictions(self) -> Array:
        """The leader's for all rows, each made without its own y."""
        if self._design is self._whole:
            return self.leader.held_out
        whole, part, coef = self._whole.store, self._design.store, self.leader.coef()
        image = (
            scores(whole, coef) * whole.unit + (coef @ (whole.centre - part.centre))[..., None]
        ) / part.unit
        predicted = image + self.leader.beta @ self._whole.basis.T
        predicted[..., self._whole.pilot_rows] = self.leader.held_out
        return predicted

    def _try(self, settings: Smoothness) -> Candidate:
        design, deleted = self._design, self.credence[self._whole.pilot_rows] < 0.5
        deleted &= deleted.mean() >= MANY
        spectral = design.spectral(settings, deleted if deleted.any() else None)
        cleaned, factors = self._cleaned, self.factors
        step, held_out = self._tuned(spectral, cleaned)
        leads = not self.candidates or self._scorer.best(np.array([self.leader.held_out, held_out])) == 1
        for _ in range(MOST_CLEANINGS if leads else 0):
            if self._learns:
                # Dividing by each sample's predictive deviation spares those of high leverage.
                precisions = spectral.diagonals[step]
                errors = (self.y - held_out) * np.sqrt(np.where(deleted, np.median(precisions), precisions))
                factors = hampel_weights(errors, design.store.weights)
            before, cleaned = cleaned, spectral.reweighted(self.y, factors, step)
            if np.abs(cleaned - before).max() <= 0.3 * np.median(np.abs(self.y - held_out)):
                cleaned = before
                break
            step, held_out = self._tuned(spectral, cleaned)
        (duals, beta), strength = spectral.solve(cleaned, step), spectral.strengths[step]
        candidate = Candidate(
            "smooth",
            f"{settings}, strength {strength:.1g}",
            held_out,
            beta,
            lambda: dual_coefs(design.store, design.prior(settings), duals),
        )
        self.candidates.append(candidate)
        self._choices[candidate] = Choice(settings, strength, spectral.level)
        if len(self.candidates) > 1:
            design.release(self.choice.settings if leads else settings)
        if leads:
            self.leader, self._cleaned, self.factors = candidate, cleaned, factors
        return candidate

    def _tuned(self, spectral: Spectral, y: Array) -> tuple[int, Array]:
        """The best of every third strength, and then of its neighbours."""
        every = np.arange(len(spectral.strengths))
        steps = every[::3]
        for _ in range(2):
            held_out = spectral.held_out(y, steps)
            best = self._scorer.best(held_out, WEAKNESS * steps)
            step, steps = int(steps[best]), every[np.abs(every - steps[best]) <= 1]
        return step, held_out[best]


def _ladders(shape: tuple[int, ...], ordered: tuple[bool, ...]) -> Iterator[list[Smoothness]]:
    """Ever wider smoothing: of all modes, the longest, the others, and of derivatives along the longest."""
    sizes = np.array(shape) * ordered
    long, is_smooth = int(sizes.argmax()), sizes > 3
    is_long = np.arange(len(shape)) == long

    def ladder(modes: Array, derivative: int = 0) -> list[Smoothness]:
        widths = [width for width in WIDTHS if width < (sizes * modes).max() / 2]
        return [
            Smoothness(
                tuple((modes * np.minimum(width, sizes / 2)).tolist()), derivative, long * bool(derivative)
            )
            for width in widths
        ]

    # In a large volume no mode is a spectrum, and a kernel takes seconds.
    if is_smooth.sum() > 2 and sizes[long] < 2 * sizes[is_smooth].min() and prod(shape) >= LARGE_VOLUME:
        yield ladder(is_smooth)
        return
    for modes in [is_smooth, is_long, is_smooth & ~is_long][: 3 if is_smooth.sum() > 1 else 1]:
        yield ladder(modes)
    for derivative in (1, 2) if sizes[long] >= SHORTEST_DIFFERENTIATED else ():
        yield ladder(is_long, derivative)
