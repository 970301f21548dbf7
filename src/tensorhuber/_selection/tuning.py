"""The fit of every response to screened X: into working units, through the race, and back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._data.passes import scores
from tensorhuber._data.samples import Samples
from tensorhuber._data.store import Preparation, Store
from tensorhuber._screening.screen import Screen
from tensorhuber._screening.survey import Survey
from tensorhuber._selection.folds import Folds
from tensorhuber._selection.judges import Judge
from tensorhuber._selection.race import Outcome, Plan
from tensorhuber._selection.review import Critic
from tensorhuber._selection.tasks import Task
from tensorhuber._solvers import penalised
from tensorhuber._solvers.batch import Batch
from tensorhuber._solvers.pattern import pattern
from tensorhuber._solvers.smooth import SmoothSearch
from tensorhuber._structures.covariates import Covariates
from tensorhuber._threads import spread

SINGLE_PRECISION_CELLS = 2**19
# Ill-conditioned X gets float64 up to this size.
MOST_DOUBLE_CELLS = 2**25


@dataclass(frozen=True)
class Request:
    """`Y` is (responses, N). `scorer` takes a response's number, a fold's rows and their scores."""

    samples: Samples
    Z: Array
    Y: Array
    weights: Array
    folds: Folds
    task: Task
    plan: Plan
    ordered: tuple[bool, ...]
    outside: Array
    detects: bool
    fit_intercept: bool
    device: Any
    scorer: Callable[[int, Array, Array], float] | None = None
    multinomial: bool = False


@dataclass(frozen=True)
class Response:
    """One response's model, in the user's units. `fitted` is (fits, N)."""

    outcome: Outcome
    coef: Array
    intercept: float
    covariate_coef: Array
    pattern: Array
    form: Any
    fitted: Array
    held_out: Array
    critic: Critic
    unit: float


class Tuning:
    """The repaired X, and the fit of every response to it."""

    def __init__(self, request: Request, screen: Screen, found: Survey, trust: Array) -> None:
        self._request, weights = request, request.weights * trust
        self._linear = Covariates.of(request.Z, weights, request.fit_intercept)
        is_near_zero = bool((np.abs(screen.centre) <= 30 * screen.unit).all())
        preparation = Preparation(
            screen.centre, float(screen.unit.max()), screen.ignored, is_near_zero, patches=found.patches
        )
        dtype = self._precision(screen)
        self._store = Store(
            request.samples, weights, dtype, self._linear.has_constant, request.device, preparation
        )
        self._scaled = [request.task.scaled(y, weights, self._linear.has_constant) for y in request.Y]
        self._shared: dict[Any, Any] = {"keeps kernels": len(request.Y) > 1}

    def vouched(self, trust: Array, loudness: Array) -> Array:
        """The samples whose y fits what plain ridge predicts from the others."""
        request, marks = self._request, []
        for index, (y, _, _) in enumerate(self._scaled):
            batch, judge = self._batch(index, trust)
            held_out = request.folds.by_sample(
                SmoothSearch(batch.with_loss(request.task.critic.opening)).best.fitted
            )
            marks.append(
                Critic.of(request.task.critic, y, held_out, judge.weights).vouches(y, held_out, loudness)
            )
        return np.all(marks, axis=0)

    def run(self, trust: Array) -> list[Response]:
        request, every = self._request, range(len(self._scaled))
        outcomes = spread(
            lambda index: request.task.tune(*self._batch(index, trust), self._plan(index)), every
        )
        if request.multinomial:
            outcomes = self._coupled(outcomes, self._batch(0, trust)[0])
        return [self._in_user_units(index, outcomes[index], request.weights * trust) for index in every]

    def _precision(self, screen: Screen) -> type:
        cells, variances = len(self._request.samples) * screen.centre.size, screen.model.variances
        is_delicate = variances.max() > 0.1 * variances.sum() or screen.unit.max() > 100 * screen.unit.min()
        is_double = cells < SINGLE_PRECISION_CELLS or (
            cells < MOST_DOUBLE_CELLS and (is_delicate or self._request.plan.penalty)
        )
        return np.float64 if is_double else np.float32

    def _batch(self, index: int, trust: Array) -> tuple[Batch, Judge]:
        request, (y, level, unit) = self._request, self._scaled[index]
        weights, given = request.weights * trust, request.scorer
        scorer = None if given is None else lambda rows, eta: given(index, rows, eta * unit + level)
        judge = Judge(request.folds, y, weights, request.task.measure, scorer)
        training = request.folds.training
        return Batch(
            self._store,
            self._linear.basis,
            y * training,
            weights * training,
            request.task.loss,
            request.ordered,
            judge,
            self._shared,
        ), judge

    def _plan(self, index: int) -> Plan:
        """The plan with its penalty in working units, so that a strength means what it does in the user's."""
        plan, unit = self._request.plan, self._scaled[index][2]
        if not plan.penalty:
            return plan
        gain = (unit / self._store.unit) ** (1 / (len(self._store.shape) + (plan.structure == "tucker")))
        penalty = plan.penalty.times(gain / unit**self._request.task.power)
        return replace(plan, penalty=replace(penalty, l2=penalty.l2 * gain))

    def _coupled(self, outcomes: Sequence[Outcome], batch: Batch) -> list[Outcome]:
        plan = self._plan(0)
        assert plan.penalty and plan.strength
        states = penalised.multinomial(
            batch, [outcome.state for outcome in outcomes], plan.penalty.times(plan.strength)
        )
        return [
            replace(old, coef=new.form.dense(), beta=new.beta, form=new.form)
            for old, new in zip(outcomes, states)
        ]

    def _in_user_units(self, index: int, outcome: Outcome, weights: Array) -> Response:
        request, store, (y, level, unit) = self._request, self._store, self._scaled[index]
        gain = unit / store.unit
        working = (
            np.where(store.power > 0, outcome.coef, 0)
            if outcome.form is None or request.plan.structure == "auto"
            else outcome.coef
        )
        coef = np.where(store.ignored, 0, working * gain)
        intercept, covariate_coef = self._linear.in_user_units(
            outcome.beta * unit, level - coef @ store.centre
        )
        effect = pattern(store, scores(store, working), request.Z, weights) * unit
        held_out = request.folds.by_sample(outcome.fitted)
        critic = Critic.of(request.task.critic, y, held_out, weights).in_units(level, unit)
        form = outcome.form and outcome.form.scaled(gain)
        return Response(
            outcome,
            coef,
            intercept,
            covariate_coef,
            effect,
            form,
            outcome.fitted * unit + level,
            held_out * unit + level,
            critic,
            unit,
        )
