"""Curved candidates for one response, stacked with its linear fit.

Random features of a view are just another X, so the linear machinery fits them, under any loss.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import eigh

from tensorhuber._arrays import Array
from tensorhuber._data.passes import projections
from tensorhuber._data.preparation import Preparation
from tensorhuber._data.samples import Samples
from tensorhuber._data.store import Store
from tensorhuber._formats.image import Stream
from tensorhuber._screening.inspection import Inspection
from tensorhuber._screening.screen import Screen
from tensorhuber._selection.design import Design
from tensorhuber._selection.responses import Response
from tensorhuber._selection.smooth import SmoothSearch
from tensorhuber._selection.stacking import stack
from tensorhuber._selection.tasks import PREDICTABLE
from tensorhuber._solvers.batch import Projection
from tensorhuber._solvers.ridge import dual_coefs
from tensorhuber._structures.curve import Coordinates, Curve, Term
from tensorhuber._structures.smoothness import Smoothness

N_PROJECTIONS = 64
# The samples at which the model's slopes are measured.
N_PROBED = 48


@dataclass(frozen=True)
class Curved:
    """The whole model's `held_out` predictions, and the root mean square of its `slopes` by each cell.

    `curve` is None where the linear fit is as good.
    """

    curve: Curve | None
    share: float
    held_out: Array
    slopes: Array
    table: list[dict[str, Any]]


class _Features(Stream):
    def __init__(self, term: Term, points: Array) -> None:
        self._term, self._points = term, points
        self.shape, self.dtype = (len(points), 2 * len(term.amplitudes)), np.dtype(np.float32)

    def __getitem__(self, rows: Any) -> Array:
        return self._term.features(self._points[rows])


def fit_curve(
    design: Design,
    found: Inspection,
    Z: Array,
    linear: Response,
    fit: Callable[[Design], Response],
    hurdle: float,
) -> Curved:
    """`fit` fits the response to another design. The curve must win by `hurdle` standard errors."""
    store, scorer = design.store, linear.result.scorer
    maps = _principal_maps(design.pilot, linear.result.smoothness)
    eta = linear.held_out - linear.confounded
    scores = eta.T - Z @ linear.covariate_coef.T - linear.intercept
    at = Coordinates(scores, projections(store.samples, found.preparation, maps, store.device), Z)
    # The link sees held-out scores. Where they predict nothing, all that they hold is a trace of their own y.
    has_link = Projection(design.basis, scorer.weights).evidence(scores.T, scorer.y) > PREDICTABLE
    curve = Curve.drawn(maps, replace(at, scores=scores * has_link), store.weights)
    fade, fits = curve.fade(at, found.scale_ratio), {}
    for term in _worth_fitting(design, curve, at, scorer.y):
        with _samples(design, term, at.view(term.view, curve.totals)).opened() as samples:
            fits[term.view] = fit(_design(design, samples))
    predictions = np.array([part.held_out for part in (linear, *fits.values())])
    predictions = linear.held_out + fade * (predictions - linear.held_out)
    working = ((predictions - linear.level) / linear.unit).reshape(-1, *scorer.y.shape)
    weights = stack(scorer, working)
    losses = scorer.losses(working, working[0])
    if scorer.evidence(np.tensordot(weights, working, 1), working[0]) <= hurdle:
        weights = np.eye(len(weights))[0]
    table = [
        {"structure": "nonlinear", "setting": f"{view} view", "score": -loss, "weight": weight, "note": ""}
        for view, loss, weight in zip(fits, losses[1:], weights[1:])
    ]
    if weights[0] == 1:
        return Curved(None, 0.0, eta, np.abs(linear.coef), table)
    parts = {view: (weight, part) for (view, part), weight in zip(fits.items(), weights[1:]) if weight}
    curve = replace(
        curve,
        terms=[
            replace(term, weights=parts[term.view][0] * parts[term.view][1].coef)
            if term.view in parts
            else term
            for term in curve.terms
        ],
        kept=weights[0],
        slopes=np.sum([weight * part.covariate_coef.T for weight, part in parts.values()], axis=0),
        level=np.sum([weight * part.intercept for weight, part in parts.values()], axis=0),
    )
    odds = fade * store.weights * (found.replaced == 0) + 1e-9
    rows = np.random.default_rng(0).choice(len(odds), N_PROBED, p=odds / odds.sum())
    gradients = curve.gradients(eta.T[rows], at.take(rows))
    return Curved(
        curve.with_leading(gradients, at.take(rows)),
        float(1 - weights[0]),
        eta + fade * sum(weight * (part.held_out - part.confounded - eta) for weight, part in parts.values()),
        store.samples.apply(
            partial(_slopes_by_cell, gradients, np.vstack([linear.coef, maps]), at.take(rows), found.screen),
            rows,
        ),
        table,
    )


def _principal_maps(design: Design, settings: Smoothness) -> Array:
    """The maps that give X's principal components, as the linear fit's prior sees X."""
    store, roots = design.store, np.sqrt(design.store.weights)
    count = min(N_PROJECTIONS, store.n_samples, store.width)
    values, vectors = eigh(
        design.kernel(settings) * roots * roots[:, None], subset_by_index=[len(roots) - count, len(roots) - 1]
    )
    if not (kept := values > 10 * np.finfo(store.dtype).eps * values[-1]).any():
        return store.box.padded(np.empty((0, store.n_cells), np.float32))
    maps = dual_coefs(
        store, design.prior(settings), (vectors[:, kept] / np.sqrt(values[kept])).T[::-1] * roots
    )
    maps *= (store.power > 0) / np.abs(maps).max()
    return store.box.padded(maps.astype(np.float32))


def _worth_fitting(design: Design, curve: Curve, at: Coordinates, y: Array) -> list[Term]:
    """Beyond the pilot's size, only the link and the better of the other views there."""
    (link, *others), totals = curve.terms, curve.totals
    others = [term for term in others if term.factor[: len(totals)].any()]
    if design.pilot is not design and len(others) > 1:
        errors, y = [], y[..., design.pilot_rows]
        for term in others:
            samples = _samples(design, term, at.take(design.pilot_rows).view(term.view, totals))
            errors.append(
                np.abs(
                    SmoothSearch(_design(design.pilot, samples), y, np.ones(y.shape[-1])).predictions() - y
                ).sum()
            )
        others = [others[int(np.argmin(errors))]]
    return [link] * bool(link.factor.any()) + others


