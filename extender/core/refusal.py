"""Why a node cannot take a pod. The text has no node names, so the scheduler's tallies merge."""

from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from extender.core.board import Board
from extender.core.words import gpus


class Cause(Enum):
    """A bounded set, fit for a metric's label."""

    BAD_POD = "bad_pod"
    UNKNOWN_NODE = "unknown_node"
    BAD_RECORD = "bad_record"
    BLOCKED = "blocked"
    OTHER_RESOURCE = "other_resource"
    NO_SUCH_SIZE = "no_such_size"
    WITHHELD = "withheld"
    UNAVAILABLE = "unavailable"
    HELD = "held"
    FRAGMENTED = "fragmented"
    FULL = "full"
    GANG = "gang"


class Refusal(NamedTuple):
    cause: Cause
    text: str
    eviction_may_help: bool = False


UNKNOWN_NODE = Refusal(Cause.UNKNOWN_NODE, "fabricfit has not seen this node yet")


@lru_cache(maxsize=1 << 14)
def diagnose(
    table: Board, offered: Board, used: int, withheld: int, held: int, size: int
) -> Refusal:
    """Name what stands in the way on a node that is open but has no free set of this size."""
    if size not in table.sizes:
        sizes = ", ".join(map(str, table.sizes))
        choices = f"sizes are {sizes}" if sizes else "the node has none"
        return Refusal(Cause.NO_SUCH_SIZE, f"no {size}-GPU partition; {choices}")
    clearable = offered.fits(withheld | held, size)
    if offered.fits(used | withheld, size):
        return Refusal(Cause.HELD, "the partition is held for another pod", clearable)
    if not offered.fits(0, size) or table.fits(used | withheld, size):
        return Refusal(Cause.UNAVAILABLE, "the partition is unavailable or not active", clearable)
    if table.fits(used, size) or not offered.fits(withheld, size):
        return Refusal(Cause.WITHHELD, "the partition has a withheld chip", clearable)
    free = table.width - (used | withheld).bit_count()
    if free >= size:
        return Refusal(Cause.FRAGMENTED, f"{gpus(free)} free, but not as one partition", clearable)
    return Refusal(Cause.FULL, f"only {gpus(free)} free" if free else "no GPU is free", clearable)
