"""Blocks on the workers of a Dask cluster.

A round costs more with every shard, so there is about one for each thread. Every shard is the
result of a task, never scattered data, so that the scheduler can rebuild what a lost worker held.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._data import sources
from tensorhuber._data.blocks import Blocks, LocalBlocks, Step, Task, add_up

SHARD_BYTES = 2**31


def _client() -> Any:
    from distributed import get_client

    try:
        return get_client()
    except ValueError as error:
        raise ValueError(
            "X is a Dask array, but there is no distributed.Client. Start one, or pass X.compute()."
        ) from error


def spread_out(source: Any) -> Any:
    """A Dask array of `source`. Workers open files themselves. Only an array in memory is sent."""
    import dask.array as da
    from dask import delayed

    n = source.shape[0]
    count = min(n, max(sum(_client().nthreads().values()), -(-prod(source.shape) // 2**26)))
    parts = []
    for start, stop in itertools.pairwise(n * index // count for index in range(count + 1)):
        read = delayed(sources.reader(source, slice(start, stop)), pure=False)()
        parts.append(da.from_delayed(read, (stop - start, *source.shape[1:]), sources.cell_type(source)))
    return da.concatenate(parts)


def persisted(array: Any, memory_limit: int) -> Any:
    """`array` in a few equal shards of whole samples, held by the workers in turn."""
    import dask.array as da

    client, n = _client(), array.shape[0]
    client.wait_for_workers(1)
    seats = [worker for worker, threads in sorted(client.nthreads().items()) for _ in range(threads)]
    count = min(n, len(seats) * -(-array.nbytes // (len(seats) * min(SHARD_BYTES, memory_limit))))
    edges = [n * index // count for index in range(count + 1)]
    shards = [
        client.persist(
            array[start:stop].rechunk(-1).map_blocks(_packed, meta=np.empty((0,) * array.ndim, array.dtype)),
            workers=[seat],
            allow_other_workers=True,
        )
        for (start, stop), seat in zip(itertools.pairwise(edges), itertools.cycle(seats))
    ]
    return da.concatenate(shards)


def apply(task: Callable[[Array], Any], array: Any) -> Any:
    """``task(array)``, on one worker."""
    from dask import delayed

    return _client().compute(delayed(lambda block: task(_packed(block)))(array)).result()


@dataclass(frozen=True)
class Shards(Blocks):
    """`parts` are futures of matrices, whose first rows are `starts`. `steps` run on every pass."""

    parts: tuple[Any, ...]
    starts: tuple[int, ...]
    memory_limit: int
    steps: tuple[Any, ...] = ()
    are_views: bool = True

    @classmethod
    def of(cls, array: Any, memory_limit: int) -> Shards:
        array = array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
        parts = _client().compute(list(array.to_delayed(optimize_graph=False).ravel()), optimize_graph=False)
        return cls(tuple(parts), (0, *itertools.accumulate(array.chunks[0][:-1])), memory_limit)

    def map(self, task: Task, tall: bool = False) -> list[Any]:
        parts = _client().gather(self._submit(lambda blocks: blocks.map(task, tall)))
        return [result for part in parts for result in part]

    def sum(self, task: Task, tall: bool = False) -> Array:
        parts = _client().gather(self._submit(lambda blocks: blocks.sum(task, tall)))
        return add_up([parts[0].copy(), *parts[1:]])

    def derive(self, step: Step, width: int, template: Array, keep: bool) -> Shards:
        if not keep:
            # As a task's result, a large step travels once and not with every round.
            held = _client().submit(lambda: (step, width, template), pure=False)
            return replace(self, steps=(*self.steps, held), are_views=False)
        parts = self._submit(lambda blocks: blocks.derive(step, width, template, True).read(slice(None)))
        return Shards(tuple(parts), self.starts, self.memory_limit)

    def products(self, parts: Sequence[slice], offset: Any = None) -> Array:
        limit, shards = self.memory_limit, list(zip(self.parts, self.starts))

        def tile(
            steps: list[Any], left: tuple[Array, int], right: tuple[Array, int], half: int | None
        ) -> Array:
            if half is None:
                return _local(*left, limit, steps).products(parts, offset)
            part, first = np.array_split(left[0], 2)[half], left[1] + half * -(-len(left[0]) // 2)
            return _local(part, first, limit, steps).products(parts, offset, _local(*right, limit, steps))

        # A tile off the diagonal is twice the work of one on it, so it is made in halves.
        every = range(len(shards))
        futures = {
            (i, j): [
                _client().submit(tile, list(self.steps), shards[i], shards[j], half, pure=False)
                for half in ([None] if i == j else range(min(self.starts[i + 1] - self.starts[i], 2)))
            ]
            for i, j in itertools.combinations_with_replacement(every, 2)
        }
        tiles = {pair: np.concatenate(halves, axis=1) for pair, halves in _client().gather(futures).items()}
        return np.block([[tiles[i, j] if i <= j else tiles[j, i].mT for j in every] for i in every])

    def _submit(self, work: Callable[[LocalBlocks], Any]) -> list[Any]:
        limit = self.memory_limit

        def run(part: Array, start: int, steps: list[Any]) -> Any:
            return work(_local(part, start, limit, steps))

        return _client().map(run, self.parts, self.starts, steps=list(self.steps), pure=False)


def _packed(block: Array) -> Array:
    return np.ascontiguousarray(sources.read(block, slice(None)))


def _local(part: Array, start: int, memory_limit: int, steps: list[Any]) -> LocalBlocks:
    blocks = LocalBlocks.of(_packed(part).reshape(len(part), part[:1].size), memory_limit, start)
    for step, width, template in steps:
        blocks = blocks.derive(step, width, template, keep=False)
    return blocks
