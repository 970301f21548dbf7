"""Writing results so that nothing is lost: no input, no file of the user's, and no other run's results."""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from os.path import lexists
from pathlib import Path

from filelock import FileLock, Timeout

# It lists under "files" all that a run wrote.
SUMMARY = "summary.json"


def written(folder: Path, unlisted: Iterable[str] = ()) -> list[str]:
    """The files that an earlier run wrote in `folder`. If its summary has no list, they are `unlisted`."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        summary = json.loads((folder / SUMMARY).read_bytes())
        if "tensorhuber" in summary["versions"]:
            return sorted({*summary.get("files", unlisted)} & {path.name for path in folder.iterdir()})
    return []


def protect(inputs: Sequence[Path], targets: Iterable[Path]) -> None:
    """Refuse a target that is an input under any name, or lies within one."""

    def identity(path: Path) -> tuple[int, int] | None:
        return (path.stat().st_dev, path.stat().st_ino) if path.exists() else None

    known = {identity(path): path for path in inputs if path.exists()}
    for target in targets:
        for place in (target, *target.resolve().parents):
            if source := known.get(identity(place)):
                raise ValueError(f"Writing {target} would change the input {source}. Choose another --out.")


@contextmanager
def replacing(folder: Path, names: Sequence[str], inputs: Sequence[Path], overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder whose files, among `names`, replace earlier results if the block succeeds."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file, not a folder. Choose another --out.")

    def earlier() -> list[str]:
        own = written(folder, names)
        protect(inputs, [folder / name for name in (*own, *names)])
        if foreign := [name for name in names if name not in own and lexists(folder / name)]:
            raise ValueError(
                f"{folder / foreign[0]} exists already, and no earlier fit wrote it. "
                "Move it, or choose another --out."
            )
        if own and not overwrite:
            raise ValueError(f"{folder / own[0]} exists already. Add --overwrite, or choose another --out.")
        return own

    with _scratch(folder / SUMMARY, wait=False) as scratch, ExitStack() as undo:
        earlier()
        new, old = scratch / "new", scratch / "old"
        new.mkdir()
        old.mkdir()
        yield new
        # The summary leaves last and arrives first, so that it lists what is there whenever a run is killed.
        moves = [(folder / name, old / name) for name in sorted(earlier(), key=SUMMARY.__eq__)]
        moves += [(path, folder / path.name) for path in sorted(new.iterdir(), key=(new / SUMMARY).__ne__)]
        for source, target in moves:
            undo.callback(_move_back, source, target)
            source.replace(target)
        undo.pop_all()


@contextmanager
def replacing_file(path: Path, wait: bool = True) -> Iterator[Path]:
    """Yield a scratch path that becomes `path`, with any file made beside it, if the block succeeds."""
    with _scratch(path, wait) as scratch:
        yield scratch / path.name
        for file in scratch.iterdir():
            file.replace(path.parent / file.name)


@contextmanager
def _scratch(target: Path, wait: bool) -> Iterator[Path]:
    """The one scratch folder of `target`. Its lock ends with the process, so a killed run's is cleared."""
    folder, is_new = target.parent, not target.parent.exists()
    folder.mkdir(parents=True, exist_ok=True)
    scratch = folder / f".tensorhuber-{sha256(bytes(Path(target.name.casefold()))).hexdigest()[:12]}"
    lock = FileLock(f"{scratch}.lock", blocking=wait)
    try:
        lock.acquire()
    except Timeout:
        raise ValueError(f"Another run is writing {target}. Wait for it, or choose another --out.") from None
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        with suppress(OSError):  # filelock notices a lock file that went while it waited.
            Path(lock.lock_file).unlink()
        lock.release()
        if is_new:
            with suppress(OSError):  # It is removed only if nothing was written.
                folder.rmdir()


def _move_back(source: Path, target: Path) -> None:
    if not source.exists():
        target.replace(source)
