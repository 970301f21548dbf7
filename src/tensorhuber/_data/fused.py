"""A compiled kernel that contracts a block from both sides in one read of X."""

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._data.thin import compiled, frozen


def contract_both(block: Array, first: Array, rest: Array) -> tuple[Array, Array]:
    head, sums = (np.empty((len(block), *factor.shape), block.dtype) for factor in (first, rest))
    _kernel(frozen(block), first, rest, head, sums)
    return head, sums


@compiled
def _kernel(block: Array, first: Array, rest: Array, head: Array, sums: Array) -> None:
    n, depth, cells = block.shape
    zero = block.dtype.type(0)
    # Four slabs at a time share the loads of the factors. Taken a quarter apart, they form four
    # long streams that the processor prefetches; four neighbours took up to twice as long.
    quarter = (depth + 3) // 4
    for s in range(n):
        sums[s] = zero
        for i0 in range(quarter):
            # Past the last slab, repeat the first with a weight of zero.
            i1 = i0 + quarter if i0 + quarter < depth else i0
            i2 = i0 + 2 * quarter if i0 + 2 * quarter < depth else i0
            i3 = i0 + 3 * quarter if i0 + 3 * quarter < depth else i0
            for r in range(len(first)):
                a0 = first[r, i0]
                a1 = first[r, i1] if i1 > i0 else zero
                a2 = first[r, i2] if i2 > i0 else zero
                a3 = first[r, i3] if i3 > i0 else zero
                d0 = d1 = d2 = d3 = zero
                for m in range(cells):
                    x0, x1, x2, x3 = block[s, i0, m], block[s, i1, m], block[s, i2, m], block[s, i3, m]
                    weight = rest[r, m]
                    d0 += x0 * weight
                    d1 += x1 * weight
                    d2 += x2 * weight
                    d3 += x3 * weight
                    sums[s, r, m] += a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3
                head[s, r, i3], head[s, r, i2], head[s, r, i1], head[s, r, i0] = d3, d2, d1, d0
