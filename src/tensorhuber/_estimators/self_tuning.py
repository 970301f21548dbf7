"""What `TensorRegressor` and `TensorClassifier` share."""

import warnings
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from tensorhuber._arrays import Array, host
from tensorhuber._data.device import find_device
from tensorhuber._data.passes import projections
from tensorhuber._data.samples import Samples
from tensorhuber._estimators import checks, settings
from tensorhuber._estimators.low_rank import LowRankMixin, presentable
from tensorhuber._estimators.progress import showing_progress
from tensorhuber._estimators.spectra import preprocessed
from tensorhuber._estimators.verdicts import Reading, diagnosis
from tensorhuber._screening.inspection import Inspection, covariate_ratio, inspect, usual_covariates
from tensorhuber._screening.tiles import inspect_tile
from tensorhuber._selection import fitting
from tensorhuber._selection.folds import deal
from tensorhuber._selection.search import CAPPED
from tensorhuber._selection.tasks import Task
from tensorhuber._solvers.batch import Projection
from tensorhuber._structures.covariates import Covariates
from tensorhuber._structures.curve import Coordinates
from tensorhuber._threads import own_threads

COLUMNS = ["structure", "setting", "rank", "score", "evidence", "weight", "note"]


class SelfTuning(LowRankMixin, BaseEstimator):
    """A subclass turns y into rows of numbers, and linear predictors into its own predictions."""

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        structure: str,
        nonlinear: bool,
        preprocess: Any,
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
        self.nonlinear = nonlinear
        self.preprocess = preprocess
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
            `prediction`, `residual`, `weight` (0 to 1), the image's `score_distance` and
            `orthogonal_distance` from the training images, its `outlyingness` (in robust deviations; above 5
            is out of domain), `missing` and `replaced` (shares of the cells), and `verdict`: "ok", "filled",
            "repaired", "out of domain" or "empty" (no observed cell). With y, an image that is out of domain
            is "unusual" if y fits and "rejected" if not, as is a wild covariate, and any other y that does
            not fit is an "outlier".
        """
        samples, _ = checks.new_data(self, X)
        reading = self._read(samples, variances=y is not None, patches=return_cells)
        if y is not None:
            samples.check_length("y", len(y))
        Y = None if y is None else self._encode(y)
        table, _ = self._table(reading, Y)
        if not return_cells:
            return table
        cells = np.zeros(samples.shape, bool)
        for row, patch in reading.found.patches.items():
            cells[row].flat[patch.cells] = True
        return table, cells

    def stability(self, X: Any, y: Any, n_resamples: int = 20) -> Array:
        """Map how steadily each cell's weight stands out, by refitting on random halves of the data.

        A cell scores the share of refits in which its weight is at least a fifth of the map's large
        ones and has one sign, less the share with the other sign. Halves overlap, and so share their
        noise: a refit counts only if it predicts the other half. Halves keep groups whole. This
        describes the fit. For a test, see `significance_map`.

        Returns
        -------
        array like `coef_`, from 0 to 1
        """
        checks.require_count("n_resamples", n_resamples)
        samples, _ = checks.new_data(self, X)
        y, rng, votes = np.asarray(host(y)), checks.generator(self.random_state), 0
        samples.check_length("y", len(y))
        halves: list[Array] = []
        while len(halves) < n_resamples:
            halves += deal(len(y), 2, checks.group_codes(samples), self._strata(y), rng)
        with samples.opened() as samples:
            for rows in halves[:n_resamples]:
                model = clone(self).set_params(
                    cv=self.cv if hasattr(self.cv, "split") and not hasattr(self.cv, "test_fold") else None
                )
                coefs = model.fit(samples[rows], y[rows]).coef_.reshape(-1, self.ignored_.size)
                large = np.sqrt((coefs**4).sum(axis=1) / np.maximum((coefs**2).sum(axis=1), 1e-300))
                other = np.delete(np.arange(len(y)), rows)
                counts = model._predicts(samples[other], self._encode(y[other]))
                votes += np.sign(coefs) * (np.abs(coefs) > 0.2 * large[:, None]) * counts[:, None]
        return np.abs(votes).reshape(self.coef_.shape) / n_resamples

    def _predicts(self, samples: Samples, Y: Array) -> Array:
        """For each map, whether its scores follow the ranks of y beyond the covariates, at the 2.5% level."""
        weights = np.ones(len(samples))
        nuisance = np.hstack([checks.covariates_of(samples), checks.confounds_of(samples)])
        covariates = Projection(Covariates.of(nuisance, weights, True).basis, weights)
        pairs = zip(self._read(samples).found.scores.T, rankdata(Y, axis=1), strict=True)
        return np.array([covariates.evidence(*pair) > 1.96 for pair in pairs])

    def _fit_with_linear_twin(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Copies of this model with ``nonlinear`` True and False, from one fit."""
        whole = clone(self).set_params(nonlinear=True)
        twin = whole._twin = clone(self)
        return whole.fit(X, y), twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags

    def _encode(self, y: Any) -> Array:
        """y as (outputs, N)."""
        raise NotImplementedError

    def _expected(self, eta: Array) -> Array:
        """The mean of each row of the encoded y."""
        raise NotImplementedError

    def _strata(self, y: Array) -> Array | None:
        return None

    def _stand_in(self, eta: Array, y: Array) -> tuple[Any, Array]:
        """For a scorer: an estimator that predicts from these linear predictors, and its y."""
        raise NotImplementedError

    def _columns(self, eta: Array, Y: Array | None) -> dict[str, Array]:
        """The table's predictions and residuals."""
        raise NotImplementedError

    def _learn_errors(self, eta: Array, Y: Array, weights: Array, groups: Array | None) -> None:
        """Keep what intervals and verdicts need of the held-out predictions of sound samples."""
        raise NotImplementedError

    def _excess(self, reading: Reading, Y: Array) -> Array:
        """(N, responses): each residual over the size at which it is an outlier."""
        raise NotImplementedError

    def _fit(
        self, X: Any, data: checks.Training, responses: list[Array], task: Task, is_stacked: bool
    ) -> None:
        """A `_twin`, if one was attached, is finished from the same fit without its curves."""
        checks.require_choice("nonlinear", self.nonlinear, (False, True))
        shape, labels, twin = data.samples.shape[1:], self._strata(data.y), self.__dict__.pop("_twin", None)
        plan, ordered = settings.plan_of(self, shape), settings.ordered_modes(self.unordered, data.samples)
        outside, device = (
            settings.outside_mask(self.mask, data.samples),
            find_device(self.device, data.samples),
        )
        scorer = settings.scorer_of(
            self, lambda index, eta: self._stand_in(eta, responses[index]), data.samples
        )
        with (
            own_threads(),
            showing_progress(self.verbose),
            preprocessed(self, data.samples) as (step, samples),
        ):
            grouped = settings.with_copies_grouped(self.cv, replace(data, samples=samples), labels, outside)
            request = fitting.Request(
                samples,
                data.Z,
                data.confounds,
                responses,
                data.weights / data.weights.mean(),
                settings.folds_of(self.cv, grouped, labels, self.random_state, plan, task.n_folds),
                task,
                plan,
                ordered,
                outside,
                bool(self.screen),
                bool(self.fit_intercept),
                device,
                bool(self.nonlinear),
                scorer,
            )
            screened, fitted, notes = fitting.fit(request)
        checks.remember_inputs(self, X, data)
        self._preprocessing = step
        self._finish(request, screened, fitted, notes, data, is_stacked)
        if twin is not None:
            vars(twin).update(vars(self), nonlinear=False)
            linear = [replace(response, curved=None) for response in fitted]
            twin._finish(request, screened, linear, notes, data, is_stacked)

    def _finish(
        self,
        request: fitting.Request,
        screened: fitting.Screened,
        fitted: list[fitting.Fitted],
        notes: list[dict[str, Any]],
        data: checks.Training,
        is_stacked: bool,
    ) -> None:
        shape, responses = request.samples.shape[1:], request.responses
        self._keep(fitted, request, is_stacked, notes)
        slopes = [part.curved.slopes if part.curved else np.abs(part.linear.coef) for part in fitted]
        self.importance_ = screened.found.screen.by_deviation(np.vstack(slopes)).reshape(self.coef_.shape)
        self._curves = [part.curved.curve if part.curved else None for part in fitted]
        self.ignored_, self._usual_covariates = (
            screened.found.screen.ignored.reshape(shape),
            usual_covariates(data.Z),
        )
        eta, Y = np.vstack([part.held_out for part in fitted]).T, np.vstack(responses)
        reading = Reading(
            eta, screened.found, covariate_ratio(data.Z, self._usual_covariates) ** request.detects
        )
        # Damage widens an interval from that of a sound sample.
        is_sound = request.folds.is_tested & ~reading.stands_out
        rows = is_sound if 2 * is_sound.sum() > request.folds.is_tested.sum() else request.folds.is_tested
        self._learn_errors(eta[rows], Y[:, rows], request.weights[rows], request.folds.take(rows).groups)
        if not screened.caps_images:
            reading = replace(
                reading, found=reading.found.in_domain(self._excess(reading, Y).max(axis=1) <= 1)
            )
        self._screen = reading.found.screen.with_signals(
            *(maps.reshape(-1, request.outside.size) for maps in (self.pattern_, self.coef_))
        )
        self._review(reading, Y, data.kept, is_stacked and len(responses) == len(Y))

    def _keep(
        self,
        wholes: list[fitting.Fitted],
        request: fitting.Request,
        is_stacked: bool,
        rows: list[dict[str, Any]],
    ) -> None:
        shape, fitted = request.samples.shape[1:], [whole.linear for whole in wholes]

        def listed(values: Any) -> Any:
            return values if is_stacked else values[0]

        def joined(parts: list[Array], *shape: int) -> Any:
            values = np.concatenate(parts)
            return listed(values.reshape(len(values), *shape))

        self.coef_ = joined([response.coef for response in fitted], *shape)
        self.pattern_ = joined([whole.pattern for whole in wholes], *shape)
        self.intercept_ = joined([response.intercept for response in fitted])
        self.covariate_coef_ = joined([response.covariate_coef for response in fitted], request.Z.shape[1])
        self.n_iter_ = max(response.result.model.n_iter for response in fitted)
        outputs = [(response, row) for response in fitted for row in range(len(response.coef))]
        self.blend_ = listed([whole.shares for whole in wholes for _ in whole.pattern])
        self.strength_ = listed([response.result.strength for response, _ in outputs])
        forms = [
            presentable(
                response.forms and response.forms[row], response.coef[row].reshape(shape), request.plan
            )
            for response, row in outputs
        ]
        self.rank_ = listed([form and form.rank for form in forms])
        self.factors_ = listed([form and [factor.T.copy() for factor in form.factors] for form in forms])
        self.core_ = listed([getattr(form, "core", None) for form in forms])
        table: list[dict[str, Any]] = [
            row
            | {
                "response": index,
                "score": row.get("score", np.nan) - np.log(1 if request.scorer else response.unit),
            }
            for index, response in enumerate(fitted)
            for row in rows + wholes[index].table
        ]
        self.selection_ = pd.DataFrame(
            table, columns=["response"] * is_stacked + COLUMNS, dtype=object
        ).astype(
            {"score": float, "evidence": float, "weight": float} | ({"response": int} if is_stacked else {})
        )
        capped = {row["structure"] for row in table if row["weight"] and row.get("note") == CAPPED}
        # In "auto" the other candidates cover the ranks beyond the cap, so the table's note is enough.
        if capped := capped - ({"cp"} if request.plan.structure == "auto" else set()):
            warnings.warn(
                f"The {' and '.join(sorted(capped))} fit stopped at its cap on iterations or on the rank, "
                "so it may be short of its best. A given rank or a stronger penalty can help.",
                ConvergenceWarning,
                stacklevel=5,
            )

    def _review(self, reading: Reading, Y: Array, kept: Array, has_columns: bool) -> None:
        """Set what the fit says of each training sample. Rows of weight zero were never seen."""
        table, misfit = self._table(reading, Y)
        self.diagnosis_ = table.set_axis(np.flatnonzero(kept)).reindex(range(len(kept)))
        self.diagnosis_ = self.diagnosis_.fillna({"verdict": "left out", "weight": 0})
        misfit = misfit if has_columns else misfit[:, 0]
        self.outliers_, self.damaged_ = np.zeros((len(kept), *misfit.shape[1:]), bool), np.zeros(len(kept))
        self.outliers_[kept] = misfit
        self.damaged_[kept] = np.where(
            table["verdict"] == "rejected", 1, table["missing"] + table["replaced"]
        )

    def _read(self, X: Any, variances: bool = False, patches: bool = False) -> Reading:
        samples, Z = checks.new_data(self, X)
        with own_threads(), samples.opened(many=False) as samples:
            samples, patches = samples.transformed(self._preprocessing), patches or any(self._curves)
            found = inspect(self._screen, samples, samples.tensor_device, self._coefs, variances, patches)
            return self._reading(found, samples, Z)

    def _read_tile(self, tile: Array, windows: Samples, is_wanted: Array) -> Reading:
        """For all `windows` of a tile of a scene, of which only some are wanted."""
        variances = not hasattr(self, "classes_")
        if self._preprocessing:
            return self._read(windows, variances)
        asked = {"variances": variances, "patches": any(self._curves)}
        found = inspect_tile(self._screen, tile, windows, self._coefs, is_wanted, **asked)
        return self._reading(found, windows, np.empty((len(windows), 0)))

    @property
    def _coefs(self) -> Array:
        return self.coef_.reshape(-1, self.ignored_.size)

    def _reading(self, found: Inspection, samples: Samples, Z: Array) -> Reading:
        eta, leading = found.scores + self.intercept_, found.scores.copy("K")
        if Z.size:
            eta += np.vecdot(np.ascontiguousarray(Z)[:, None], self.covariate_coef_.reshape(-1, Z.shape[1]))
        eta[found.missing == 1] = np.nan
        for curve, columns in zip(self._curves, np.split(np.arange(eta.shape[1]), len(self._curves))):
            if curve:
                own = projections(samples, found.preparation, curve.maps, samples.tensor_device)
                at = Coordinates(found.scores[:, columns], own, Z)
                eta[:, columns] = curve.predict(eta[:, columns], at, found.scale_ratio)
                leading[:, columns] = (np.hstack([at.scores, own]) @ curve.leading)[:, None]
        return Reading(
            eta, found, covariate_ratio(Z, self._usual_covariates) ** self._screen.detects, leading
        )

    def _table(self, reading: Reading, Y: Array | None) -> tuple[pd.DataFrame, Array]:
        """The table of `diagnose`, and (N, responses): where y does not fit."""
        excess = np.zeros((len(reading.eta), 1)) if Y is None else self._excess(reading, Y)
        table = diagnosis(reading, self._columns(reading.eta, Y), None if Y is None else excess.max(axis=1))
        return table, excess > 1
