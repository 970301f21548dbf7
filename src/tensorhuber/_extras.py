"""Optional dependencies."""

from importlib import import_module
from typing import Any


def needed(module: str, extra: str, purpose: str) -> Any:
    """Import `module`, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'{purpose} needs {error.name}. Install it with: pip install "tensorhuber[{extra}]" '
            f'(in a clone, pip install ".[{extra}]").'
        ) from error
