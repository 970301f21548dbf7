"""Cross-validation of a model beside its baselines, and the verdict on whether the images help."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from tensorhuber._arrays import Array, host
from tensorhuber._data.device import find_device
from tensorhuber._data.samples import Samples, as_numbers
from tensorhuber._data.store import Store
from tensorhuber._estimators import checks, settings
from tensorhuber._estimators.spectra import preprocessed
from tensorhuber._inference import baselines
from tensorhuber._inference.measures import ClassMeasures, Measures, NumberMeasures
from tensorhuber._inference.p_value import p_value
from tensorhuber._inference.permutations import Null
from tensorhuber._inference.significance import nuisance_of, order_of, response_rows
from tensorhuber._inference.splits import Split, given_split, outer_splits
from tensorhuber._screening.inspection import inspect
from tensorhuber._screening.learning import learn_screen
from tensorhuber._selection.design import Design
from tensorhuber._selection.fitting import PILOT_ROWS
from tensorhuber._selection.folds import Folds
from tensorhuber._structures.covariates import Covariates
from tensorhuber._structures.nuisance import absorbs
from tensorhuber._threads import own_threads

# Shares of the baseline's error: a gain below the first is no help, and below the second not of note.
TRIVIAL, SMALL = 0.005, 0.05
LEVEL = 0.05


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The result of `evaluate`.

    Attributes
    ----------
    scores : DataFrame
        A row for each measure, and a column each for the "model", the "covariates" alone, "ridge" and "pls".
        A self-tuning model also has its "nonlinear" or "linear" counterpart.
    by_fold, by_group : DataFrame
        The model's measures in each fold, and in each group (None without groups).
    spread : Series
        Their standard deviations over the folds.
    predictions : array of shape (N,), or (N, classes) of probabilities
        Each from the fold that held the sample out. `folds` says which, or -1 for none.
    measure : str
        The one that the verdict rests on.
    gain : (estimate, low, high)
        On the covariates alone, in that measure, with a 95% interval.
    p_value : float
        That of a permutation test of whether the images predict y beyond the covariates and confounds.
    verdict : {"help", "add nothing", "cannot tell"}
    notes : list of str
    """

    split: Split = field(repr=False)
    predictions: Array = field(repr=False)
    folds: Array = field(repr=False)
    gain: tuple[float, float, float]
    p_value: float
    verdict: str
    notes: list[str]
    # What each fold's model made of the samples that it held out, unless it is the paper's estimator.
    diagnosis: pd.DataFrame | None = field(repr=False)
    _measures: Measures = field(repr=False)
    _groups: Array | None = field(repr=False)

    @property
    def measure(self) -> str:
        return self._measures.leading

    @cached_property
    def scores(self) -> pd.DataFrame:
        rows = np.arange(np.count_nonzero(self.folds >= 0))
        return pd.DataFrame({name: self._measures.of(name, rows) for name in self._measures.predictions})

    @cached_property
    def by_fold(self) -> pd.DataFrame:
        return self._by("fold", self.folds)

    @cached_property
    def by_group(self) -> pd.DataFrame | None:
        return None if self._groups is None else self._by("group", self._groups)

    @property
    def spread(self) -> pd.Series:
        return self.by_fold[self.scores.index].std()

    def _by(self, name: str, labels: Array) -> pd.DataFrame:
        labels, measure = labels[self.folds >= 0], self.measure
        table = {
            label: {"n": len(rows)}
            | self._measures.of("model", rows)
            | {f"{measure} without images": self._measures.of("covariates", rows)[measure]}
            for label, rows in pd.Series(labels).groupby(labels).indices.items()
        }
        if all(str(label).isdecimal() for label in table):
            table = dict(sorted(table.items(), key=lambda item: int(item[0])))
        return pd.DataFrame.from_dict(table, "index").rename_axis(name)


