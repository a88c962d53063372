import platform

import psutil
import pytest

from extender.serve.memory import trim_heap


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's heap is trimmed")
async def test_buffers_freed_in_the_middle_of_the_heap_go_back_to_the_system():
    buffers = [b"x" * size for size in [50_000] * 1000]
    buffers[:] = buffers[::20]
    before = psutil.Process().memory_info().rss
    await trim_heap()
    assert psutil.Process().memory_info().rss < before - 25_000_000
