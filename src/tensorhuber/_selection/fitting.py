"""The whole self-tuning fit: screen X, tune each response, and let the responses review the screening."""

import logging
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._screening.learning import learn_screen
from tensorhuber._screening.screen import Screen
from tensorhuber._screening.survey import DEAFENING, Survey, survey, usual_covariates
from tensorhuber._selection.judges import Judge
from tensorhuber._selection.review import Suspicion
from tensorhuber._selection.tuning import Request, Response, Tuning

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fitted:
    """`doubts` is (N, responses): the variance that filling leaves in each score."""

    responses: list[Response]
    screen: Screen
    found: Survey
    suspicion: Suspicion
    trust: Array
    doubts: Array


def fit(request: Request) -> Fitted:
    if request.detects:
        # A fill value among the covariates stays wild, but no longer swamps the others' digits.
        middle, scale = usual_covariates(request.Z)
        request = replace(request, Z=request.Z.clip(middle - 1e9 * scale, middle + 1e9 * scale))
    screen = learn_screen(request.samples, request.outside, request.ordered, request.detects)
    fitted, raw = _attempt(request, screen)
    # A lesion looks like a cloud, and only y can tell them apart.
    if _repairs_are_doubtful(request, fitted, raw):
        log.info("the replaced cells may carry signal: fitting again with them")
        other, _ = _attempt(request, screen.lenient(fitted.found.peaks))
        fitted = min(
            (fitted, other), key=partial(_held_out_loss, request, np.maximum(fitted.trust, other.trust))
        )
    trust = _revised_trust(request, fitted)
    if trust is None:
        return fitted
    log.info("fitting again with less trust in damaged samples")
    return replace(
        fitted, responses=Tuning(request, fitted.screen, fitted.found, trust).run(trust), trust=trust
    )


def misfits(request: Request, fitted: Fitted) -> Array:
    """(N, responses): where a held-out prediction misses."""
    return np.column_stack(
        [
            response.critic.misfit(y, response.held_out, fitted.suspicion.suspect, doubts)
            for response, y, doubts in zip(fitted.responses, request.Y, fitted.doubts.T)
        ]
    )


def _attempt(request: Request, screen: Screen) -> tuple[Fitted, Array]:
    """A fit with this screen, and by how much the cells that it replaced would move each score."""
    found = survey(screen, request.samples, request.device, patches=True)
    suspicion = Suspicion.of(found, request.Z, usual_covariates(request.Z), request.detects)
    log.info("screening: %d samples repaired, %d unusual", len(found.patches), suspicion.suspect.sum())
    trust = suspicion.trust() * ~(request.detects & (found.loudness > DEAFENING))
    tuning = Tuning(request, screen, found, trust)
    if (suspicion.loudness > 1.5).any() and request.task.power:
        trust = suspicion.trust(tuning.vouched(trust, suspicion.loudness)) * (trust > 0)
    responses = tuning.run(trust)
    doubts, raw = np.zeros((2, len(trust), len(responses)))
    if len(rows := np.flatnonzero(suspicion.filled)):
        coefs = np.array([response.coef for response in responses])
        again = survey(screen, request.samples[rows], request.device, coefs, doubts=True)
        doubts[rows], raw[rows] = again.doubts, again.raw - again.scores
    return Fitted(responses, screen, found, suspicion, trust, doubts), raw


def _repairs_are_doubtful(request: Request, fitted: Fitted, raw: Array) -> bool:
    repaired = fitted.found.corrupt > 0
    gain = 0.0
    for response, y, change in zip(fitted.responses, request.Y, raw.T):
        kept, replaced = (
            np.log1p(response.critic.surprise(y, response.held_out + shift) ** 2) for shift in (change, 0)
        )
        gain += (kept - replaced)[repaired].sum()
    missed = misfits(request, fitted).any(axis=1)[repaired]
    return bool(gain < -2 or (gain < 2 + missed.sum() and missed.sum() >= max(2, 0.4 * len(missed))))


def _held_out_loss(request: Request, trust: Array, fitted: Fitted) -> float:
    judges = [Judge(request.folds, y, request.weights * trust, request.task.measure) for y in request.Y]
    return sum(
        judge(response.fitted).value / response.unit for judge, response in zip(judges, fitted.responses)
    )


def _revised_trust(request: Request, fitted: Fitted) -> Array | None:
    """No trust in rejected samples, and less where much is in doubt. None if little would change."""
    rejected = fitted.suspicion.suspect & misfits(request, fitted).any(axis=1)
    variances = np.array([response.critic.loss.scale**2 for response in fitted.responses])
    trust = fitted.trust * ~rejected / (1 + (fitted.doubts / variances).max(axis=1))
    pull = np.zeros(len(trust))
    for response, y in zip(fitted.responses, request.Y):
        critic = response.critic
        loss = replace(
            critic, loss=request.task.loss.adapted(y, response.held_out, request.weights * fitted.trust)
        )
        pull = np.maximum(
            pull, loss.weight(y, response.held_out) * np.maximum(critic.surprise(y, response.held_out), 1)
        )
    removed = (fitted.trust - trust) * pull * fitted.suspicion.loudness
    return trust if removed.mean() > 0.03 else None
