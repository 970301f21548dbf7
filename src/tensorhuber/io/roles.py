"""What a table's columns stand for: numbers or classes to predict, covariates, or confounds."""

from itertools import combinations

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._data.categories import tidy
from tensorhuber._structures.nuisance import may_be_codes
from tensorhuber.io.tables import Table

MOST_CODES = 20


def require_apart(**roles: list[str]) -> None:
    for one, other in combinations(roles, 2):
        if both := set(map(tidy, roles[one])) & set(map(tidy, roles[other])):
            raise ValueError(f"{both.pop()!r} is both a {one} and a {other}. Remove it from the {other}s.")


def settled(
    rows: Table,
    covariates: list[str],
    confounds: list[str],
    categorical: list[str],
    groups: str | None,
    notes: list[str],
) -> tuple[list[str], list[str], list[str]]:
    """The three lists, once a covariate that only names the groups has become a confound."""
    if groups:
        rows.require(groups)
        moved = [name for name in covariates if _names_groups(rows, name, groups, categorical)]
        covariates, confounds = [name for name in covariates if name not in moved], confounds + moved
        categorical = categorical + [name for name in confounds if tidy(name) == tidy(groups)]
        notes += [
            f"{name!r} was treated as a confound, not a covariate: "
            "a group that is held out has no coefficient of its own."
            for name in moved
        ]
    notes += [
        f"The confound {name!r} is taken for a quantity. If it holds codes, add --categorical."
        for name in confounds
        if tidy(name) not in map(tidy, categorical)
        and rows.is_numeric(name)
        and may_be_codes(rows.numbers(name))
    ]
    return covariates, confounds, categorical


def _names_groups(rows: Table, name: str, groups: str, categorical: list[str]) -> bool:
    """Whether it is the groups' column, or has categories that each lie within one group."""
    if rows.is_numeric(name) and tidy(name) not in map(tidy, [groups, *categorical]):
        return False
    return len(set(zip(rows.labels(name), rows.labels(groups)))) == len(set(rows.labels(name)))


def response_of(
    rows: Table, names: list[str], task: str | None, notes: list[str], share: float = 0.5
) -> tuple[Array, str]:
    """There may be a class for this `share` of the rows."""
    if task not in (None, "regression", "classification"):
        raise ValueError(f"task={task!r} is not valid: task must be 'regression' or 'classification'.")
    if len(names) > 1 and task == "classification":
        raise ValueError("A classifier takes one response. Name one column.")
    if len(names) > 1 or task == "regression" or rows.is_numeric(names[0], task == "classification"):
        y = (
            rows.numbers(names[0])
            if len(names) == 1
            else np.column_stack([rows.numbers(name) for name in names])
        )
        count = len(np.unique(y))
        if task is None and y.ndim == 1 and 2 < count <= min(MOST_CODES, len(y) / 2) and not (y % 1).any():
            notes.append(
                f"{names[0]!r} has only {count} whole values, and is taken for a number. "
                "If they are codes of classes, add --task classification."
            )
        if task == "regression" or y.ndim > 1 or (task is None and count != 2):
            return y, "regression"
        if (y == y.round()).all():
            return y.astype(int), "classification"
    labels = rows.labels(names[0])
    if len(set(labels)) > max(len(rows) * share, 2):
        raise ValueError(
            f"{rows.source}: column {names[0]!r} has too many values for classes, "
            f"such as {str(labels[0])!r}. For numbers, leave out --task and any units."
        )
    return labels, "classification"
