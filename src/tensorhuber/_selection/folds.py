"""Which rows each inner fit holds out."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from tensorhuber._arrays import Array

# Further folds add little once this many samples have been held out: to choose, or only to calibrate.
ENOUGH_TO_CHOOSE, ENOUGH_TO_CALIBRATE = 2000, 200
# X of this many cells takes seconds for each fold, so it gets only those that calibrate.
COSTLY_CELLS = 2**27
# Where a fold costs no fit, groups are dealt into this many. Five lost 4% on real sets.
FREE_FOLDS = 12


@dataclass(frozen=True)
class Folds:
    """`training` and `testing` are (fits, N), and the last fit has all rows and tests none.

    `finer` are the folds for a solver that gets them for free, where None holds out each row on its own.
    """

    training: Array
    testing: Array
    groups: Array | None
    finer: tuple[Array, Array] | None

    @classmethod
    def of(cls, splits: Iterable[tuple[Array, Array]], n_samples: int, groups: Array | None) -> Folds:
        splits = [*splits, (np.arange(n_samples), np.arange(0))]
        training, testing = np.zeros((2, len(splits), n_samples), bool)
        for fit, (train, test) in enumerate(splits):
            training[fit, train] = testing[fit, test] = True
        return cls(training, testing, groups, (training[:-1], testing[:-1]))

    @classmethod
    def dealt(
        cls,
        n: int,
        n_folds: int,
        groups: Array | None,
        labels: Array | None,
        enough: int,
        rng: np.random.Generator,
    ) -> Folds:
        """The default folds: as many as it takes to hold out `enough` rows."""
        tests = deal(n, n_folds, groups, labels, rng)
        count = int(np.searchsorted(np.cumsum([len(test) for test in tests]), enough)) + 1
        folds = cls.of(complements(tests[:count], n), n, groups)
        finer = (
            None
            if groups is None
            else cls.of(complements(deal(n, FREE_FOLDS, groups, labels, rng), n), n, groups).finer
        )
        return replace(folds, finer=finer)

    def take(self, rows: Array) -> Folds:
        finer = self.finer and (self.finer[0][:, rows], self.finer[1][:, rows])
        groups = None if self.groups is None else self.groups[rows]
        return Folds(self.training[:, rows], self.testing[:, rows], groups, finer)

    @property
    def is_tested(self) -> Array:
        return self.testing.sum(axis=0) > 0

    def held_out(self, fitted: Array) -> Array:
        """From (fits, ..., N), each row's mean held-out prediction, or else its fitted value."""
        counts = self.testing.sum(axis=0)
        total = sum(np.where(tested, values, 0) for tested, values in zip(self.testing, fitted))
        return np.where(counts, total / np.maximum(counts, 1), fitted[-1])


def complements(tests: list[Array], n_samples: int) -> list[tuple[Array, Array]]:
    """(train, test) pairs."""
    return [(np.delete(np.arange(n_samples), test), test) for test in tests]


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
