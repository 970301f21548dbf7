"""One response's fit to a design, from working units to the user's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._data.layout import Box
from tensorhuber._selection.design import Design
from tensorhuber._selection.search import Plan, Result
from tensorhuber._selection.tasks import Task
from tensorhuber._structures.covariates import Covariates


@dataclass(frozen=True)
class Response:
    """Each array, and `forms`, has a row for each class, or one. Working y is ``(y - level) / unit``.

    Of `held_out`, the part `confounded` is due to the confounds, and no prediction has it.
    """

    result: Result
    coef: Array
    intercept: Array
    covariate_coef: Array
    held_out: Array
    confounded: Array
    forms: list[Any] | None
    level: float
    unit: float


def fit_response(
    design: Design,
    response: Array,
    linear: Covariates,
    confounds: Array,
    task: Task,
    plan: Plan,
    scorer: Callable[[Array, Array], float] | None,
) -> Response:
    """`linear` spans the covariates and then the `confounds`. `scorer` takes rows and their η."""
    store = design.store
    y, level, unit = task.scaled(response, store.weights, linear.has_constant)
    gain = unit / store.unit
    if plan.penalty:  # A strength must mean in working units what it does in the user's.
        share = gain ** (1 / (len(store.shape) + (plan.structure == "tucker")))
        penalty = plan.penalty.times(share / unit**task.power)
        plan = replace(plan, penalty=replace(penalty, l2=penalty.l2 * share))
    result = task.fit(design, y, plan, scorer and (lambda rows, eta: scorer(rows, eta * unit + level)))

    model = result.model
    # Smoothing spreads weight into cells that never vary, where nothing supports it. Factors must stay whole.
    coef = np.atleast_2d(model.coef()) * (~store.ignored if plan.is_low_rank else store.power > 0) * gain
    linears = [
        linear.in_user_units(beta * unit, level - row @ store.centre)
        for beta, row in zip(np.atleast_2d(model.beta), coef)
    ]
    slopes = np.array([slopes for _, slopes in linears])
    count = slopes.shape[1] - confounds.shape[1]
    return Response(
        replace(result, model=replace(model, coef=lambda: coef / gain)),
        store.box.padded(coef),
        np.array([intercept for intercept, _ in linears]),
        slopes[:, :count],
        np.atleast_2d(model.held_out) * unit + level,
        slopes[:, count:] @ confounds.T,
        model.form and [_padded(form.scaled(gain), store.box) for form in model.form],
        level,
        unit,
    )


def _padded(form: Any, box: Box) -> Any:
    factors = (np.pad(factor, [(0, 0), margins]) for factor, margins in zip(form.factors, box.margins))
    return replace(form, factors=tuple(factors))
