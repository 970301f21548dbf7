"""The named fields of a model file, in format version 2. docs/model-format.md says what each means."""

from typing import Any

from tensorhuber._data.preprocessing import Preprocessing
from tensorhuber._estimators.classifier import TensorClassifier
from tensorhuber._estimators.information import Information
from tensorhuber._estimators.kruskal import KruskalRegressor
from tensorhuber._estimators.regressor import TensorRegressor
from tensorhuber._screening.domain import Domain
from tensorhuber._screening.images import ImageModel
from tensorhuber._screening.screen import Screen
from tensorhuber._selection.residuals import ResidualModel
from tensorhuber._structures.curve import Curve, Term

VERSION = 2

_COMMON = (
    "coef_ pattern_ intercept_ covariate_coef_ scale_ factors_ ignored_ n_iter_ n_features_in_ "
    "feature_names_in_ axes_ covariate_names_ schema_ encoding geometry "
    "preprocessing "
)
_SELF_TUNING = (
    "blend_ selection_ rank_ core_ strength_ outliers_ damaged_ diagnosis_ screen usual_covariates "
    "importance_ curves "
)

# For each estimator, its fitted fields. One whose name has no trailing underscore is a private attribute.
ESTIMATORS: dict[str, tuple[Any, list[str]]] = {
    "KruskalRegressor": (KruskalRegressor, (_COMMON + "criterion_ information").split()),
    "TensorRegressor": (TensorRegressor, (_COMMON + _SELF_TUNING + "is_counts residuals").split()),
    "TensorClassifier": (TensorClassifier, (_COMMON + _SELF_TUNING + "classes_ frequencies").split()),
}
OPTIONAL = {"feature_names_in_"}

RECORDS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "screen": (
        Screen,
        (
            "model",
            "domain",
            "ordered",
            "ignored",
            "centre",
            "unit",
            "marginal",
            "conditional",
            "limits",
            "signals",
            "detects",
        ),
    ),
    "image model": (ImageModel, ("shape", "axes", "variances")),
    "domain": (Domain, ("components", "deviations", "probes", "blank", "usual", "spread", "first_spread")),
    "residual model": (ResidualModel, ("knots", "scales", "bias", "errors", "fences", "spread")),
    "preprocessing": (Preprocessing, ("steps", "mode", "reference")),
    "curve": (Curve, ("maps", "terms", "kept", "slopes", "level", "leading")),
    "term": (Term, ("view", "centre", "factor", "reach", "frequencies", "amplitudes", "weights")),
    "information": (Information, ("factors", "gram", "to_user", "gain", "total", "inside", "energy")),
}

# Together these columns of `diagnosis_` give each training response, and for classes either one nearly does.
WITHHELD = "^(prediction|residual)"


def attribute(field: str) -> str:
    return field if field.endswith("_") else f"_{field}"