def evaluate(
    model: Any,
    data: Any,
    y: Any,
    cv: Any = 5,
    *,
    time: Any = None,
    n_permutations: int = 1000,
    random_state: Any = 0,
) -> Any:
    """Cross-validate a model as the command does, and test whether the images help.

    Every fold repeats all tuning, and all that is learned of the confounds.

    Parameters
    ----------
    model : TensorRegressor, TensorClassifier or KruskalRegressor
        It is copied, and need not be fitted.
    data : Samples, or array of shape (N, I1, ..., ID)
    y : array of shape (N,) or (N, q)
    cv : int, splitter or (train, test) pairs, default=5
        A number gives folds that keep groups and near copies whole, or blocks where rows are in time order.
    time : array of shape (N,), optional
        It makes the folds contiguous blocks.
    n_permutations : int, default=1000
        For the p-value, which 0 skips.

    Returns
    -------
    Evaluation, or for several responses a list of them

    Examples
    --------
    >>> from tensorhuber import TensorRegressor
    >>> X = np.random.default_rng(0).normal(size=(100, 5, 5))
    >>> result = evaluate(TensorRegressor("smooth"), X, X[:, 1:3, 2].sum(axis=1))
    >>> result.verdict, result.p_value < 0.01, bool(result.scores["model"]["R²"] > 0.9)
    ('help', True, True)
    """
    if not hasattr(model, "to_tensorly"):
        raise ValueError(f"evaluate takes one of tensorhuber's estimators, not a {type(model).__name__}.")
    checks.require(
        "n_permutations",
        n_permutations,
        isinstance(n_permutations, Integral) and n_permutations >= 0,
        "a count",
    )
    samples = data if isinstance(data, Samples) else Samples(data)
    y = np.asarray(host(y)) if is_classifier(model) else checks.require_finite(as_numbers(y, "y"), "y")
    samples.check_length("y", len(y))
    y = y.ravel() if y.shape[1:] == (1,) else y
    labels = response_rows(samples, y, "classification").argmax(axis=0) if is_classifier(model) else None
    samples, notes = _with_group_effects_as_confounds(samples)
    order_of(samples, time)
    with samples.opened() as samples:
        if isinstance(cv, Integral):
            checks.require("cv", cv, int(cv) > 1, "at least 2, or a splitter")
            outside = settings.outside_mask(getattr(model, "mask", None), samples)
            split = outer_splits(samples, y, labels, outside, int(cv), random_state, time)[0]
        else:
            split = given_split(cv, samples, y)
        found = cross_validate(model, samples, y, split, n_permutations, random_state)
    for evaluation in found:
        evaluation.notes[:0] = filter(None, [*notes, split.reason])
    return found[0] if y.ndim == 1 else found


def _with_group_effects_as_confounds(samples: Samples) -> tuple[Samples, list[str]]:
    """A covariate that varies in just one group has no coefficient when that group is held out.

    Nor does the group's own code say anything of a new group.
    """
    groups, Z = checks.group_codes(samples), checks.covariates_of(samples)
    if groups is None or not Z.size:
        return samples, []
    is_moved = np.array([len(np.unique(groups[column != 0])) == 1 for column in Z.T])
    is_moved |= [np.array_equal(column, np.asarray(samples.groups)) for column in Z.T]
    if not is_moved.any():
        return samples, []
    names = np.array(samples.covariate_names or [f"column {place}" for place in range(Z.shape[1])])[is_moved]
    moved = samples.described(
        Z[:, ~is_moved], samples.groups, np.hstack([checks.confounds_of(samples), Z[:, is_moved]])
    )
    return moved, [
        f"Treated as confounds, since a group that is held out has no coefficient of its own: "
        f"{', '.join(names)}."
    ]


def cross_validate(
    model: Any,
    samples: Samples,
    y: Array,
    split: Split,
    n_permutations: int,
    random_state: Any,
    done: Callable[[], Any] = bool,
) -> list[Evaluation]:
    """One for each response. `done` is called after each fold."""
    classes, confounds = np.unique(y) if is_classifier(model) else None, checks.confounds_of(samples)
    unseen = [] if classes is None else _unseen_classes(y, split)
    predictions, diagnosis = _held_out(model, samples.grouped(split.units), y, classes, split, done)
    folds = np.full(len(y), -1)
    for fold, test in enumerate(split.tests):
        folds[test] = fold
    is_tested, level = folds >= 0, model.quantile if model.loss == "quantile" else None
    # Groups that the confounds absorb leave independent samples.
    units = None if split.units is None or absorbs(confounds, split.units) else split.units[is_tested]
    evaluations = []
    with own_threads(), preprocessed(model, samples) as (_, seen):
        design = _design(model, seen)
        for index, Y in enumerate(
            y.reshape(len(y), -1).T[:, None] if classes is None else [y == classes[:, None]]
        ):
            column: Any = slice(None) if classes is not None else index
            own = {name: values[:, column] for name, values in predictions.items()}
            own["pls"] = baselines.pls(design, Y.astype(float), split).T[:, 0 if classes is None else column]
            tested = {name: own[name][is_tested] for name in sorted(own, key=lambda name: "linear" in name)}
            measures = (
                NumberMeasures(Y[0, is_tested], tested, confounds[is_tested], level)
                if classes is None
                else ClassMeasures(Y.T[is_tested], tested, confounds[is_tested], folds[is_tested])
            )
            p = _p_value(model, design, Y, split, n_permutations, random_state) if n_permutations else np.nan
            gain, error = measures.gain("model", "covariates", units), measures.error("covariates")
            # The test looks at the centre of y, which says nothing of a far quantile.
            is_tested_too = not level and 1 / (1 + n_permutations) <= LEVEL
            helps = gain[1] > TRIVIAL * error and (p <= LEVEL or not is_tested_too)
            verdict = "help" if helps else "add nothing" if gain[2] <= SMALL * error else "cannot tell"
            notes = unseen + _advice(measures, units)
            evaluations.append(
                Evaluation(
                    split, own["model"], folds, gain, p, verdict, notes, diagnosis, measures, samples.groups
                )
            )
    return evaluations


