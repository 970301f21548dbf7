"""Where the passes run: in NumPy, or on a device of PyTorch's."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tensorhuber._arrays import DeviceArray
from tensorhuber._data.samples import Samples
from tensorhuber._extras import needed


def find_device(setting: Any, samples: Samples) -> Any:
    """The PyTorch device for an estimator's `device`, or None for NumPy."""
    if setting is None or (isinstance(setting, str) and setting == "cpu"):
        return samples.tensor_device if setting is None else None
    if not str(setting).startswith(("cuda", "cpu")):
        raise ValueError(
            f"device={setting!r} is not valid: device must be None, 'cpu', 'cuda' or a torch.device."
        )
    if samples.is_on_cluster:
        raise ValueError(
            f"device={setting!r}, but X lies on a Dask cluster, whose workers use none. Leave it out."
        )
    torch = needed("torch", "gpu", f"device={setting!r}")
    try:
        device = torch.device(setting)
    except RuntimeError as error:
        raise ValueError(
            f"device={setting!r} is not valid ({error}). Write it as 'cuda' or 'cuda:0'."
        ) from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device={setting!r}, "
            f"but PyTorch {torch.__version__} finds {torch.cuda.device_count()} CUDA GPUs. "
            "Check the driver and that PyTorch is a CUDA build, or leave device out."
        )
    return device


def template_on(device: Any, dtype: DTypeLike) -> DeviceArray:
    """An empty array that stands for a place and a type."""
    template = np.empty(0, dtype)
    return template if device is None else needed("torch", "gpu", "A device").from_numpy(template).to(device)


def room_on(device: Any, memory_limit: int) -> int:
    """The bytes that a working copy of X may take."""
    if device is None or device.type == "cpu":
        return memory_limit // 2
    cuda = needed("torch", "gpu", "A device").cuda
    return int(
        0.6 * (cuda.mem_get_info(device)[0] + cuda.memory_reserved(device) - cuda.memory_allocated(device))
    )
