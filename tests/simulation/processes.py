"""Many processes on one virtual-time event loop. Each can be killed or frozen by itself."""

import asyncio
from contextvars import Context, ContextVar

from tests.plugin.virtual import VirtualLoop

_OWNER = ContextVar("process", default=None)
_MOST_TURNS_AT_ONCE = 200_000


class Gone(Exception):
    """The other process is dead, or did not answer in time."""


class Loop(VirtualLoop):
    def __init__(self, journal):
        super().__init__()
        self.backlogs = {}
        """For each frozen process, the callbacks that it has missed."""
        self._journal, self._instant, self._turns = journal, 0.0, 0
        self.set_exception_handler(self._complain)

    def call_soon(self, callback, *args, context=None):
        if self.backlogs:
            owner = _OWNER.get() if context is None else context.get(_OWNER)
            if owner in self.backlogs:
                return self.backlogs[owner].append((callback, args, context))
        return super().call_soon(callback, *args, context=context)

    def _run_once(self):
        self._turns = self._turns + 1 if self.time() == self._instant else 0
        self._instant = self.time()
        if self._turns == _MOST_TURNS_AT_ONCE:
            self._journal.fail("stuck", "a loop spins without letting time pass")
        super()._run_once()

    def _complain(self, loop, details):
        self._journal.fail("exception", details["message"], details.get("exception"))


def later(seconds, action, *args):
    """Something that happens whatever becomes of the process that set it off."""
    return asyncio.get_running_loop().call_later(seconds, action, *args, context=Context())


class Process:
    def __init__(self, name, journal, answers=()):
        """`answers` are the exceptions that its callers expect. Any other is a failure."""
        self.name, self.alive, self.died = name, True, asyncio.Event()
        self._journal, self._answers = journal, answers
        self._loop = asyncio.get_running_loop()
        self._tasks = {}

    def spawn(self, job):
        context = Context()
        context.run(_OWNER.set, self)
        task = self._loop.create_task(job, context=context)
        self._tasks[task] = None
        task.add_done_callback(self._reap, context=Context())
        return task

    async def ask(self, job, timeout=None, *, hang_up=False):
        """A call from another process. With `hang_up`, it ends when the caller stops waiting."""
        if not self.alive:
            job.close()
            raise Gone(f"{self.name} refuses the connection")
        task = self.spawn(job)
        try:
            await asyncio.wait([task], timeout=timeout)
        finally:
            if hang_up:
                task.cancel()
        if not task.done() or task.cancelled():
            raise Gone(f"{self.name} did not answer")
        return task.result()

    def kill(self):
        self.alive = False
        self.died.set()
        for task in list(self._tasks):
            task.cancel()
        self.thaw()

    def freeze(self):
        if self.alive:
            self._loop.backlogs.setdefault(self, [])

    def thaw(self):
        for callback, args, context in self._loop.backlogs.pop(self, ()):
            self._loop.call_soon(callback, *args, context=context)

    def _reap(self, task):
        del self._tasks[task]
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, self._answers):
            self._journal.fail("exception", f"a task of {self.name} died", error)
