"""The whole self-tuning fit, in one direction: screen X, then stack candidates for each response."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tensorhuber._arrays import Array, typical_size
from tensorhuber._data.passes import scores
from tensorhuber._data.samples import Samples, name_rows
from tensorhuber._data.store import Store
from tensorhuber._screening.inspection import (
    Inspection,
    covariate_ratio,
    inspect,
    leverage_weights,
    usual_covariates,
)
from tensorhuber._screening.learning import learn_screen
from tensorhuber._screening.screen import Screen
from tensorhuber._selection.curved import Curved, fit_curve
from tensorhuber._selection.design import Design
from tensorhuber._selection.folds import Folds
from tensorhuber._selection.responses import Response, fit_response
from tensorhuber._selection.search import Plan
from tensorhuber._selection.smooth import SmoothSearch
from tensorhuber._selection.tasks import Task
from tensorhuber._solvers.pattern import pattern
from tensorhuber._structures.covariates import Covariates
from tensorhuber._threads import spread

log = logging.getLogger(__name__)

# Below the first size float32 saves no time. Up to the second, ill-conditioned X gets float64.
SINGLE_PRECISION_CELLS, MOST_DOUBLE_CELLS = 2**19, 2**25
# The most rows for an eigendecomposition: where it gives candidates, and where it only checks a low-rank fit.
PILOT_ROWS = 1200, 300
# Standard errors by which raw cells must win, since keeping them blunts the screen for good, and by which
# images out of domain must lose before their weight is cut.
EVIDENCE = 2.0


@dataclass(frozen=True)
class Request:
    """Each of `responses` is (N,), or (classes, N). `scorer` takes a response's number, rows, and their η."""

    samples: Samples
    Z: Array
    confounds: Array
    responses: list[Array]
    weights: Array
    folds: Folds
    task: Task
    plan: Plan
    ordered: tuple[bool, ...]
    outside: Array
    detects: bool
    fit_intercept: bool
    device: Any
    is_curved: bool
    scorer: Callable[[int, Array, Array], float] | None = None


@dataclass(frozen=True)
class Fitted:
    """One response's `linear` fit with its `pattern`, and the `curved` one if that was asked for."""

    linear: Response
    pattern: Array
    curved: Curved | None

    @property
    def held_out(self) -> Array:
        return self.curved.held_out if self.curved else self.linear.held_out - self.linear.confounded

    @property
    def shares(self) -> dict[str, float]:
        if not self.curved:
            return self.linear.result.shares
        rest = 1 - self.curved.share
        return {name: share * rest for name, share in self.linear.result.shares.items()} | {
            "nonlinear": 1 - rest
        }

    @property
    def table(self) -> list[dict[str, Any]]:
        rest, more = (1 - self.curved.share, self.curved.table) if self.curved else (1, [])
        return [row | {"weight": row["weight"] * rest} for row in self.linear.result.table] + more


@dataclass(frozen=True)
class Screened:
    """X as one screen shows it. Unless it `caps_images`, those out of domain have their full weight."""

    found: Inspection
    design: Design
    linear: Covariates
    caps_images: bool


def fit(request: Request) -> tuple[Screened, list[Fitted], list[dict[str, Any]]]:
    """The reading that was used, the fit of each response, and the table's rows on the choice of reading."""
    if request.detects:
        # A fill value among the covariates stays wild, but no longer swamps the others' digits.
        middle, scale = usual_covariates(request.Z)
        request = replace(request, Z=request.Z.clip(middle - 1e9 * scale, middle + 1e9 * scale))
    look = partial(inspect, samples=request.samples, device=request.device, patches=True)
    found = look(learn_screen(request.samples, request.outside, request.ordered, request.detects))
    reading = _read(request, found)
    rows: list[dict[str, Any]] = []
    log.info(
        "screening: %d samples repaired, %d out of domain",
        np.count_nonzero(found.replaced),
        found.out_of_domain.sum(),
    )
    # Only a fit that has seen what the screen doubts can tell a lesion from a cloud, or an extreme from junk.
    if found.out_of_domain.any():
        reading, note = _better(request, _read(request, found, caps_images=False), reading, -EVIDENCE)
        rows.append({"setting": "X out of domain at full weight", "note": note})
    if np.count_nonzero(found.replaced) > EVIDENCE**2:
        raw = look(found.screen.lenient(found.peaks))
        reading, note = _better(request, _read(request, raw, caps_images=False), reading, EVIDENCE)
        rows.append({"setting": "raw X", "note": note})
    rows = [row | {"structure": "smooth", "weight": 0.0} for row in rows]
    # The first response makes the decompositions that the others find ready.
    one, others = partial(_fit_response, request, reading), range(1, len(request.responses))
    responses = [one(0), *spread(one, others)]
    return replace(reading, found=_with_variances(request, reading, responses)), responses, rows


