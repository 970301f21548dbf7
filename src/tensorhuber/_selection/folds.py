"""Which rows each inner fit holds out."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tensorhuber._arrays import Array

# Further folds add little once this many samples have been held out: to choose, or only to calibrate.
ENOUGH_TO_CHOOSE, ENOUGH_TO_CALIBRATE = 2000, 200


@dataclass(frozen=True)
class Folds:
    """`training` is (fits, N), and its last fit has all rows. Fit `fits[j]` holds out row `rows[j]`."""

    training: Array
    fits: Array
    rows: Array
    groups: Array | None

    @classmethod
    def of(cls, splits: Iterable[tuple[Array, Array]], n_samples: int, groups: Array | None) -> "Folds":
        splits = list(splits)
        training = np.ones((len(splits) + 1, n_samples), bool)
        for marks, (train, _) in zip(training, splits):
            marks[:] = np.isin(np.arange(n_samples), train)
        tests = [np.asarray(test) for _, test in splits]
        fits = np.repeat(np.arange(len(tests)), [len(test) for test in tests])
        return cls(training, fits, np.concatenate(tests), groups)

    @classmethod
    def first_of(cls, tests: list[Array], groups: Array | None, chooses: bool) -> "Folds":
        """As many of these dealt folds as are of use."""
        n_samples = sum(map(len, tests))
        enough = ENOUGH_TO_CHOOSE if chooses or groups is not None else ENOUGH_TO_CALIBRATE
        count = int(np.searchsorted(np.cumsum([len(test) for test in tests]), enough)) + 1
        return cls.of(
            [(np.delete(np.arange(n_samples), test), test) for test in tests[:count]], n_samples, groups
        )

    def held_out(self, fitted: Array) -> Array:
        return fitted[self.fits, self.rows]

    def by_sample(self, fitted: Array) -> Array:
        """Each row's mean held-out prediction, or its fitted value if no fold holds it out."""
        n = fitted.shape[1]
        counts = np.bincount(self.rows, minlength=n)
        return np.where(
            counts, np.bincount(self.rows, self.held_out(fitted), n) / np.maximum(counts, 1), fitted[-1]
        )


def deal(
    n_samples: int, n_folds: int, groups: Array | None, labels: Array | None, rng: np.random.Generator
) -> list[Array]:
    """Shuffle rows into folds of like size that keep `groups` whole and spread each label evenly.

    `groups` and `labels` are codes from zero.
    """
    groups = np.arange(n_samples) if groups is None else groups
    labels = np.zeros(n_samples, int) if labels is None else labels
    counts = np.zeros((groups.max() + 1, labels.max() + 1))
    np.add.at(counts, (groups, labels), 1)
    n_folds, order = min(n_folds, len(counts)), rng.permutation(len(counts))
    homes = np.empty(len(counts), int)
    if len(counts) == n_samples:
        homes[order[np.argsort(counts.argmax(axis=1)[order], kind="stable")]] = np.arange(n_samples) % n_folds
    else:
        shares, loads = counts / np.maximum(counts.sum(axis=0), 1), np.zeros((n_folds, counts.shape[1]))
        for group in order[np.argsort(-shares.max(axis=1)[order], kind="stable")]:
            homes[group] = np.argmin(loads @ shares[group] + 1e-9 * loads.sum(axis=1))
            loads[homes[group]] += shares[group]
    return [np.flatnonzero(homes[groups] == fold) for fold in range(n_folds)]
