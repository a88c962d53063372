"""`fabricfit status --watch`: follows nodes and pods with two watches, and shows each change."""

import asyncio
import logging
import sys
import time
from collections.abc import AsyncGenerator, Callable, Iterable
from collections.abc import Set as AbstractSet
from contextlib import aclosing
from functools import partial

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from extender.cli.options import plain
from extender.kube.api import NODES, PODS, Api
from extender.kube.gang_lookup import follow_gangs
from extender.kube.snapshot import Scope, Snapshot
from extender.kube.watch import Watcher
from extender.records.base import Json
from extender.runtime.loops import repeat

_FRAME = 1.0
_PERIOD = 5.0
_STALE = 2 * _PERIOD
_ADVICE_KEEPS = 15.0


class _Nodes:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def key(self, obj: Json) -> str:
        return str(obj["metadata"]["name"])

    def known(self) -> AbstractSet[str]:
        return set(self._snapshot.ledger.nodes)

    def put(self, obj: Json) -> None:
        self._snapshot.add_node(obj)

    def drop(self, key: str) -> None:
        self._snapshot.ledger.forget_node(key)


class _Pods:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._uids: set[str] = set()

    def key(self, obj: Json) -> str:
        return str(obj["metadata"]["uid"])

    def known(self) -> AbstractSet[str]:
        return set(self._uids)

    def put(self, obj: Json) -> None:
        self._uids.add(self.key(obj))
        self._snapshot.add_pod(obj, time.time())

    def drop(self, key: str) -> None:
        self._uids.discard(key)
        self._snapshot.ledger.forget_pod(key, time.time())


async def _follow(api: Api, scope: Scope) -> AsyncGenerator[tuple[Snapshot, str | None], None]:
    """Yields the cluster once a second, with a warning while it is out of date."""
    for path in (NODES, PODS):  # A watcher would retry a wrong address or missing rights for ever.
        await api.call("GET", path, limit="1")
    snapshot = Snapshot(scope)
    watchers = [
        Watcher(api, NODES, _Nodes(snapshot), time.time, period=_PERIOD),
        Watcher(api, PODS, _Pods(snapshot), time.time, period=_PERIOD),
    ]
    tasks: list[asyncio.Task[None]] = []
    try:
        for watcher in watchers:  # Nodes first, since they name the resources to look for in pods.
            tasks.append(asyncio.create_task(watcher.run()))
            await watcher.synced.wait()
        await snapshot.look_up_gangs(api)
        advice = partial(snapshot.read_for_advice, api)
        tasks.append(asyncio.create_task(repeat("reading budgets", advice, every=_ADVICE_KEEPS)))
        tasks.append(asyncio.create_task(follow_gangs(api, snapshot.ledger, lambda: True)))
        while True:
            snapshot.ledger.take_changed_groups()
            age = max(watcher.age for watcher in watchers)
            warning = f"No word from the API server for {age:.0f} s; this is out of date."
            yield snapshot, warning if age > _STALE else None
            await asyncio.sleep(_FRAME)
    finally:
        for task in tasks:
            task.cancel()


async def redraw(
    api: Api, scope: Scope, draw: Callable[[Snapshot], Iterable[RenderableType]]
) -> None:
    """Fills the terminal, as `watch` does."""
    logging.disable(logging.WARNING)  # The first line says when a watch is failing.
    console = Console(markup=False, emoji=False, highlight=False)
    with Live(console=console, screen=True, auto_refresh=False) as screen:
        async with aclosing(_follow(api, scope)) as frames:
            async for snapshot, warning in frames:
                clock = Text(f"{time.strftime('%X')}  Press Ctrl-C to stop.", "dim")
                first_line = plain(warning, "bold red") if warning else clock
                screen.update(Group(first_line, *draw(snapshot)), refresh=True)


async def report_changes(api: Api, scope: Scope, report: Callable[[Snapshot], None]) -> None:
    """For a pipe or a file: reports at the start, and again after each change."""
    last: object = None
    warned = False
    async with aclosing(_follow(api, scope)) as frames:
        async for snapshot, warning in frames:
            if warning and not warned:
                print(warning, file=sys.stderr)
            warned, ledger = bool(warning), snapshot.ledger
            pods = [(p.uid, p.unschedulable) for p in ledger.pods.values() if not p.node]
            state = ledger.revision, pods, dict(ledger.gangs.sizes), dict(ledger.gangs.completed)
            if state != last:
                report(snapshot)
                print(flush=True)
                last = state
