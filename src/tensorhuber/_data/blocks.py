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

from tensorhuber._arrays import Array, DeviceArray, empty, host, is_tensor, space
from tensorhuber._threads import spread

Task = Callable[[DeviceArray, slice], Any]
Step = Callable[[DeviceArray, slice, DeviceArray], Any]

# Sums run in this many fixed lanes, so that a result does not depend on the number of threads.
LANES = 8
CACHE_CELLS = 2**20
TALL_CELLS = 2**25
DEVICE_CELLS = 2**28
PANEL_CELLS = 2**27
WIDE_PRODUCT = 2**11


class Blocks(ABC):
    """`are_views` tells whether a block costs nothing to hand out."""

    are_views: bool

    @abstractmethod
    def map(self, task: Task, tall: bool = False) -> list[Any]:
        """The results of all blocks, in order. `tall` blocks suit a task with a large operand."""

    @abstractmethod
    def sum(self, task: Task, tall: bool = False) -> DeviceArray:
        """Add up the results, each of which is a new array."""

    @abstractmethod
    def derive(self, step: Step, width: int, template: DeviceArray, keep: bool) -> Blocks:
        """The matrix that ``step(block, rows, out)`` writes: once if `keep`, and else on every pass."""

    @abstractmethod
    def products(self, parts: Sequence[slice], offset: DeviceArray = None) -> Array:
        """``X[:, part] @ X[:, part].T`` for each part, in NumPy, with any `offset` taken from each row."""

    def join(self, task: Task, tall: bool = False) -> Array:
        """The results, one above the other, in NumPy."""
        parts = self.map(task, tall)
        return host(parts[0] if len(parts) == 1 else space(parts[0]).concatenate(parts))


@dataclass(frozen=True)
class LocalBlocks(Blocks):
    """Blocks in this process. `read` takes rows counted from zero, and tasks see them from `first`."""

    read: Callable[[slice], DeviceArray]
    shape: tuple[int, int]
    memory_limit: int
    are_views: bool
    on_device: bool = False
    first: int = 0

    @classmethod
    def of(cls, matrix: DeviceArray, memory_limit: int, first: int = 0) -> LocalBlocks:
        return cls(matrix.__getitem__, tuple(matrix.shape), memory_limit, True, is_tensor(matrix), first)

    def map(self, task: Task, tall: bool = False) -> list[Any]:
        return self._run(lambda rows: task(self.read(rows), self._shifted(rows)), self._cuts(tall))

    def sum(self, task: Task, tall: bool = False) -> DeviceArray:
        cuts = self._cuts(tall)

        def lane(start: int) -> Array:
            return add_up(task(self.read(rows), self._shifted(rows)) for rows in cuts[start::LANES])

        return add_up(self._run(lane, range(min(LANES, len(cuts)))))

    def derive(self, step: Step, width: int, template: DeviceArray, keep: bool) -> LocalBlocks:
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

    def products(
        self, parts: Sequence[slice], offset: DeviceArray = None, other: LocalBlocks | None = None
    ) -> Array:
        """With `other`, its rows stand on the right."""
        right = other or self
        result = np.zeros((len(parts), self.shape[0], right.shape[0]))
        theirs = right._panels()
        for rows in self._panels():
            left = self._whole(rows)
            for columns in theirs if other else [cut for cut in theirs if cut.start >= rows.start]:
                is_diagonal = not other and columns == rows
                block = left if is_diagonal else right._whole(columns)
                tiles = [self._product(left, block, part, offset) for part in parts]
                result[:, rows, columns] = (
                    host(space(left).stack(tiles)) if len(tiles) > 1 else host(tiles[0])
                )
                if not (other or is_diagonal):
                    result[:, columns, rows] = result[:, rows, columns].mT
        return result

    def _product(
        self, left: DeviceArray, right: DeviceArray, part: slice, offset: DeviceArray
    ) -> DeviceArray:
        """Threads take stretches of the columns, so each product of a block with itself stays symmetric."""
        start, stop, _ = part.indices(left.shape[1])
        count = -(-(stop - start) // (DEVICE_CELLS // len(left) if self.on_device else WIDE_PRODUCT))
        cuts = _even_cuts(stop - start, count if offset is not None else min(count, LANES))

        def one(cut: slice) -> DeviceArray:
            cut = slice(start + cut.start, start + cut.stop)
            ours = left[:, cut] if offset is None else left[:, cut] - offset[cut]
            theirs = (
                ours if right is left else right[:, cut] if offset is None else right[:, cut] - offset[cut]
            )
            return ours @ theirs.T

        lanes = self._run(lambda lane: add_up(map(one, cuts[lane::LANES])), range(min(LANES, len(cuts))))
        return add_up(lanes)

    def _panels(self) -> list[slice]:
        """As few blocks as memory allows, since each is made anew for every other one."""
        cells = max(min(self.memory_limit // 32, PANEL_CELLS * (8 if self.on_device else 1)), 1)
        return _even_cuts(self.shape[0], min(self.shape[0], -(-self.shape[0] * self.shape[1] // cells)))

    def _whole(self, rows: slice) -> DeviceArray:
        """Many rows, made a cache-sized block at a time."""
        cuts = replace(self, shape=(rows.stop - rows.start, self.shape[1]))._cuts(False)
        if self.are_views or len(cuts) == 1:
            return self.read(rows)
        out = empty(self.read(slice(rows.start, rows.start + 1)), rows.stop - rows.start, self.shape[1])

        def fill(cut: slice) -> None:
            out[cut] = self.read(slice(rows.start + cut.start, rows.start + cut.stop))

        self._run(fill, cuts)
        return out

    def _run(self, task: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return [task(item) for item in items] if self.on_device else spread(task, items)

    def _shifted(self, rows: slice) -> slice:
        return slice(rows.start + self.first, rows.stop + self.first)

    def _cuts(self, tall: bool) -> list[slice]:
        """Equal blocks: small enough for the processor's cache, unless tall or on a device."""
        n, total = self.shape[0], self.shape[0] * self.shape[1]
        cells = min(max(total // 64, CACHE_CELLS), 2 * CACHE_CELLS)
        if self.on_device:
            cells = DEVICE_CELLS
        elif tall:
            cells = max(min(total // 2, TALL_CELLS), cells)
        if not self.are_views or not (tall or self.on_device):
            cells = min(cells, max(self.memory_limit // 64, 1))
        count = max(min(n, -(-total // cells)), 1)
        if 1 < count < n:
            count += count % 2
        return _even_cuts(n, count)


def _even_cuts(length: int, count: int) -> list[slice]:
    edges = [length * index // count for index in range(count + 1)]
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def add_up(parts: Any) -> DeviceArray:
    """The sum of some arrays, made in the first of them."""
    parts = iter(parts)
    total = next(parts)
    for part in parts:
        total += part
    return total
