"""Runs a test on an event loop whose clock jumps to the next timer, so that waiting is free."""

import asyncio
import functools
import selectors

EPOCH = 1_800_000_000.0


class _Skipper(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is left to wake one"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._skipper = _Skipper()
        super().__init__(self._skipper)

    def time(self):
        return self._skipper.now


def clock():
    return EPOCH + asyncio.get_running_loop().time()


def virtual_time(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            runner.run(test(*args, **kwargs))

    return run
