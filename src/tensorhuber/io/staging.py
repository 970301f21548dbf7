"""Writing a set of results so that a failure leaves the earlier set whole."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def replacing(folder: Path, names: re.Pattern[str], overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` if the block succeeds.

    `names` matches all the files that a set of results can have. Nothing else in `folder` is touched.
    """
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file, not a folder. Choose another --out.")
    earlier = sorted(path.name for path in folder.glob("*") if names.fullmatch(path.name))
    if earlier and not overwrite:
        raise ValueError(f"{folder / earlier[0]} exists already. Add --overwrite, or choose another --out.")
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with TemporaryDirectory(dir=folder, prefix=".tensorhuber-") as scratch, ExitStack() as undo:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            old.mkdir()
            yield new
            moves = [(folder / name, old / name) for name in earlier]
            for source, target in moves + [(path, folder / path.name) for path in new.iterdir()]:
                undo.callback(_move_back, source, target)
                source.replace(target)
            undo.pop_all()
    finally:
        if is_new:
            with suppress(OSError):  # It is removed only if nothing was written.
                folder.rmdir()


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=".tensorhuber-") as scratch:
        yield Path(scratch, path.name)
        Path(scratch, path.name).replace(path)


def _move_back(source: Path, target: Path) -> None:
    if not source.exists():
        target.replace(source)
