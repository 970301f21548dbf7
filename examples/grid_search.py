"""Choosing the rank of the paper's estimator with scikit-learn, with covariates and two scans a subject."""

import numpy as np
from sklearn.model_selection import GridSearchCV, GroupKFold

from tensorhuber import KruskalRegressor, Samples, datasets

signal = datasets.cross()[::3, ::3]
X, Z, y = datasets.simulate(signal, 500, "contaminated", seed=0)
subjects = np.arange(500) // 2
data = Samples(X, covariates=Z, groups=subjects)

search = GridSearchCV(
    KruskalRegressor(), {"rank": [1, 2, 3]}, cv=GroupKFold(4), scoring="neg_mean_absolute_error"
)
search.fit(data, y, groups=subjects)  # scikit-learn's splitter does not see the groups inside `data`.
print(search.best_estimator_.summary())
