"""TensorLy's `CPRegressor`. It takes no covariates, so they are regressed out first."""

import numpy as np
from tensorly.regression import CPRegressor


def coefficients(X: np.ndarray, Z: np.ndarray, y: np.ndarray, rank: int) -> np.ndarray:
    rest = y - Z @ np.linalg.lstsq(Z, y)[0]
    return CPRegressor(rank, random_state=0, verbose=0).fit(X, rest).weight_tensor_
