"""The data options that `fit` and `predict` share."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensorhuber._data.samples import Samples
from tensorhuber._extras import needed
from tensorhuber.io.study import Study, read_study


def study_of(options: Namespace, **more: Any) -> Study:
    refuse(
        options, ("clouds", "window", "max_pixels"), "is only for a scene, with --labels or a .tif as --out"
    )
    images = options.images[0] if len(options.images) == 1 else options.images or None
    names = ("id", "paths", "variable", "sample_axis", "memory_limit")
    return read_study(images, options.table, **{name: getattr(options, name) for name in names}, **more)


def refuse(options: Namespace, names: tuple[str, ...], cause: str) -> None:
    for name in names:
        if getattr(options, name, None) not in (None, []):
            raise ValueError(f"--{name.replace('_', '-')} {cause}. Leave it out.")


@contextmanager
def placed(samples: Samples, scheduler: str | None) -> Iterator[Samples]:
    """The samples, on the cluster if there is one."""
    if scheduler is None:
        yield samples
        return
    with needed("distributed", "dask", "--scheduler").Client(scheduler, timeout=10):
        yield samples.on_cluster()
