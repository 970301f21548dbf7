"""Logistic regression as a careful user would run it: holes mean-filled, X scaled, and tuned."""

import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold, StratifiedKFold

from benchmarks.rivals.tuned import filled, scaled


def logistic(X, y, groups, new, scoring="roc_auc") -> np.ndarray:
    """Scores, from the better of scaling all cells alike and scaling each one."""
    splitter = StratifiedKFold(5, shuffle=True, random_state=0) if groups is None else StratifiedGroupKFold(5)
    found = []
    for by_cell in (False, True):
        train, test = np.split(scaled(filled(X, new), len(X), by_cell), [len(X)])
        search = GridSearchCV(
            LogisticRegression(max_iter=300), {"alpha": np.logspace(4, -2, 7)}, cv=splitter, scoring=scoring
        )
        with warnings.catch_warnings(action="ignore"):
            search.fit(train, y, **({} if groups is None else {"groups": groups}))
        found.append((search.best_score_, search.decision_function(test)))
    return max(found, key=lambda pair: pair[0])[1]
