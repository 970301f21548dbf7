"""What `TensorRegressor` and `TensorClassifier` share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags

from tensorhuber._arrays import Array
from tensorhuber._data.device import find_device
from tensorhuber._estimators import checks, settings
from tensorhuber._estimators.low_rank import LowRankMixin
from tensorhuber._estimators.progress import showing_progress
from tensorhuber._screening.survey import Survey, survey, usual_covariates
from tensorhuber._selection import fitting
from tensorhuber._selection.folds import Folds, deal
from tensorhuber._selection.review import Suspicion, verdicts
from tensorhuber._selection.tasks import Task
from tensorhuber._selection.tuning import Request
from tensorhuber._structures.cp import CP
from tensorhuber._threads import own_threads

COLUMNS = ["structure", "setting", "rank", "score", "evidence", "weight", "note"]


@dataclass(frozen=True)
class Reading:
    """New samples as the model sees them. `eta` is (N, responses)."""

    eta: Array
    found: Survey
    suspicion: Suspicion


class SelfTuning(LowRankMixin, BaseEstimator):
    """A subclass turns y into rows of numbers, and linear predictors into its own predictions."""

    def __init__(
        self,
        structure: str,
        rank: Any,
        loss: str,
        penalty: str | None,
        strength: float | None,
        positive: bool,
        unordered: Any,
        mask: Any,
        screen: bool,
        cv: Any,
        scoring: Any,
        fit_intercept: bool,
        device: Any,
        random_state: Any,
        verbose: bool,
    ) -> None:
        self.structure = structure
        self.rank = rank
        self.loss = loss
        self.penalty = penalty
        self.strength = strength
        self.positive = positive
        self.unordered = unordered
        self.mask = mask
        self.screen = screen
        self.cv = cv
        self.scoring = scoring
        self.fit_intercept = fit_intercept
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def diagnose(self, X: Any, y: Any = None, *, return_cells: bool = False) -> Any:
        """Say what the model makes of each sample. `diagnosis_` is this table for held-out training samples.

        Parameters
        ----------
        X : Samples, or array of shape (N, I1, ..., ID)
        y : array of shape (N,), optional
        return_cells : bool, default=False
            Also return an array like X that is True in the cells that were missing or replaced.

        Returns
        -------
        DataFrame with a row for each sample
            `prediction`, `residual`, `weight` (0 to 1), `outlyingness` (of the image, in robust
            deviations; above 5 is unusual), `missing` and `replaced` (shares of the cells), and
            `verdict`: "ok", "filled", "repaired", "unusual" (the image or a covariate),
            "outlier" (y does not fit) or "rejected" (unusual, and y does not fit).
        """
        samples, _ = checks.new_data(self, X)
        reading = self._read(samples, doubts=True, patches=return_cells)
        if y is not None:
            samples.check_length("y", len(y))
        Y = None if y is None else self._encode(y)
        table, _ = self._table(reading, Y, reading.found.doubts, None)
        if not return_cells:
            return table
        cells = np.zeros(samples.shape, bool)
        for row, patch in reading.found.patches.items():
            cells[row].flat[patch.cells] = True
        return table, cells

    def stability(self, X: Any, y: Any, n_resamples: int = 20) -> Array:
        """Map how steadily each cell's weight stands out, by refitting on random halves of the data.

        A cell scores the share of refits in which its weight is at least a fifth of the map's large
        ones and has one sign, less the share with the other sign. Halves keep groups whole. This
        describes the fit, and is no test of significance.

        Returns
        -------
        array like `coef_`, from 0 to 1
        """
        checks.require_count("n_resamples", n_resamples)
        samples, _ = checks.new_data(self, X)
        y, rng, votes = np.asarray(y), checks.generator(self.random_state), 0
        samples.check_length("y", len(y))
        halves: list[Array] = []
        while len(halves) < n_resamples:
            halves += deal(len(y), 2, checks.group_codes(samples), self._strata(y), rng)
        with samples.opened() as samples:
            for rows in halves[:n_resamples]:
                model = clone(self).set_params(
                    cv=self.cv if hasattr(self.cv, "split") and not hasattr(self.cv, "test_fold") else None
                )
                coefs = model.fit(samples[rows], y[rows]).coef_.reshape(len(self._critics), -1)
                large = np.sqrt((coefs**4).sum(axis=1) / np.maximum((coefs**2).sum(axis=1), 1e-300))
                votes += np.sign(coefs) * (np.abs(coefs) > 0.2 * large[:, None])
        return np.abs(votes).reshape(self.coef_.shape) / n_resamples

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags

    def _encode(self, y: Any) -> Array:
        """y as (responses, N)."""
        raise NotImplementedError

    def _strata(self, y: Array) -> Array | None:
        return None

    def _stand_in(self, eta: Array, y: Array, is_alone: bool) -> tuple[Any, Array]:
        """For a scorer: an estimator that predicts from these linear predictors, and its y."""
        raise NotImplementedError

    def _columns(self, eta: Array, Y: Array | None) -> dict[str, Array]:
        """The table's predictions and residuals."""
        raise NotImplementedError

    def _fit(
        self, X: Any, data: checks.Training, Y: Array, task: Task, is_stacked: bool
    ) -> tuple[fitting.Fitted, Folds]:
        shape = data.samples.shape[1:]
        plan, ordered = settings.plan_of(self, shape), settings.ordered_modes(self.unordered, data.samples)
        outside, device = (
            settings.outside_mask(self.mask, shape),
            find_device(self.device, data.samples.tensor_device),
        )
        labels = self._strata(data.y)
        folds = settings.folds_of(self.cv, data, labels, self.random_state, plan, task.n_folds)
        scorer = settings.scorer_of(
            self, lambda index, eta: self._stand_in(eta, Y[index], len(Y) == 1), data.samples
        )
        with own_threads(), showing_progress(self.verbose), data.samples.opened() as samples:
            request = Request(
                samples,
                data.Z,
                Y,
                data.weights / data.weights.mean(),
                folds,
                task,
                plan,
                ordered,
                outside,
                bool(self.screen),
                bool(self.fit_intercept),
                device,
                scorer,
                multinomial=labels is not None and is_stacked and bool(plan.strength),
            )
            fitted = fitting.fit(request)
        checks.remember_inputs(self, X, data)
        self._keep(fitted, request, is_stacked)
        return fitted, folds

    def _keep(self, fitted: fitting.Fitted, request: Request, is_stacked: bool) -> None:
        responses, shape = fitted.responses, request.samples.shape[1:]

        def gather(values: list[Any], as_array: bool = True) -> Any:
            return (np.array(values) if as_array else values) if is_stacked else values[0]

        self._screen, self._critics = fitted.screen, [response.critic for response in responses]
        self._usual_covariates = usual_covariates(request.Z)
        self.coef_ = gather([response.coef.reshape(shape) for response in responses])
        self.pattern_ = gather([response.pattern.reshape(shape) for response in responses])
        self.intercept_ = gather([response.intercept for response in responses])
        self.covariate_coef_ = gather([response.covariate_coef for response in responses])
        self.scale_ = gather([critic.loss.scale for critic in self._critics])
        self.ignored_ = fitted.screen.ignored.reshape(shape)
        self.n_iter_ = max(response.outcome.n_iter for response in responses)
        self.blend_ = gather([response.outcome.shares for response in responses], False)
        self.strength_ = gather([response.outcome.strength for response in responses], False)
        forms = [_presentable(response.form, request.plan) for response in responses]
        self.rank_ = gather([form and form.rank for form in forms], False)
        self.factors_ = gather(
            [form and [factor.T.copy() for factor in form.factors] for form in forms], False
        )
        self.core_ = gather([getattr(form, "core", None) for form in forms], False)
        tables = [
            pd.DataFrame(response.outcome.table, columns=COLUMNS, dtype=object).astype(
                {"score": float, "evidence": float, "weight": float}
            )
            for response in responses
        ]
        for index, (table, response) in enumerate(zip(tables, responses)):
            table["score"] *= 1 if request.scorer else response.unit ** (2 if self.loss == "squared" else 1)
            if is_stacked:
                table.insert(0, "response", index)
        self.selection_ = pd.concat(tables, ignore_index=True)

    def _review(self, fitted: fitting.Fitted, Y: Array, kept: Array) -> None:
        """Set what the fit says of each training sample. Rows of weight zero were never seen."""
        eta = np.column_stack([response.held_out for response in fitted.responses])
        table, misfit = self._table(
            Reading(eta, fitted.found, fitted.suspicion), Y, fitted.doubts, fitted.trust
        )
        self.diagnosis_ = table.set_axis(np.flatnonzero(kept)).reindex(range(len(kept)))
        self.diagnosis_ = self.diagnosis_.fillna({"verdict": "left out", "weight": 0})
        self.outliers_, self.damaged_ = np.zeros((len(kept), *misfit.shape[1:]), bool), np.zeros(len(kept))
        self.outliers_[kept] = misfit
        self.damaged_[kept] = np.where(table["verdict"] == "rejected", 1, fitted.suspicion.filled)

    def _read(self, X: Any, doubts: bool = False, patches: bool = False) -> Reading:
        samples, Z = checks.new_data(self, X)
        count = len(self._critics)
        with own_threads():
            found = survey(
                self._screen, samples, samples.tensor_device, self.coef_.reshape(count, -1), doubts, patches
            )
        linear = np.vecdot(np.ascontiguousarray(Z)[:, None], self.covariate_coef_.reshape(count, Z.shape[1]))
        suspicion = Suspicion.of(found, Z, self._usual_covariates, self._screen.detects)
        return Reading(found.scores + linear + self.intercept_, found, suspicion)

    def _table(
        self, reading: Reading, Y: Array | None, doubts: Array, trust: Array | None
    ) -> tuple[pd.DataFrame, Array]:
        found, suspicion, n = reading.found, reading.suspicion, len(reading.eta)
        misfit, weight, vouched = np.zeros(reading.eta.shape, bool), np.ones(n), np.full(n, Y is not None)
        for index, (critic, y, eta) in enumerate(zip(self._critics, () if Y is None else Y, reading.eta.T)):
            misfit[:, index] = critic.misfit(y, eta, suspicion.suspect, doubts[:, index])
            borne_out = suspicion.suspect & ~misfit[:, index]
            weight = np.minimum(weight, np.where(borne_out, 1, critic.weight(y, eta)))
            vouched &= critic.vouches(y, eta, suspicion.loudness)
        verdict = verdicts(found, suspicion.suspect, misfit.any(axis=1))
        weight *= (suspicion.trust(vouched) if trust is None else trust) * (verdict != "rejected")
        columns = {
            "weight": weight,
            "outlyingness": found.outlyingness,
            "missing": found.missing,
            "replaced": found.corrupt,
        }
        table = pd.DataFrame({**self._columns(reading.eta, Y), **columns, "verdict": verdict})
        return table, misfit if self.coef_.ndim > self.ignored_.ndim and not hasattr(
            self, "classes_"
        ) else misfit.any(axis=1)


def _presentable(form: Any, plan: Any) -> Any:
    """Rotating factors would undo a penalty's zeros and signs."""
    if isinstance(form, CP):
        form = form.joined(CP.zeros(form.shape, (plan.rank or form.rank) - form.rank))
        return (
            form.take(np.argsort(-form.norms(), kind="stable")).balanced()
            if plan.penalty
            else form.canonical()
        )
    return form if form is None or plan.penalty else form.canonical()
