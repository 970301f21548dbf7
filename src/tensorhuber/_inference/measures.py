"""The field's measures of held-out predictions, and the gain of one entrant on another in the leading one."""

from abc import ABC, abstractmethod

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from tensorhuber._arrays import Array, typical_size
from tensorhuber._inference.permutations import Adjustment
from tensorhuber._structures.nuisance import curves, strata

# In robust deviations of y: the error at which the leading measure stops counting.
CAP = 4.0


class Measures(ABC):
    """`predictions` has each entrant's. `leading` names the measure that the verdict rests on."""

    leading: str
    predictions: dict[str, Array]

    @abstractmethod
    def of(self, entrant: str, rows: Array) -> dict[str, float]:
        """The measures of some rows."""

    @abstractmethod
    def error(self, entrant: str) -> float:
        """The leading measure, as a distance from the perfect score."""

    @abstractmethod
    def _gains(self, new: str, old: str) -> tuple[Array, Array]:
        """For each sample, its terms of the gain's numerator and denominator."""

    def gain(self, new: str, old: str, units: Array | None) -> tuple[float, float, float]:
        """The estimate with its 95% interval, for which each of the `units` counts once."""
        gains, sizes = (part if units is None else np.bincount(units, part) for part in self._gains(new, old))
        estimate, count = gains.sum() / (sizes.sum() or 1), np.count_nonzero(sizes)
        if count < 2:
            return float(estimate), -self.error(new), self.error(old)
        error = np.linalg.norm(gains - estimate * sizes) / sizes.sum() * np.sqrt(count / (count - 1))
        half = stdtrit(count - 1, 0.975) * error
        return float(estimate), float(estimate - half), float(estimate + half)


class NumberMeasures(Measures):
    """What the `confounds` explain is taken out of y and of every entrant's errors alike."""

    def __init__(
        self, y: Array, predictions: dict[str, Array], confounds: Array, level: float | None
    ) -> None:
        adjust = Adjustment.of(np.hstack([confounds, curves(confounds)]))

        def adjusted(values: Array) -> Array:
            explained = values - adjust.robustly(values) if confounds.size else np.zeros(1)
            # Only a quantile has a level of its own to keep.
            return values - explained + explained.mean() * bool(level)

        self.predictions, self._y, self._level = predictions, adjusted(y), level
        self._errors = {name: adjusted(y - values) for name, values in predictions.items()}
        spreads = y - np.median(y), self._errors["covariates"]
        self._cap = CAP * max(typical_size(values, np.ones(len(y))) for values in spreads)
        is_capped = any(np.abs(self._errors[name]).max() > self._cap for name in ("model", "covariates"))
        self.leading = "pinball loss" if level else "capped RMSE" if is_capped else "RMSE"

    def of(self, entrant: str, rows: Array) -> dict[str, float]:
        errors, y = self._errors[entrant][rows], self._y[rows] - self._y[rows].mean()
        mean_square, variance = np.mean(errors**2), np.mean(y**2) or np.nan
        return {
            self.leading: 0.0,
            "R²": 1 - mean_square / variance,
            "RMSE": np.sqrt(mean_square),
            "MAE": np.mean(np.abs(errors)),
            "median error": np.median(np.abs(errors)),
            "RPD": np.sqrt(variance * len(y) / max(len(y) - 1, 1) / (mean_square or np.nan)),
            "bias": -np.mean(errors),
            "slope": 1 - np.mean(errors * y) / variance,
        } | {self.leading: np.mean(self._losses(entrant)[rows]) ** (1 if self._level else 0.5)}

    def error(self, entrant: str) -> float:
        return float(np.mean(self._losses(entrant)) ** (1 if self._level else 0.5))

    def _losses(self, entrant: str) -> Array:
        errors, level = self._errors[entrant], self._level
        if level:
            return np.maximum(level * errors, (level - 1) * errors)
        return (errors if self.leading == "RMSE" else errors.clip(-self._cap, self._cap)) ** 2

    def _gains(self, new: str, old: str) -> tuple[Array, Array]:
        # A difference of roots is that of their squares, over their sum.
        size = 1 if self._level else self.error(new) + self.error(old)
        return self._losses(old) - self._losses(new), np.full(len(self._y), size)


