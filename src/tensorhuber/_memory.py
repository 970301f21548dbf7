"""How much memory blocks and working copies of X may take."""

import re
from contextlib import suppress
from functools import cache
from numbers import Real
from pathlib import Path

import psutil


def memory_bytes(limit: float | str | None) -> int:
    """Read a limit such as 2**30, "500MB" or "2 GiB". None gives half of what the process can have."""
    if limit is None:
        return _allowed() // 2
    size = float(limit) if isinstance(limit, Real) else 0.0
    if isinstance(limit, str) and (
        parts := re.fullmatch(r"(\d+\.?\d*) *([kmgt]?)(i?)b?", limit.strip().lower())
    ):
        size = float(parts[1]) * (1024 if parts[3] else 1000) ** " kmgt".index(parts[2] or " ")
    if not 1 <= size < 2**63:
        raise ValueError(
            f"memory_limit={limit!r} is not valid: give a number of bytes, or a size such as '2GB'."
        )
    return int(size)


def cgroup_limits(root: Path) -> list[int]:
    """The limits of the process's control groups and all their ancestors, in versions 1 and 2."""
    limits, lines = [], []
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controllers and "memory" not in controllers.split(","):
            continue
        own, name = Path(group.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):  # A container sees only some of them, and "max" is no limit.
                limits.append(int((root / "sys/fs/cgroup" / controllers / folder / name).read_text()))
    return limits


@cache
def _allowed() -> int:
    limits = [psutil.virtual_memory().total, *cgroup_limits(Path("/"))]
    if hasattr(psutil, "RLIMIT_DATA"):
        limits += [psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_DATA, psutil.RLIMIT_AS)]
    return int(min(limit for limit in limits if limit > 0))
