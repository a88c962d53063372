"""The way from one process to the API server, with all that can go wrong on it."""

import asyncio
import math
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from random import Random

from extender.kube.errors import ApiError
from tests.plugin.virtual import clock
from tests.simulation.apiserver import merged, name_of, selects, version_of
from tests.simulation.processes import later

_MISHAPS = ("slow", "lost", "unanswered", "late", "429", "500", "500 after")
_SLOW = 1.0


@dataclass
class Weather:
    """The chance of each kind of trouble. All are zero once the faults are healed."""

    requests: float = 0.0
    bindings: float = 0.0
    statuses: float = 0.0  # kube-scheduler's notes on a pod, which void a late Binding by luck.
    watches: float = 0.0


class Link:
    """A Transport for the product. The simulated parties use `send` and `follow`."""

    def __init__(self, world, process):
        self.heard = {}
        """The latest version of each node that a watch or its list has handed to this process."""
        self.troubled_until = -math.inf
        """When the last request that failed or was slow ended."""
        self.cut_until = -math.inf
        self._world, self._api, self._process = world, world.api, process
        self._chance = Random(world.chance.random())

    async def request(self, method, path, *, params, body, timeout):
        weather, mishap = self._world.weather, None
        text = f"{method} {path.rpartition('/default/')[2]} {_gist(body)}"
        if path.endswith("/binding"):
            self._world.auditor.binding_sent(self, body)
            if self._chance.random() < weather.bindings:
                mishap = self._chance.choice([*_MISHAPS, *["late"] * 6])
            self._step("binding delayed" if mishap == "late" else "binding sent", text)
        reply = await self.send(
            text, lambda: self._api.answer(method, path, params, body), timeout, mishap
        )
        # A search feeds no cache, and neither does a watch's question for the latest version.
        if path == "/api/v1/nodes" and "labelSelector" not in params and params["limit"] != "1":
            self._hear(reply["items"])
        return reply

    async def send(self, text, action, timeout=10.0, mishap=None):
        chance, reply = self._chance, asyncio.get_running_loop().create_future()
        if chance.random() < self._world.weather.requests:
            mishap = chance.choice(_MISHAPS)
        if clock() < self.cut_until or not self._process.alive:
            mishap = "lost"
        there, back = chance.uniform(0.001, 0.01), chance.uniform(0.001, 0.01)
        fails_in, error = timeout, ApiError(0, "no answer from the API server")
        if mishap == "slow":
            there, back = (chance.expovariate(1.0) for _ in range(2))
        elif mishap in ("429", "500", "500 after"):
            fails_in, error = there + back, ApiError(int(mishap[:3]), "the server is in trouble")
        elif mishap and chance.random() < 0.7:
            fails_in = there + back  # The connection is reset, which recalls nothing already sent.
        if mishap == "late":
            there = fails_in + chance.uniform(0, chance.choice([0.1, 5, 30, 30]))
        if mishap not in ("lost", "429", "500"):
            answered = mishap in (None, "slow") and there + back < timeout
            later(there, self._arrive, text, action, reply if answered else None, back)
            if answered:
                fails_in = None
        if fails_in:
            later(fails_in, _resolve, reply, None, error)
        if mishap:
            self._world.journal.tally[f"request {mishap}"] += 1
        if fails_in or there + back > _SLOW / 4:
            self.troubled_until = max(self.troubled_until, clock() + (fails_in or there + back))
        return await reply

    async def insist(self, text, action):
        """As a component does that retries until the server has given a verdict."""
        while True:
            try:
                return await self.send(text, action)
            except ApiError as error:
                if error.status in (404, 409, 422):
                    return None
                await asyncio.sleep(1)

    async def stream(self, path, *, params, silence):
        kind, selector = path.rpartition("/")[2], params.get("fieldSelector", "")
        since = int(params["resourceVersion"])
        await self.send(f"WATCH {kind} from {since}", lambda: None, silence)
        if since < self._api.compacted:
            self._step("watch expired", kind)
            yield {"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}
            return
        ends = clock() + int(params["timeoutSeconds"])
        with _Pipe(self, {kind}, selector, since) as pipe:
            while change := await pipe.take(ends):
                if self._chance.random() < self._world.weather.watches / 10:
                    await self._break_watch(kind, silence)
                event = _event(change)
                self._step("watch event", f"{event['type']} {_label(change)}")
                if kind == "nodes":
                    self._hear([event["object"]])
                yield event
            if pipe.is_empty():
                mark = {"metadata": {"resourceVersion": str(self._api.version)}}
                yield {"type": "BOOKMARK", "object": mark}

    async def follow(self, kinds, selector=""):
        """An informer: batches of (kind, old, new), late at times but whole and in order."""

        def snapshot():
            found = [(kind, obj) for kind in kinds for obj in self._api.objects[kind].values()]
            return [(kind, None, obj) for kind, obj in found if selects(selector, obj)]

        await self.insist(f"LIST {' '.join(kinds)}", lambda: None)
        with _Pipe(self, kinds, selector, self._api.version) as pipe:
            yield snapshot()
            while True:
                changes = [await pipe.take(math.inf), *pipe.take_due()]
                for change in changes:
                    self._step("watch event", _label(change))
                yield [change[1:] for change in changes]

    def lag(self):
        troubled = self._chance.random() < self._world.weather.watches
        return self._chance.uniform(0.001, self._chance.choice([0.5, 8]) if troubled else 0.04)

    async def _break_watch(self, kind, silence):
        silent = self._chance.random() < 0.3
        self._step("watch silent" if silent else "watch reset", kind)
        await asyncio.sleep(silence if silent else 0)
        raise ApiError(0, "no answer from the API server")

    def _arrive(self, text, action, reply, back):
        result = error = None
        try:
            result = action()
        except ApiError as refusal:
            error = refusal
        self._step("request", f"{text} -> {error.status if error else 'ok'}")
        if reply:
            later(back, _resolve, reply, result, error)

    def _hear(self, nodes):
        for node in nodes:
            self.heard[name_of(node)] = max(self.heard.get(name_of(node), 0), version_of(node))

    def _step(self, kind, text):
        self._world.journal.step(kind, self._process.name, text)


class _Pipe:
    """The changes that are on their way to one client."""

    def __init__(self, link, kinds, selector, since):
        self._link, self._api, self._kinds, self._selector = link, link._api, kinds, selector
        self._queue, self._news = deque(), asyncio.Event()
        for change in self._api.changes[since - self._api.compacted :]:
            self._offer(change)

    def __enter__(self):
        self._api.followers[self._offer] = None
        return self

    def __exit__(self, *_):
        del self._api.followers[self._offer]

    def is_empty(self):
        return not self._queue

    async def take(self, deadline):
        """The next change, or None at the deadline."""
        if not self._queue:
            self._news.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if deadline == math.inf else deadline - clock()):
                    await self._news.wait()
        if not self._queue or clock() >= deadline:
            return None
        if (wait := max(self._queue[0][0], self._link.cut_until) - clock()) > 0:
            await asyncio.sleep(wait)
        return self._queue.popleft()[1]

    def take_due(self):
        while self._queue and self._queue[0][0] <= clock():
            yield self._queue.popleft()[1]

    def _offer(self, change):
        if change.kind in self._kinds and selects(self._selector, change.new or change.old):
            if change.old and not selects(self._selector, change.old):
                change = change._replace(old=None)
            self._queue.append((clock() + self._link.lag(), change))
            self._news.set()


def _resolve(reply, result, error):
    if reply.done():
        return
    if error:
        reply.set_exception(error)
        reply.exception()  # Its process may die before it looks.
    else:
        reply.set_result(result)


def _event(change):
    if change.new is None:
        last = merged(change.old, {"metadata": {"resourceVersion": str(change.version)}})
        return {"type": "DELETED", "object": last}
    return {"type": "MODIFIED" if change.old else "ADDED", "object": change.new}


def _label(change):
    return f"{name_of(change.new or change.old)} v{change.version}"


def _gist(body):
    if not body:
        return ""
    notes = body["metadata"].get("annotations", {})
    said = [text for key, text in notes.items() if not key.endswith("topology")]
    return " ".join(map(str, said)) or body.get("message") or body.get("status") or ""