def _read(request: Request, found: Inspection, caps_images: bool = True) -> Screened:
    samples, screen = request.samples, found.screen
    if (found.missing == 1).any():
        rows = name_rows(samples.row_numbers(found.missing == 1))
        raise ValueError(
            f"X has no observed cell in {rows}: all that the model uses are NaN. Drop those samples."
        )
    ratio = covariate_ratio(request.Z, usual_covariates(request.Z)) ** request.detects
    weights = request.weights * np.maximum(leverage_weights(found, ratio, caps_images), 1e-20)
    linear = Covariates.of(np.hstack([request.Z, request.confounds]), weights, request.fit_intercept)
    store = Store(
        samples, weights, _precision(request, screen), linear.has_constant, request.device, found.preparation
    )
    most_rows = PILOT_ROWS[request.plan.is_low_rank]
    return Screened(
        found,
        Design(store, linear.basis, request.folds, request.ordered, most_rows, len(request.responses) > 1),
        linear,
        caps_images,
    )


def _with_variances(request: Request, reading: Screened, responses: list[Fitted]) -> Inspection:
    """The inspection with the variance that filling leaves in each training sample's scores."""
    coefs, found = np.vstack([response.linear.coef for response in responses]), reading.found
    variances = np.zeros((len(found.missing), len(coefs)))
    if len(rows := np.flatnonzero(found.missing + found.replaced)) and len(coefs) == len(responses):
        variances[rows] = inspect(found.screen, request.samples[rows], request.device, coefs, True).variances
    return replace(found, variances=variances)


def _precision(request: Request, screen: Screen) -> type:
    cells, variances = len(request.samples) * screen.centre.size, screen.model.variances
    is_delicate = variances.max() > 0.1 * variances.sum() or screen.unit.max() > 100 * screen.unit.min()
    limit = MOST_DOUBLE_CELLS if is_delicate or request.plan.penalty else SINGLE_PRECISION_CELLS
    return np.float64 if cells < limit else np.float32


def _better(request: Request, new: Screened, old: Screened, needed: float) -> tuple[Screened, str]:
    """`new`, if plain ridge predicts better from it by the standard errors `needed`."""
    gains, task, weights = np.zeros(len(request.weights)), request.task, request.weights
    for response in request.responses[:10]:
        y = task.loss.linearised(task.scaled(response, weights, new.linear.has_constant)[0], weights)
        factors = None if task.cleans else np.ones(len(weights))
        errors = [
            np.linalg.norm(np.atleast_2d(y - SmoothSearch(reading.design, y, factors).predictions()), axis=0)
            for reading in (old, new)
        ]
        scale = 2 * min(typical_size(values, weights) for values in errors) or 1.0
        gains += np.subtract(*np.log1p((np.array(errors) / scale) ** 2))
    gains *= weights
    evidence = gains.sum() / (np.linalg.norm(gains) or 1)
    reading, verb = (new, "used") if evidence > needed else (old, "not used")
    return reading, f"{verb}: a gain of {evidence:+.1f} standard errors"


def _fit_response(request: Request, reading: Screened, index: int) -> Fitted:
    design, y, task = reading.design, request.responses[index], request.task
    scorer, store = request.scorer and partial(request.scorer, index), design.store
    linear = fit_response(design, y, reading.linear, request.confounds, task, request.plan, scorer)
    image = scores(store, linear.result.model.coef())
    # A few images far out would be most of the pattern, which tells the screen what is signal.
    bounded = store.weights / (1 if reading.caps_images else reading.found.scale_ratio**2)

    bent = partial(
        fit_response,
        response=y,
        linear=reading.linear,
        confounds=request.confounds,
        task=task,
        plan=Plan("smooth"),
        scorer=None,
    )
    return Fitted(
        linear,
        store.box.padded(pattern(store, image, np.hstack([request.Z, request.confounds]), bounded))
        * linear.unit,
        fit_curve(design, reading.found, request.Z, linear, bent, task.hurdle) if request.is_curved else None,
    )