def _samples(design: Design, term: Term, points: Array) -> Samples:
    return Samples(_Features(term, points), memory_limit=design.store.samples.memory_limit)


def _design(design: Design, samples: Samples) -> Design:
    """`design` with other samples."""
    store, width = design.store, samples.shape[1]
    preparation = Preparation(np.zeros(width), 1.0, np.zeros(width, bool), False)
    dtype = np.float64 if design.pilot is design else np.float32
    features = Store(samples, store.weights, dtype, store.centred, store.device, preparation)
    return Design(features, design.basis, design.folds, (False,), len(design.pilot_rows), False)


def _slopes_by_cell(gradients: Array, maps: Array, at: Coordinates, usual: Screen, images: Array) -> Array:
    """By the chain rule, for `maps` that give the scores and projections.

    A hole counts as the usual value.
    """
    shares, squares = (
        ~usual.ignored / np.count_nonzero(~usual.ignored),
        np.zeros((len(gradients), maps.shape[1])),
    )
    for slopes, image, (mean, deviation) in zip(gradients.swapaxes(0, 1), images, at.projections[:, -2:]):
        scaled = (np.where(np.isfinite(image.ravel()), image.ravel(), usual.centre) - mean) / (deviation or 1)
        squares += (slopes[:, :-2] @ maps + (slopes[:, -2:-1] + slopes[:, -1:] * scaled) * shares) ** 2
    return np.sqrt(squares / len(images))
