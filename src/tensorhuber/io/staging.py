"""Writing a set of results so that a failure leaves the earlier set whole."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def replacing(folder: Path, names: Sequence[str], overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` if the block succeeds.

    `names` are all the files that a set of results can have. Nothing else in `folder` is touched.
    """
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file, not a folder. Choose another --out.")
    earlier = [name for name in names if (folder / name).exists()]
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


def _move_back(source: Path, target: Path) -> None:
    if not source.exists():
        target.replace(source)
