"""SciPy's LAPACK, called without the interpreter's lock.

The wrappers in `scipy.linalg` hold that lock, so folds on two threads would take turns.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_ROUTINES = {**cython_blas.__pyx_capi__, **cython_lapack.__pyx_capi__}


@cache
def _routine(name: str, n_arguments: int) -> Callable[..., None]:
    address = _address_of(_ROUTINES[name], _name_of(_ROUTINES[name]))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)


def call(name: str, *arguments: bytes | int | np.ndarray) -> int:
    """Run a routine in the precision of its first array. Returns LAPACK's `info`, or 0 for BLAS."""
    dtype = next(value.dtype for value in arguments if isinstance(value, np.ndarray))
    name, info = {"f": "s", "d": "d"}[dtype.char] + name, ctypes.c_int()
    pointers: list[object] = []
    for value in arguments:
        if isinstance(value, np.ndarray):
            assert value.dtype == dtype and value.flags.c_contiguous
            pointers.append(value.ctypes.data)
        else:
            pointers.append(value if isinstance(value, bytes) else ctypes.byref(ctypes.c_int(value)))
    if name in cython_lapack.__pyx_capi__:
        pointers.append(ctypes.byref(info))
    _routine(name, len(pointers))(*pointers)
    return info.value