def _unseen_classes(y: Array, split: Split) -> list[str]:
    """A note on the classes that some fold tests but cannot learn."""
    unseen = sorted({str(label) for train, test in split.pairs for label in np.setdiff1d(y[test], y[train])})
    if any(len(np.unique(y[train])) < 2 for train, _ in split.pairs):
        raise ValueError(
            f"Of the {split.name}, one leaves fewer than two classes to train on. "
            "Each class needs several samples, in groups or fields that lie apart."
        )
    return [f"Some fold had no training sample of {', '.join(unseen)}, which lowers the scores."] * bool(
        unseen
    )


def _held_out(
    model: Any, samples: Samples, y: Array, classes: Array | None, split: Split, done: Callable[[], Any]
) -> tuple[dict[str, Array], pd.DataFrame | None]:
    """Each entrant's predictions as (N, responses or classes), and the model's diagnosis."""
    shape = len(y), y[:1].size if classes is None else len(classes)
    entrants = {
        "model": (model, samples),
        "covariates": baselines.covariates_alone(model, samples),
        "ridge": baselines.ridge(model, samples),
    }
    predictions: dict[str, Array] = {}
    tables = []
    for train, test in split.pairs:
        for name, (estimator, data) in entrants.items():
            # One group cannot be split again.
            data = data if split.units is None or np.ptp(split.units[train]) else data.grouped(None)
            # The table of samples says what was repaired, so no fold need warn of it.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                if name == "model" and hasattr(model, "nonlinear"):
                    curved, linear = model._fit_with_linear_twin(data[train], y[train])
                    fits = (
                        {name: curved, "linear": linear}
                        if model.nonlinear
                        else {name: linear, "nonlinear": curved}
                    )
                    tables.append(_diagnosis(fits[name], data, y, test))
                else:
                    fits = {name: clone(estimator).fit(data[train], y[train])}
                for label, fitted in fits.items():
                    values = predictions.setdefault(label, np.full(shape, np.nan))
                    if classes is None:
                        values[test] = fitted.predict(data[test]).reshape(len(test), -1)
                    else:
                        values[test] = fitted.predict_proba(data[test]) @ (
                            fitted.classes_[:, None] == classes
                        )
        done()
    return predictions, pd.concat(tables).sort_index() if tables else None


def _diagnosis(model: Any, samples: Samples, y: Array, rows: Array) -> pd.DataFrame:
    """A class that the fold never saw cannot fit."""
    known = np.isin(y[rows], model.classes_) if is_classifier(model) else np.ones(len(rows), bool)
    table = model.diagnose(
        samples[rows], y[rows] if known.all() else np.where(known, y[rows], model.classes_[0])
    )
    table.loc[~known, ["weight", "verdict"]] = 0.0, "outlier"
    return table.set_axis(rows)


def _design(model: Any, samples: Samples) -> Design:
    """All samples, screened as the model would. That takes nothing from y."""
    weights, device = np.ones(len(samples)), find_device(model.device, samples)
    ordered = settings.ordered_modes(getattr(model, "unordered", None), samples)
    outside = settings.outside_mask(getattr(model, "mask", None), samples)
    screen = learn_screen(samples, outside, ordered, getattr(model, "screen", False))
    preparation = inspect(screen, samples, device, patches=True).preparation
    dtype = np.float64 if len(samples) * outside.size < 2**25 else np.float32
    store = Store(samples, weights, dtype, True, device, preparation)
    basis = Covariates.of(checks.covariates_of(samples), weights, True).basis
    return Design(store, basis, Folds.of([], len(samples), None), ordered, PILOT_ROWS[0], True)


def _p_value(model: Any, design: Design, Y: Array, split: Split, count: int, random_state: Any) -> float:
    rows = design.pilot_rows
    order = None if split.moments is None else np.argsort(split.moments[rows], kind="stable")
    units = None if split.units is None else split.units[rows]
    null = Null.of(Y[:, rows], nuisance_of(design.store.samples)[rows], units, order, True)
    return p_value(
        design.pilot, null, getattr(model, "nonlinear", False), count, checks.generator(random_state)
    )


def _advice(measures: Measures, units: Array | None) -> list[str]:
    if "nonlinear" not in measures.predictions:
        return []
    (estimate, low, _), error = measures.gain("nonlinear", "model", units), measures.error("model")
    if low <= 0 or estimate < SMALL * error:
        return []
    return [
        f"--nonlinear (nonlinear=True) would do clearly better: it has {estimate / error:.0%} less error."
    ]
