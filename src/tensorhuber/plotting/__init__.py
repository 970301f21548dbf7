"""Figures of a fit. Each function draws on the Matplotlib axes `ax`, or on new ones, and returns them."""

from tensorhuber.plotting._fits import (
    calibration_curves,
    outlier_map,
    predicted_against_observed,
    rank_path,
    response_curve,
    roc_curves,
)
from tensorhuber.plotting._maps import coefficient_map, factor_profiles
from tensorhuber.plotting._volumes import three_planes

__all__ = [
    "calibration_curves",
    "coefficient_map",
    "factor_profiles",
    "outlier_map",
    "predicted_against_observed",
    "rank_path",
    "response_curve",
    "roc_curves",
    "three_planes",
]
