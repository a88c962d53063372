"""What the fault proxy can do to a request, and which requests it picks."""

import re
import threading
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Self

from extender.lab.waiting import wait_for

_WRITES = ("POST", "PUT", "PATCH", "DELETE")


@dataclass
class Request:
    method: str
    """An HTTP method, or WATCH."""
    path: str
    query: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    status: int | None = None
    """What the API server answered, if the request has got that far."""

    def matches(self, method: str, path: str) -> bool:
        """`method` may also be WRITE or *. `path` is a pattern to search for."""
        methods = {"*": (self.method,), "WRITE": _WRITES}.get(method, (method,))
        return self.method in methods and re.search(path, self.path) is not None


class Effect(Enum):
    DELAY = auto()
    HOLD = auto()
    HOLD_AND_HANG_UP = auto()
    HOLD_REPLY = auto()
    DROP_REPLY = auto()
    HANG_UP = auto()
    REFUSE = auto()
    DELAY_EVENTS = auto()
    HOLD_EVENTS = auto()

    @property
    def acts_on_events(self) -> bool:
        return self in (Effect.DELAY_EVENTS, Effect.HOLD_EVENTS)


@dataclass
class Fault:
    """Applies until it is lifted or has caught `times` requests. Leaving a `with` lifts it."""

    effect: Effect
    method: str
    path: str
    times: int | None = None
    seconds: float = 0.0
    status: int = 0
    caught: list[Request] = field(default_factory=list)
    lifted: threading.Event = field(default_factory=threading.Event)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.lift()

    def lift(self) -> None:
        """Ends the fault, and lets through whatever it holds."""
        self.lifted.set()

    def applies_to(self, request: Request) -> bool:
        spent = self.times is not None and len(self.caught) >= self.times
        return not spent and not self.lifted.is_set() and request.matches(self.method, self.path)

    def wait_caught(self, count: int = 1) -> Request:
        """Returns the request that was caught in that place."""
        wait_for(lambda: len(self.caught) >= count, f"{count} of {self.method} {self.path}")
        return self.caught[count - 1]

    def land(self) -> int:
        """Lifts a hold, and returns the API server's answer to the first request held."""
        request = self.wait_caught()
        self.lift()
        return wait_for(lambda: request.status, f"{request.method} {request.path} to land")