class ClassMeasures(Measures):
    """`marks` and the predictions are (N, classes). The AUC compares samples only within one of the `folds`.

    Folds differ in their models' intercepts, which would pass for skill or hide it. Samples are also compared
    only at like `confounds`: within the strata of the discrete ones, and adjusted for the others.
    """

    def __init__(self, marks: Array, predictions: dict[str, Array], confounds: Array, folds: Array) -> None:
        self.predictions, self._marks = predictions, marks
        self._strata = np.unique([folds, strata(confounds)], axis=1, return_inverse=True)[1].ravel()
        adjust, self._scores = (
            Adjustment.of(np.hstack([confounds, curves(confounds)]), self._strata),
            predictions,
        )
        if adjust.basis.size:
            logits = {
                name: values if name == "pls" else np.log(values + 1e-9)
                for name, values in predictions.items()
            }
            self._scores = {
                name: adjust(values.T - values.mean(axis=1)).T.round(9) for name, values in logits.items()
            }
        self.leading = "AUC" if self._concordance("model", np.arange(len(marks)))[1].any() else "Brier score"

    def of(self, entrant: str, rows: Array) -> dict[str, float]:
        marks, chosen = self._marks[rows], self.predictions[entrant][rows].argmax(axis=1)
        is_chosen = chosen[:, None] == np.arange(marks.shape[1])
        recall, specificity = (
            (is_true & is_said).sum(axis=0) / np.where(is_true.any(axis=0), is_true.sum(axis=0), np.nan)
            for is_true, is_said in ((marks, is_chosen), (~marks, ~is_chosen))
        )
        excess, sizes = self._concordance(entrant, rows)
        positive = slice(1, 2) if marks.shape[1] == 2 else slice(None)
        return {
            "AUC": 0.5 + excess.sum() / (sizes.sum() or np.nan),
            "accuracy": np.mean(marks[is_chosen]),
            "balanced accuracy": pd.Series(recall).mean(),
            "sensitivity": pd.Series(recall[positive]).mean(),
            "specificity": pd.Series(specificity[positive]).mean(),
            "Brier score": np.mean(self._brier(entrant)[rows]),
        }

    def error(self, entrant: str) -> float:
        score = self.of(entrant, np.arange(len(self._marks)))[self.leading]
        return float(1 - score if self.leading == "AUC" else score)

    def _brier(self, entrant: str) -> Array:
        return ((self._marks - self.predictions[entrant].clip(0, 1)) ** 2).sum(axis=1) / 2

    def _concordance(self, entrant: str, rows: Array) -> tuple[Array, Array]:
        """Each sample's terms of van Elteren's stratified AUC less a half, as a mean over the classes."""
        marks, codes = self._marks[rows].astype(float), self._strata[rows]
        centred = marks - pd.DataFrame(marks).groupby(codes).transform("mean").to_numpy()
        ranks = pd.DataFrame(self._scores[entrant][rows]).groupby(codes).rank().to_numpy()
        ranks = (ranks - 0.5) / np.bincount(codes)[codes, None] - 0.5
        totals = (centred**2).sum(axis=0)
        shares = 1 / np.where(totals > 1e-9, totals, np.inf)
        return ranks * centred @ shares, centred**2 @ shares

    def _gains(self, new: str, old: str) -> tuple[Array, Array]:
        if self.leading != "AUC":
            return self._brier(old) - self._brier(new), np.ones(len(self._marks))
        (better, sizes), (worse, _) = (
            self._concordance(name, np.arange(len(self._marks))) for name in (new, old)
        )
        return better - worse, sizes
