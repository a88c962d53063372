"""Waiting for conditions instead of sleeping."""

import time
from collections.abc import Callable
from typing import TypeVar

from extender.lab.errors import LabError, WaitTimeout

T = TypeVar("T")

PATIENCE = 60.0
"""Seconds. Generous, because it is only spent when something is broken."""


def wait_for(
    condition: Callable[[], T | None],
    what: str,
    timeout: float = PATIENCE,
    *,
    explain: Callable[[], object] | None = None,
) -> T:
    """Returns the condition's first true value. `explain` adds to the error after a timeout."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            seen = explain() if explain else f"last saw {value!r}"
            raise WaitTimeout(f"waited {timeout:g} s for {what}: {seen}")
        time.sleep(pause)
        pause = min(pause * 1.3, 0.1)
    return value


def hold_true(condition: Callable[[], object], what: str, seconds: float = 1.0) -> None:
    """Fails if the condition is false at any look in that time."""
    deadline = time.monotonic() + seconds
    while condition():
        if time.monotonic() > deadline:
            return
        time.sleep(0.05)
    raise LabError(f"expected {what} for {seconds:g} s")
