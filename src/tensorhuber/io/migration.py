"""From the fitted state of format version 1 to the fields of version 2.

Version 1 held the estimator's attributes as they were, and each record as a list of its values.
"""

from typing import Any

import numpy as np
import pandas as pd

from tensorhuber._data.samples import Samples
from tensorhuber._estimators.information import Information
from tensorhuber._screening.domain import CUTOFF, LEAST_SPREADS, POWER, Domain
from tensorhuber._screening.images import ImageModel
from tensorhuber._screening.learning import probes
from tensorhuber._screening.screen import Screen
from tensorhuber._selection.residuals import ResidualModel

# The median of a χ variable with a degree of freedom for each of four probes, and the deviation of its log.
PROBED = 1.83, 0.35
# The residual, in deviations, beyond which version 1 called y an outlier.
FENCE = 3.5


def from_version_1(state: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    fields = {name.removeprefix("_"): value for name, value in state.items()}
    fields["encoding"] = (state["schema_"] or {}).get("encoding", {})
    fields["preprocessing"] = None
    fields["geometry"] = (state["schema_"] or {}).get("geometry")
    if "feature_names_in_" in state and not state["axes_"]:
        fields["axes_"] = Samples(pd.DataFrame(0, [0], state["feature_names_in_"])).axes
    if "information" in fields:
        return fields | {"information": Information(*fields["information"])}
    maps = (state[name].reshape(-1, state["ignored_"].size) for name in ("pattern_", "coef_"))
    fields["screen"] = _screen(*fields["screen"]).with_signals(*maps)
    fields["usual_covariates"] = np.array(fields["usual_covariates"])
    coefs = np.abs(state["coef_"]).reshape(-1, state["ignored_"].size)
    fields["importance_"] = fields["screen"].by_deviation(coefs).reshape(state["coef_"].shape)
    fields["curves"] = [None]
    if "classes_" in fields:
        return fields | {"frequencies": np.full(len(state["classes_"]), 1 / len(state["classes_"]))}
    residuals = []
    for ((scale, *_), bias, _, spread), errors in zip(fields["critics"], fields["errors"].T):
        shift = bias * (settings["loss"] == "quantile")
        fences = bias - shift + FENCE * scale * np.array([-1, 1])
        residuals.append(ResidualModel(np.zeros(1), np.ones(1), shift, errors, fences, spread))
    return fields | {"residuals": residuals}


def _screen(*values: Any) -> Screen:
    """It had no principal images, so all of an image is orthogonal distance."""
    model, ordered, ignored, centre, unit, marginal, conditional, limits, usual, spread, detects = values
    model, marginal = ImageModel(*model), np.where(ignored, np.float32(1), marginal)
    none = np.empty((0, len(centre)), np.float32)
    maps, blank = probes(model, marginal, centre, marginal / unit * ~ignored)
    size, roughness = np.exp(usual) * [np.linalg.norm(marginal[~ignored]), PROBED[0]]
    medians = np.array([1, size, roughness, 1 / np.hypot(roughness, np.linalg.norm(blank))])
    # Its cutoffs were on the logs.
    reach = np.exp(POWER * CUTOFF * np.array([0, spread[0], np.hypot(spread[1], PROBED[1]), 0]))
    spread = np.maximum((reach - 1) / CUTOFF, LEAST_SPREADS)
    domain = Domain(none, np.empty(0), maps, blank, medians, spread, spread)
    limits = np.asarray(limits)[[0, 1, 0]]
    return Screen(model, domain, ordered, ignored, centre, unit, marginal, conditional, limits, none, detects)
