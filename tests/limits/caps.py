"""Runs work in a child process whose memory and CPU time are capped.

The caps are several times what the work needs, and CPU time does not grow on a loaded machine.
"""

import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor

MEMORY = 768 << 20
CPU_SECONDS = 6

_context = multiprocessing.get_context("forkserver")


def capped(work, *arguments):
    """What the work returns or raises. Past a cap, MemoryError or BrokenProcessPool."""
    _context.set_forkserver_preload([work.__module__])
    with ProcessPoolExecutor(1, _context, initializer=_cap) as child:
        return child.submit(work, *arguments).result()


def _cap():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
