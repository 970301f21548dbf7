"""A matrix with a row for each sample, seen only a block of rows at a time.

A task is a pure function of a block and of the rows that it holds. Whoever has the blocks runs it,
and joins or adds up the results. That is all that differs between memory, disk, device and cluster.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorhuber._arrays import Array, empty, host, is_tensor, product, space
from tensorhuber._threads import spread

Task = Callable[[Array, slice], Any]
Step = Callable[[Array, slice, Array], Any]

# Sums run in this many fixed lanes, so that a result does not depend on the number of threads.
LANES = 8
CACHE_CELLS = 2**20
TALL_CELLS = 2**25
DEVICE_CELLS = 2**28


class Blocks(ABC):
    """`are_views` tells whether a block costs nothing to hand out."""

    are_views: bool

    @abstractmethod
    def map(self, task: Task, tall: bool = False) -> list[Any]:
        """The results of all blocks, in order. `tall` blocks suit a task with a large operand."""

    @abstractmethod
    def sum(self, task: Task, tall: bool = False) -> Array:
        """Add up the results, each of which is a new array."""

    @abstractmethod
    def derive(self, step: Step, width: int, template: Array, keep: bool) -> "Blocks":
        """The matrix that ``step(block, rows, out)`` writes: once if `keep`, and else on every pass."""

    @abstractmethod
    def products(self, transform: Callable[[Array], Array]) -> Array:
        """``transform(X) @ X.T`` in NumPy, for a transform of rows that makes it symmetric."""

    def join(self, task: Task, tall: bool = False) -> Array:
        """The results, one above the other, in NumPy."""
        parts = self.map(task, tall)
        return host(parts[0] if len(parts) == 1 else space(parts[0]).concatenate(parts))


@dataclass(frozen=True)
class LocalBlocks(Blocks):
    """Blocks in this process. `read` takes rows counted from zero, and tasks see them from `first`."""

    read: Callable[[slice], Array]
    shape: tuple[int, int]
    memory_limit: int
    are_views: bool
    on_device: bool = False
    first: int = 0

    @classmethod
    def of(cls, matrix: Array, memory_limit: int, first: int = 0) -> "LocalBlocks":
        return cls(matrix.__getitem__, tuple(matrix.shape), memory_limit, True, is_tensor(matrix), first)

    def map(self, task: Task, tall: bool = False) -> list[Any]:
        return self._run(lambda rows: task(self.read(rows), self._shifted(rows)), self._cuts(tall))

    def sum(self, task: Task, tall: bool = False) -> Array:
        cuts = self._cuts(tall)

        def lane(start: int) -> Array:
            return add_up(task(self.read(rows), self._shifted(rows)) for rows in cuts[start::LANES])

        return add_up(self._run(lane, range(min(LANES, len(cuts)))))

    def derive(self, step: Step, width: int, template: Array, keep: bool) -> "LocalBlocks":
        source = replace(self, on_device=self.on_device or is_tensor(template))
        if keep:
            matrix = empty(template, self.shape[0], width)

            def fill(rows: slice) -> None:
                step(self.read(rows), self._shifted(rows), matrix[rows])

            source._run(fill, source._cuts(False))
            return LocalBlocks.of(matrix, self.memory_limit, self.first)

        def read(rows: slice) -> Array:
            out = empty(template, rows.stop - rows.start, width)
            step(self.read(rows), self._shifted(rows), out)
            return out

        return replace(source, read=read, shape=(self.shape[0], width), are_views=False)

    def products(self, transform: Callable[[Array], Array], other: "LocalBlocks | None" = None) -> Array:
        """With `other`, ``transform(X) @ other.T``."""
        right = other or self
        result = np.zeros((self.shape[0], right.shape[0]))
        mine, theirs = self._cuts(True, copied=True), right._cuts(True, copied=True)

        def fill(rows: slice) -> None:
            left = transform(self.read(rows))
            for columns in theirs:
                if other or columns.start >= rows.start:
                    result[rows, columns] = host(product(left, right.read(columns).T))
                if not other and columns.start > rows.start:
                    result[columns, rows] = result[rows, columns].T

        self._run(fill, mine)
        return result

    def _run(self, task: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return [task(item) for item in items] if self.on_device else spread(task, items)

    def _shifted(self, rows: slice) -> slice:
        return slice(rows.start + self.first, rows.stop + self.first)

    def _cuts(self, tall: bool, copied: bool = False) -> list[slice]:
        """Equal blocks: small enough for the processor's cache, unless tall or on a device."""
        n, total = self.shape[0], self.shape[0] * self.shape[1]
        cells = min(max(total // 64, CACHE_CELLS), 2 * CACHE_CELLS)
        if self.on_device:
            cells = DEVICE_CELLS
        elif tall:
            cells = max(min(total // (4 if copied else 2), TALL_CELLS), cells)
        if not self.are_views or copied or not (tall or self.on_device):
            cells = min(cells, max(self.memory_limit // 64, 1))
        count = max(min(n, -(-total // cells)), 1)
        if 1 < count < n:
            count += count % 2
        edges = [n * index // count for index in range(count + 1)]
        return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def add_up(parts: Any) -> Array:
    """The sum of some arrays, made in the first of them."""
    parts = iter(parts)
    total = next(parts)
    for part in parts:
        total += part
    return total
