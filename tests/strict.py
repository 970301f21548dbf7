"""A stand-in for a GPU: CPU tensors that refuse what CUDA's would, and count their transfers."""

from collections import Counter

import numpy as np
import pytest

torch = pytest.importorskip("torch")
tree_leaves, tree_map = torch.utils._pytree.tree_leaves, torch.utils._pytree.tree_map

# Any index but none marks a CPU device as the stand-in.
DEVICE = torch.device("cpu", 1)
READS = {"cpu", "item", "tolist", "__bool__", "__float__", "__int__", "__index__"}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @property
    def device(self):
        return DEVICE

    def __array__(self, *_, **__):
        raise TypeError("A device's tensor was converted to NumPy without .cpu().")


class StrictDevice(torch.overrides.TorchFunctionMode):
    """Within it, `transfers` counts those "up" to the device and "down" from it."""

    def __init__(self):
        super().__init__()
        self.transfers = Counter()

    def __torch_function__(self, function, _, arguments=(), settings=None):
        name, leaves = function.__name__, tree_leaves((arguments, settings))
        here = [leaf for leaf in leaves if isinstance(leaf, OnDevice)]
        there = [leaf for leaf in leaves if isinstance(leaf, np.ndarray) or type(leaf) is torch.Tensor]
        goes_up = any(isinstance(leaf, torch.device) and leaf == DEVICE for leaf in leaves)
        if here and name == "numpy":
            raise TypeError("A device's tensor was converted to NumPy without .cpu().")
        # CUDA takes indices and scalars from the host, and nothing else.
        indices = tree_leaves(arguments[1]) if name in ("__getitem__", "__setitem__") else []
        if here and any(leaf.ndim and not any(leaf is index for index in indices) for leaf in there):
            raise TypeError(f"{name} mixes tensors of the device and the host.")
        self.transfers["up"] += bool(
            (here or goes_up) and any(leaf.ndim and min(leaf.shape) for leaf in there)
        )
        self.transfers["down"] += bool(here and name in READS and here[0].numel())
        result = function(*arguments, **settings or {})
        if not (here or goes_up):
            return result
        kind = torch.Tensor if name == "cpu" else OnDevice
        return tree_map(
            lambda leaf: leaf.as_subclass(kind) if isinstance(leaf, torch.Tensor) else leaf, result
        )
