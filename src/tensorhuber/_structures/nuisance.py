"""Columns that follow curves in the covariates and the confounds, and the strata that these define."""

import numpy as np
from sklearn.preprocessing import SplineTransformer

from tensorhuber._arrays import Array

# A column with this many samples for each of its values gets an indicator for each.
SAMPLES_A_LEVEL = 10
SAMPLES_A_KNOT, MOST_KNOTS = 25, 6


def curves(columns: Array) -> Array:
    """What to add to `columns` so that any smooth function of each lies near their span."""
    n, parts = len(columns), [columns[:, :0]]
    varied = [column for column in columns.T if len(np.unique(column)) > 2]
    knots = min(n // (SAMPLES_A_KNOT * max(len(varied), 1)) + 1, MOST_KNOTS)
    for column in varied:
        if _is_discrete(column):
            parts.append(column[:, None] == np.unique(column)[1:])
            continue
        # Ages and doses often act by their logs, which a few knots follow poorly.
        values = (np.log(column) if column.max() > 3 * column.min() > 0 else column)[:, None]
        if knots > 1:
            places = np.unique(np.quantile(values, np.linspace(0, 1, knots)))[:, None]
            parts.append(SplineTransformer(knots=places, include_bias=False).fit_transform(values))
        elif n >= SAMPLES_A_LEVEL * len(varied):
            parts.append((values - values.mean()) ** 2)
    return np.hstack(parts).astype(float)


def strata(columns: Array) -> Array:
    """Codes for the samples that agree in the discrete columns, as far as that leaves several in each."""
    codes = np.zeros(len(columns), int)
    for column in filter(_is_discrete, columns.T):
        finer = np.unique(np.column_stack([codes, column]), axis=0, return_inverse=True)[1].ravel()
        codes = finer if SAMPLES_A_LEVEL * finer.max() < len(codes) else codes
    return codes


def absorbs(columns: Array, groups: Array | None) -> bool:
    """Whether `columns` give each group a coefficient of its own."""
    if groups is None or not 0 < groups.max() <= columns.shape[1]:
        return False
    levels = np.random.default_rng(0).normal(size=groups.max() + 1)[groups]
    design = np.column_stack(
        [np.ones(len(groups)), columns / np.maximum(np.abs(columns).max(axis=0), 1e-300)]
    )
    return bool(np.allclose(design @ np.linalg.lstsq(design, levels)[0], levels, atol=1e-6))


def may_be_codes(column: Array) -> bool:
    """Whether it is whole numbers that recur, but gets no indicators."""
    return _recurs(column) and not _is_discrete(column)


def _recurs(column: Array) -> bool:
    return not (column % 1).any() and 3 * len(np.unique(column)) <= len(column)


def _is_discrete(column: Array) -> bool:
    """It has few values, or counts off its groups from zero or one."""
    values = np.unique(column)
    is_count = values[0] in (0, 1) and (np.diff(values) == 1).all()
    return len(values) <= max(len(column) // SAMPLES_A_LEVEL, 3) or bool(is_count and _recurs(column))
