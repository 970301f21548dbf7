"""The self-tuning estimators' settings, checked and turned into what the fit needs."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from math import prod
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring
from sklearn.model_selection import PredefinedSplit

from tensorhuber._arrays import Array, host
from tensorhuber._data.samples import Samples
from tensorhuber._estimators import checks
from tensorhuber._formats.nifti import is_volume
from tensorhuber._formats.stack import on_grid
from tensorhuber._screening.copies import copies_note, near_copies
from tensorhuber._selection.folds import (
    COSTLY_CELLS,
    ENOUGH_TO_CALIBRATE,
    ENOUGH_TO_CHOOSE,
    Folds,
    complements,
    deal,
)
from tensorhuber._selection.search import Plan
from tensorhuber._solvers.penalised import PENALTIES, Penalty
from tensorhuber._structures.nuisance import absorbs

LONE_SHARE = 1 / 3
FEWEST_SAMPLES = 4
MOST_RANK = 100


def plan_of(model: Any, shape: tuple[int, ...]) -> Plan:
    checks.require_choice("structure", model.structure, ("auto", "cp", "tucker", "smooth", "sharp"))
    checks.require_choice("penalty", model.penalty, (None, *PENALTIES))
    checks.require_positive("strength", model.strength, optional=True)
    for name in ("positive", "screen", "fit_intercept"):
        checks.require_choice(name, getattr(model, name), (True, False))
    confining = [name for name in ("rank", "penalty") if getattr(model, name) is not None] + [
        "positive"
    ] * bool(model.positive)
    if confining and model.structure in ("smooth", "sharp"):
        raise ValueError(
            f"{confining[0]} applies to low-rank structures, not to {model.structure!r}. "
            "Leave it out, or use 'cp'."
        )
    if model.strength and not model.penalty:
        raise ValueError(
            f"strength is that of a penalty. Give penalty too: one of {', '.join(map(repr, PENALTIES))}."
        )
    structure, is_tuple = model.structure, isinstance(model.rank, tuple | list | np.ndarray)
    if structure == "auto" and confining:
        structure = "tucker" if is_tuple else "cp"
    for value in model.rank if is_tuple else [model.rank]:
        checks.require_count("rank", value, optional=not is_tuple)
        checks.require("rank", model.rank, (value or 1) <= MOST_RANK, f"at most {MOST_RANK}")
    rank: Any = tuple(map(int, model.rank)) if is_tuple else model.rank and int(model.rank)
    if is_tuple:
        checks.require(
            "rank",
            model.rank,
            structure == "tucker",
            "one integer for structure='cp'. A tuple is for 'tucker'",
        )
        checks.require(
            "rank", model.rank, len(rank) == len(shape), f"one integer for each of the {len(shape)} modes"
        )
        fits = all(size >= value and value**2 <= prod(rank) for size, value in zip(shape, rank))
        checks.require(
            "rank",
            model.rank,
            fits,
            f"within the shape {shape}, with no entry above the product of the others",
        )
    penalty = (
        Penalty(*PENALTIES[model.penalty or "ridge"], bool(model.positive))
        if model.penalty or model.positive
        else None
    )
    return Plan(structure, rank, penalty, model.strength)


def ordered_modes(unordered: Any, samples: Samples) -> tuple[bool, ...]:
    order, names = len(samples.shape) - 1, list(samples.axes or ())
    ordered = [True] * order
    modes: Any = [] if unordered is None else [unordered] if np.isscalar(unordered) else unordered
    for mode in modes:
        index: Any = names.index(mode) if mode in names else mode
        is_valid = (
            isinstance(index, Integral) and not isinstance(index, bool) and -order <= int(index) < order
        )
        wanted = f"modes of one sample, numbered 0 to {order - 1}" + f" or named {names}" * bool(names)
        checks.require("unordered", unordered, is_valid, wanted)
        ordered[index] = False
    return tuple(ordered)


def is_image(mask: Any) -> bool:
    return isinstance(mask, str | PathLike) or is_volume(mask)


def outside_mask(mask: Any, samples: Samples) -> Array:
    shape = samples.shape[1:]
    if mask is None:
        return np.zeros(prod(shape), bool)
    mask = on_grid(mask, shape, samples.geometry) if is_image(mask) else np.asarray(host(mask))
    if mask.shape != shape or mask.dtype.kind not in "biuf":
        raise ValueError(
            f"mask has shape {mask.shape} and type {mask.dtype}. "
            f"Give True or False for each cell of one sample, {shape}."
        )
    if not (inside := np.nan_to_num(mask) != 0).any():
        raise ValueError("mask is False in every cell. Mark the cells to use with True.")
    return ~inside.ravel()


def with_copies_grouped(
    cv: Any, data: checks.Training, labels: Array | None, outside: Array
) -> checks.Training:
    """Unless the user gave groups or folds, near copies share a group, lest tuning reward memorising."""
    if not isinstance(cv, Integral | None):
        return data
    # A group with a coefficient of its own cannot be held out, and has nothing left to be recognised by.
    if absorbs(np.hstack([data.Z, data.confounds]), checks.group_codes(data.samples)):
        return replace(data, samples=data.samples.grouped(None))
    if (groups := checks.group_codes(data.samples)) is not None:
        homes = None if labels is None else np.bincount(np.unique([labels, groups], axis=1)[0])
        if homes is None or np.mean(homes[labels] == 1) < LONE_SHARE or not groups.any():
            return data
        # Holding out a class's only group would show that nothing can be learned.
        warnings.warn(
            "Many samples are of a class with only one group, so tuning did not keep groups whole.",
            stacklevel=4,
        )
        return replace(data, samples=data.samples.grouped(None))
    if (groups := near_copies(data.samples, outside, labels)) is None:
        return data
    warnings.warn(copies_note(groups), stacklevel=4)
    return replace(data, samples=data.samples.grouped(groups))


def folds_of(
    cv: Any, data: checks.Training, labels: Array | None, random_state: Any, plan: Plan, n_folds: int
) -> Folds:
    """`labels` are class codes, which the folds should share evenly."""
    n, groups, rng = len(data.y), checks.group_codes(data.samples), checks.generator(random_state)
    if n < FEWEST_SAMPLES:
        raise ValueError(
            f"There are {n} sample(s) (n_samples={n}), and tuning needs at least {FEWEST_SAMPLES}. "
            "It is reliable from about 20."
        )
    if groups is not None and not groups.any() and (cv is None or isinstance(cv, Integral)):
        raise ValueError("All samples are in one group, so none can be held out. Give finer groups, or none.")
    if cv is None:
        chooses = groups is not None or (
            (plan.rank is None or plan.penalty) and prod(data.samples.shape) < COSTLY_CELLS
        )
        return Folds.dealt(
            n, n_folds, groups, labels, ENOUGH_TO_CHOOSE if chooses else ENOUGH_TO_CALIBRATE, rng
        )
    if isinstance(cv, Integral):
        checks.require("cv", cv, int(cv) > 1, "at least 2, or a splitter")
        return Folds.of(complements(deal(n, int(cv), groups, labels, rng), n), n, groups)
    return Folds.of(splits_of(cv, data.samples, data.y, data.kept), n, groups)


def splits_of(cv: Any, samples: Samples, y: Array, kept: Array) -> list[tuple[Array, Array]]:
    """(train, test) from a splitter, or from pairs that count the rows before only the `kept` remained."""
    groups = samples.groups
    if hasattr(cv, "split") and not isinstance(cv, str | PredefinedSplit):
        if groups is None and "Group" in type(cv).__name__:
            raise ValueError(f"cv={cv!r} needs groups. Pass X as Samples(X, groups=...).")
        splits = list(cv.split(np.zeros((len(y), 1)), y, groups if "groups" in _requests(cv) else None))
    else:
        is_valid = not isinstance(cv, str) and (np.iterable(cv) or hasattr(cv, "split"))
        checks.require("cv", cv, is_valid, "a number of folds, a splitter, or (train, test) pairs")
        places = np.where(kept, np.cumsum(kept) - 1, -1)
        splits = [
            tuple(places[part][places[part] >= 0] for part in pair)
            for pair in (cv.split() if hasattr(cv, "split") else cv)
        ]
    splits = [(train, test) for train, test in splits if len(train) and len(test)]
    if not splits or any(np.intersect1d(*pair).size for pair in splits):
        raise ValueError("cv must give at least one split, and none whose training and test rows overlap.")
    return splits


def _requests(splitter: Any) -> dict[str, Any]:
    """A splitter that ignores groups warns when it is given them."""
    routing = getattr(splitter, "get_metadata_routing", None)
    return routing().split.requests if routing else {"groups": True}


def scorer_of(model: Any, stand_in: Callable[[int, Array], tuple[Any, Array]], samples: Samples) -> Any:
    """`stand_in` gives an estimator that returns these predictions, and all of the response."""
    if model.scoring is None:
        return None
    checks.require(
        "scoring",
        model.scoring,
        isinstance(model.scoring, str) or callable(model.scoring),
        "a scorer or its name",
    )
    scorer = check_scoring(model, model.scoring)

    def score(index: int, rows: Array, eta: Array) -> float:
        estimator, y = stand_in(index, eta)
        try:
            return float(scorer(estimator, samples[rows], y[rows]))
        except (ValueError, AttributeError) as error:
            raise ValueError(
                f"scoring={model.scoring!r} fails on this response ({error}). Choose another."
            ) from error

    return score
