"""The outer folds of a study: by group, by time, or shuffled."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from tensorhuber._arrays import Array
from tensorhuber._data.passes import some_cells
from tensorhuber._data.samples import Samples
from tensorhuber._estimators.checks import group_codes
from tensorhuber._screening.copies import copies_note, near_copies
from tensorhuber._selection.folds import deal
from tensorhuber.io.study import Study

N_BLOCKS = 20
ALIKE = 0.15


@dataclass(frozen=True)
class Split:
    """`tests` are each fold's rows. `units` are the independent groups of rows, or None for each row."""

    name: str
    tests: list[Array]
    units: Array | None
    reason: str = ""


def outer_splits(study: Study, samples: Samples, outside: Array, n_folds: int, seed: int) -> list[Split]:
    """The split to lead with, and shuffled folds as well where those would flatter the model."""
    n, groups = len(study.ids), group_codes(samples)
    labels = (
        np.unique(np.asarray(study.y), return_inverse=True)[1] if study.task == "classification" else None
    )
    if study.time is not None:
        return [_blocked(np.unique(study.time, return_inverse=True)[1], groups, None, n_folds, "time")]
    tests = deal(n, n_folds, groups, labels, np.random.default_rng(seed))
    if groups is not None:
        return [Split(f"{len(tests)} folds of whole groups", tests, groups)]
    if (copies := near_copies(samples, outside, labels)) is not None:
        tests = deal(n, n_folds, copies, labels, np.random.default_rng(seed))
        return [
            Split(f"{len(tests)} folds that keep near copies together", tests, copies, copies_note(copies))
        ]
    shuffled = Split(f"{len(tests)} shuffled folds", tests, None)
    sketch = np.nan_to_num(some_cells(samples, outside))
    for places in (np.argsort(np.argsort(study.lines)), np.arange(n)):
        order = np.argsort(places)
        if (
            likeness := _likeness(
                sketch[order], np.asarray(study.y)[order], None if labels is None else labels[order]
            )
        ) > ALIKE:
            reason = (
                f"Neighbouring rows are unusually alike (correlation {likeness:.2f}), as in a time series. "
                "Shuffled folds "
                "then test on near copies of the training samples and flatter the model, "
                "so the blocked score comes first."
            )
            return [_blocked(places, None, labels, n_folds, "rows", reason), shuffled]
    return [shuffled]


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
    return Split(f"{len(tests)} contiguous blocks of {what}", tests, units, reason)


def _likeness(sketch: Array, y: Array, labels: Array | None) -> float:
    """Neighbours' rank correlation in y, or in the images beyond y. Zero if it could be chance."""
    y = y.reshape(len(y), -1) if labels is None else np.eye(labels.max() + 1)[labels]
    ranks, known = (rankdata(values, axis=0) - (len(y) + 1) / 2 for values in (sketch, y))
    rest = ranks - known @ np.linalg.lstsq(known, ranks)[0]
    # A table sorted by its response says nothing about time.
    is_sorted = labels is not None or (np.diff(y, axis=0) >= 0).all() or (np.diff(y, axis=0) <= 0).all()
    found = [
        (values[1:] * values[:-1]).sum() / max((values**2).sum(), 1e-9)
        for values in ([rest] if is_sorted else [rest, known])
    ]
    return float(max(found)) if max(found) > 3 / np.sqrt(len(y)) else 0.0
