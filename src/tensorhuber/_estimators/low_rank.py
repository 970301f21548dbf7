"""The factors of `coef_`, and their TensorLy forms."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tensorhuber._arrays import Array
from tensorhuber._extras import needed
from tensorhuber._selection.search import Plan
from tensorhuber._structures.cp import CP

# The share of the norm of a blended map that its factors may leave out.
TOLERANCE = 0.05


def presentable(form: Any, coef: Array, plan: Plan) -> Any:
    """The form to report for `coef`. `form` is that of the low-rank candidate, if there was one."""
    if plan.structure == "auto":
        is_close = form and np.linalg.norm(form.dense() - coef.ravel()) <= TOLERANCE * np.linalg.norm(coef)
        found = CP.approximating(coef, TOLERANCE)
        return (form if is_close and form.rank < found.rank else found).canonical()
    if isinstance(form, CP):
        form = form.joined(CP.zeros(form.shape, int(np.max(plan.rank or form.rank)) - form.rank))
        # Rotating factors would undo a penalty's zeros and signs.
        return (
            form.take(np.argsort(-form.norms(), kind="stable")).balanced()
            if plan.penalty
            else form.canonical()
        )
    return form if form is None or plan.penalty else form.canonical()


class LowRankMixin:
    factors_: Any

    def to_tensorly(self, form: str | None = None) -> Any:
        """Return `factors_` as a `CPTensor` or a `TuckerTensor`, or a list of them for several responses.

        Parameters
        ----------
        form : {"cp", "tucker"}, optional
            The fitted structure's own form by default.
        """
        check_is_fitted(self, "factors_")
        if form not in (None, "cp", "tucker"):
            raise ValueError(f"form={form!r} is not valid: form must be 'cp' or 'tucker'.")
        core = getattr(self, "core_", None)
        if isinstance(core, list):
            return [_converted(*parts, form) for parts in zip(self.factors_, core)]
        return _converted(self.factors_, core, form)


def _converted(factors: Any, core: Any, form: str | None) -> Any:
    if factors is None:
        raise ValueError("This model has no factors. Fit with structure='cp' or 'tucker'.")
    tensorly, rank = needed("tensorly", "all", "to_tensorly"), factors[0].shape[1]
    if core is None and form == "tucker":
        core = np.zeros((rank,) * len(factors))
        core[(np.arange(rank),) * len(factors)] = 1
    if core is not None and form != "cp":
        return tensorly.tucker_tensor.TuckerTensor(
            (tensorly.tensor(core), [tensorly.tensor(f) for f in factors])
        )
    weights = np.ones(rank) if core is None else core.ravel()
    if core is not None:  # Each cell of the core weighs one outer product.
        factors = [factor[:, index.ravel()] for factor, index in zip(factors, np.indices(core.shape))]
    return tensorly.cp_tensor.CPTensor((tensorly.tensor(weights), [tensorly.tensor(f) for f in factors]))
