"""A fixed set of timers, as a tournament tree. Its updates have no unpredictable branch, which a heap's have.

Node 1 is the root, node n has the children 2n and 2n + 1, and the second half of the array holds the timers.
"""

import numpy as np

from vecsim.core.arrays import Records
from vecsim.core.jit import inlined

TIMER = np.dtype([("time", "f8"), ("index", "i8")], align=True)
EARLIEST = 1  # the node with the earliest time. On a tie it has the lowest index


def create_timers(replica_count: int, timer_count: int) -> Records:
    """Return the nodes by [replica, node], with every timer at infinity."""
    nodes = np.zeros((replica_count, 2 << max(timer_count - 1, 0).bit_length()), TIMER)
    nodes["time"] = np.inf
    return nodes


@inlined
def set_timer(nodes: Records, index: int, time: float) -> None:
    """Set the timer `index` to `time`, which is not negative. Infinity stops it."""
    node, one = np.uint64(len(nodes) // 2 + index), np.uint64(1)
    bits = np.float64(time).view(np.int64)  # these order as the times do, and integer selects need no branch
    while True:
        nodes[node].time, nodes[node].index = np.int64(bits).view(np.float64), index
        if node == one:
            return
        sibling = nodes[node ^ one]
        sibling_bits = np.float64(sibling.time).view(np.int64)
        mask = (sibling_bits - bits - np.int64(node & one)) >> 63  # all ones if the sibling is earlier
        bits, index = bits ^ (bits ^ sibling_bits) & mask, index ^ (index ^ sibling.index) & mask
        node >>= one
