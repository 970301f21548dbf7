"""The outer folds of a study: by group, by time, or shuffled."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import rankdata
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import cross_val_predict

from tensorhuber._arrays import Array
from tensorhuber._data.passes import some_cells
from tensorhuber._data.samples import Samples
from tensorhuber._estimators.checks import confounds_of, generator, group_codes
from tensorhuber._estimators.settings import splits_of
from tensorhuber._screening.copies import copies_note, near_copies
from tensorhuber._selection.folds import complements, deal
from tensorhuber._structures.covariates import Covariates

N_BLOCKS = 20
ALIKE = 0.15
# Shuffled folds flatter if blocks have this many times their error.
FLATTERY = 1.1


@dataclass(frozen=True)
class Split:
    """`tests` are each fold's rows, and `trains` the others unless given.

    `units` are the independent groups of rows, or None for each row. Blocks have each row's `moments`.
    If it `steers`, the final model's own tuning should keep the units whole too.
    """

    name: str
    tests: list[Array]
    units: Array | None
    reason: str = ""
    moments: Array | None = None
    trains: list[Array] | None = None
    steers: bool = True

    @property
    def pairs(self) -> list[tuple[Array, Array]]:
        if self.trains is None:
            return complements(self.tests, sum(map(len, self.tests)))
        return list(zip(self.trains, self.tests))


def outer_splits(
    samples: Samples,
    y: Array,
    labels: Array | None,
    outside: Array,
    n_folds: int,
    seed: Any,
    time: Any = None,
    lines: Array | None = None,
) -> list[Split]:
    """The split to lead with, and shuffled folds as well where those would flatter the model.

    `labels` are class codes, and `lines` the samples' rows in their table.
    """
    n, groups = len(samples), group_codes(samples)
    if time is not None:
        return [_blocked(np.unique(time, return_inverse=True)[1], groups, None, n_folds, "time")]
    if groups is not None and not groups.any():
        raise ValueError("All samples are in one group, so none can be held out. Give finer groups, or none.")
    tests = deal(n, n_folds, groups, labels, generator(seed))
    if groups is not None:
        return [Split(f"{len(tests)} folds of whole groups", tests, groups, trains=_clear_of(tests, samples))]
    if (copies := near_copies(samples, outside, labels)) is not None:
        tests = deal(n, n_folds, copies, labels, generator(seed))
        name = f"{len(tests)} folds that keep near copies together"
        return [Split(name, tests, copies, copies_note(copies))]
    shuffled = Split(f"{len(tests)} shuffled folds", tests, None)
    sketch, nuisance = np.nan_to_num(some_cells(samples, outside)), confounds_of(samples)
    for order in [np.arange(n)] if lines is None else [np.argsort(lines), np.arange(n)]:
        likeness = _likeness(
            sketch[order], y[order], None if labels is None else labels[order], nuisance[order]
        )
        if likeness > ALIKE:
            reason = (
                f"Neighbouring rows are unusually alike (correlation {likeness:.2f}), as in a time series. "
                "Shuffled folds then test on near copies of the training samples and flatter the model, "
                "so the blocked score comes first."
            )
            blocked = _blocked(np.argsort(order), None, labels, n_folds, "rows", reason)
            errors = [
                _ridge_error(sketch, y if labels is None else np.eye(labels.max() + 1)[labels], split)
                for split in (blocked, shuffled)
            ]
            return [replace(blocked, steers=errors[0] > FLATTERY * errors[1]), shuffled]
    return [shuffled]


def _clear_of(tests: list[Array], samples: Samples) -> list[Array] | None:
    """For windows of a scene, each fold's training rows: those that share no pixel with a test row."""
    if (places := samples.footprints) is None:
        return None
    return [np.flatnonzero(KDTree(places[test]).query(places, p=np.inf)[0] > 1 - 1e-6) for test in tests]


def given_split(cv: Any, samples: Samples, y: Array) -> Split:
    """From a splitter of scikit-learn's, or from (train, test) pairs."""
    n = len(samples)
    pairs = splits_of(cv, samples, y, np.ones(n, bool))
    trains, tests = ([np.arange(n)[pair[side]] for pair in pairs] for side in (0, 1))
    if len(np.unique(tested := np.concatenate(tests))) < len(tested):
        raise ValueError("cv tests some samples more than once. Give folds whose test rows do not overlap.")
    return Split(f"{len(tests)} given folds", tests, group_codes(samples), trains=trains)


def _blocked(
    moments: Array, groups: Array | None, labels: Array | None, n_folds: int, what: str, reason: str = ""
) -> Split:
    """Samples of one moment or one group stay together. With `labels`, each class is cut on its own."""
    if groups is not None:
        moments = np.argsort(np.argsort(np.bincount(groups, moments) / np.bincount(groups)))[groups]
    shares = np.empty(len(moments))
    for label in [None] if labels is None else np.unique(labels):
        rows = slice(None) if labels is None else labels == label
        shares[rows] = np.sort(moments[rows]).searchsorted(moments[rows]) / len(moments[rows])
    folds = (shares * n_folds).astype(int)
    tests = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    if len(tests) < 2:
        raise ValueError(
            "Nearly all samples have one time, so no block can be held out. "
            "Use a finer --time column, or none."
        )
    units = np.unique((shares * n_folds * -(-N_BLOCKS // n_folds)).astype(int), return_inverse=True)[1]
    return Split(f"{len(tests)} contiguous blocks of {what}", tests, units, reason, moments)


def _ridge_error(sketch: Array, y: Array, split: Split) -> float:
    cells = (sketch - sketch.mean(axis=0)) / (sketch.std() or 1)
    ridge = RidgeCV(np.logspace(-6, 4, 11))
    return float(np.abs(cross_val_predict(ridge, cells, y, cv=split.pairs) - y).mean())


def _likeness(sketch: Array, y: Array, labels: Array | None, confounds: Array) -> float:
    """Neighbours' rank correlation in y, or in the images beyond y. Zero if it could be chance."""
    y = y.reshape(len(y), -1) if labels is None else np.eye(labels.max() + 1)[labels]
    ranks, known = (rankdata(values, axis=0) - (len(y) + 1) / 2 for values in (sketch, y))
    # Neighbours are also alike in a table that is sorted by site.
    basis = Covariates.of(confounds, np.ones(len(y)), True).basis / np.sqrt(len(y))
    ranks, known = (values - basis @ (basis.T @ values) for values in (ranks, known))
    rest = ranks - known @ np.linalg.lstsq(known, ranks)[0]
    # A table sorted by its response says nothing about time.
    is_sorted = labels is not None or (np.diff(y, axis=0) >= 0).all() or (np.diff(y, axis=0) <= 0).all()
    found = [
        (values[1:] * values[:-1]).sum() / max((values**2).sum(), 1e-9)
        for values in ([rest] if is_sorted else [rest, known])
    ]
    return float(max(found)) if max(found) > 3 / np.sqrt(len(y)) else 0.0
