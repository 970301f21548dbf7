"""Haufe's pattern: where in the images an effect lies."""

from tensorhuber._arrays import Array
from tensorhuber._data.passes import correlations
from tensorhuber._data.store import Store
from tensorhuber._solvers.batch import Projection
from tensorhuber._structures.covariates import Covariates


def pattern(store: Store, image: Array, Z: Array, weights: Array) -> Array:
    """Each cell's covariance, in X's units, with what the covariates leave of the scores `image`."""
    basis = Covariates.of(Z, weights, True).basis
    rest = Projection(basis, weights).residuals(image - image[..., weights.argmax(), None])
    return correlations(store, weights * rest / weights.sum()) * store.unit
