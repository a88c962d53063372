"""Counts the steps of a history, and keeps its first failure.

A step is one thing that passes between two parties: a request that reaches the API server, a watch
event that reaches a client, a call to an extender or a plugin, a container's start or end, a
user's act or a fault. A timer that fires inside one party is not a step.
"""

import asyncio
import logging
import traceback
import zlib
from collections import Counter, deque
from typing import NamedTuple

from tests.plugin.virtual import EPOCH, clock


class Failure(NamedTuple):
    guarantee: str
    text: str
    step: int


class Journal(logging.Handler):
    def __init__(self, echo=None):
        super().__init__()
        self.steps, self.digest, self.tally = 0, 0, Counter()
        self.latest = deque(maxlen=25)
        self.failure, self.failed = None, asyncio.Event()
        self.observers = []
        """Each is called after every step, with its kind."""
        self._echo, self._closed = echo, False

    def step(self, kind, party, text=""):
        if self._closed:
            return
        self.steps += 1
        self.tally[kind] += 1
        line = f"{self.steps:7} {clock() - EPOCH:9.3f} {party:12} {kind} {text}"
        self.digest = zlib.crc32(line.encode(), self.digest)
        self._note(line)
        for observer in self.observers:
            observer(kind)

    def fail(self, guarantee, text, error=None):
        """Does not raise, since the product's loops would catch that."""
        if not self._closed:
            trace = "".join(traceback.format_exception(error)) if error else ""
            self.failure = Failure(guarantee, f"{text}\n{trace}".strip(), self.steps)
            self.failed.set()
            self.end()

    def end(self):
        self._closed = True

    def emit(self, record):
        if record.exc_info:
            self.fail("exception", record.getMessage(), record.exc_info[1])
        elif not self._closed:
            self._note(f"{'':30} log {record.name}: {record.getMessage()}")

    def _note(self, line):
        self.latest.append(line)
        if self._echo:
            self._echo(line)
