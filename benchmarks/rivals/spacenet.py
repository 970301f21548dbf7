"""nilearn's `SpaceNetRegressor` with total variation and L1. Covariates are regressed out first."""

import warnings

import numpy as np


def coefficients(X: np.ndarray, Z: np.ndarray, y: np.ndarray) -> np.ndarray:
    from nibabel import Nifti1Image
    from nilearn.decoding import SpaceNetRegressor

    volumes = X.reshape(*X.shape, *[1] * (4 - X.ndim))
    mask = Nifti1Image(np.ones(volumes.shape[1:], np.uint8), np.eye(4))
    model = SpaceNetRegressor(
        "tv-l1", mask=mask, cv=3, n_alphas=5, screening_percentile=100, standardize=False, verbose=0
    )
    with warnings.catch_warnings(action="ignore"):
        model.fit(Nifti1Image(np.moveaxis(volumes, 0, -1), np.eye(4)), y - Z @ np.linalg.lstsq(Z, y)[0])
    return model.coef_.reshape(X.shape[1:])
