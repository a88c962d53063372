"""Keeps the garbage collector's pauses short, and the process no larger than it needs to be."""

import ctypes
import gc

# The ledger is many long-lived objects with no cycles. At the default thresholds the collector
# would walk them all every few seconds, in the middle of a filter call. At these, the two young
# generations stay small enough to walk in a few milliseconds.
GC_THRESHOLDS = (2_000, 1, 50_000)

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Only glibc has it.


def tune_collector() -> None:
    gc.freeze()
    gc.set_threshold(*GC_THRESHOLDS)


async def collect_young() -> None:
    """Objects that replace older ones do not count towards a threshold, so they would pile up."""
    gc.collect(1)


async def trim_heap() -> None:
    """glibc keeps what is freed in the middle of its heap, such as closed connections' buffers."""
    if _malloc_trim:
        _malloc_trim(0)
