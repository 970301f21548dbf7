"""Robust regression on images, volumes and spectra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorhuber._data.samples import Samples
    from tensorhuber._estimators.classifier import TensorClassifier
    from tensorhuber._estimators.kruskal import KruskalRegressor
    from tensorhuber._estimators.regressor import TensorRegressor
    from tensorhuber._inference.evaluation import evaluate
    from tensorhuber._inference.significance import significance_map
    from tensorhuber.io.models import load, save

__all__ = [
    "KruskalRegressor",
    "Samples",
    "TensorClassifier",
    "TensorRegressor",
    "evaluate",
    "load",
    "save",
    "significance_map",
]

# Names load on first use, so that the command starts without importing scikit-learn.
_HOMES = {
    "KruskalRegressor": "_estimators.kruskal",
    "Samples": "_data.samples",
    "TensorClassifier": "_estimators.classifier",
    "TensorRegressor": "_estimators.regressor",
    "evaluate": "_inference.evaluation",
    "significance_map": "_inference.significance",
    "load": "io.models",
    "save": "io.models",
}
_MODULES = ("datasets", "io", "plotting")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES, "__version__"]
