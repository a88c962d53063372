"""Times the plugin's answers at the kubelet stand-in's end."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from extender.lab.standin.machine import Call
from extender.lab.standin.plugins import Plugins


@contextmanager
def timed_calls() -> Iterator[dict[str, float]]:
    """Milliseconds spent in calls to the plugin, by pod."""
    spent: dict[str, float] = defaultdict(float)
    untimed = Plugins.call

    def timed(plugins: Plugins, resource: str, call: Call, *args: Any, **kwargs: Any) -> Any:
        began = time.perf_counter()
        reply = untimed(plugins, resource, call, *args, **kwargs)
        spent[call.pod] += 1000 * (time.perf_counter() - began)
        return reply

    with patch.object(Plugins, "call", timed):
        yield spent
