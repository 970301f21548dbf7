"""`verbose`: the solvers' log messages, shown for the length of one fit."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def showing_progress(verbose: bool | int) -> Iterator[None]:
    """Write the package's progress messages to standard error if `verbose`."""
    if not verbose:
        yield
        return
    logger, handler = logging.getLogger("tensorhuber"), logging.StreamHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
