"""The setting `preprocess`, as a frozen step that is learned from the training rows."""

import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import prod
from typing import Any

import numpy as np

from tensorhuber._data.passes import cell_means
from tensorhuber._data.preprocessing import NARROWEST, STEPS, Preprocessing
from tensorhuber._data.samples import Samples
from tensorhuber._estimators import checks, settings

SPECTRAL = re.compile(r"wave|band|\bnm\b|emission|frequency", re.IGNORECASE)
# The median of this many samples, or cells, is the reference.
MOST_ROWS, MOST_CELLS = 500, 2**24


@contextmanager
def preprocessed(model: Any, samples: Samples) -> Iterator[tuple[Preprocessing | None, Samples]]:
    """The step that `model` asks for, and the samples after it, opened."""
    with samples.opened() as raw, ExitStack() as stack:
        step = _learned(model, raw)
        yield step, stack.enter_context(raw.transformed(step).opened()) if step else raw


def _learned(model: Any, samples: Samples) -> Preprocessing | None:
    """The spectral mode is the one named like a wavelength, or else the longest ordered one."""
    given = model.preprocess
    steps = (
        given.split(",")
        if isinstance(given, str)
        else given
        if isinstance(given, list | tuple)
        else [given] * (given is not None)
    )
    steps = tuple(str(step).strip().lower() for step in steps)
    checks.require(
        "preprocess", given, set(steps) <= set(STEPS), f"steps from {', '.join(STEPS)}, such as 'snv,d1'"
    )
    if not steps:
        return None
    shape, ordered = samples.shape[1:], settings.ordered_modes(getattr(model, "unordered", None), samples)
    named = [bool(SPECTRAL.search(name)) for name in samples.axes or [""] * len(shape)]
    mode = max(range(len(shape)), key=lambda mode: (named[mode], ordered[mode], shape[mode], mode))
    checks.require(
        "preprocess",
        given,
        shape[mode] >= NARROWEST,
        f"left out, for a spectrum has only {shape[mode]} cells",
    )
    count = min(len(samples), MOST_ROWS, max(MOST_CELLS // prod(shape), 9))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        rows = np.linspace(0, len(samples) - 1, count).astype(int)
        reference = samples.apply(
            lambda part: np.ma.median(np.ma.masked_invalid(part), axis=0).astype(float), rows
        )
    if np.ma.is_masked(reference):
        reference = reference.filled(cell_means(samples).reshape(shape))
    outside = settings.outside_mask(getattr(model, "mask", None), samples).reshape(shape)
    return Preprocessing(steps, mode, np.where(outside, np.nan, np.ma.getdata(reference)))
