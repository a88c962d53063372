"""Long searches are generators, which pause now and then so that requests are not kept waiting.

The ledger can change at a pause. They pause by count and not by time, so a run can be repeated.
"""

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")

Steps = Generator[None, None, T]


def run(steps: Generator[object, None, T]) -> T:
    """Go through without pausing."""
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            result: T = stop.value
            return result
