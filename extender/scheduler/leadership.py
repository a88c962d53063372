"""Whether this extender may write.

It runs no election of its own. It follows the lease of the kube-scheduler beside it, which shares
its clock, so it can tell when the lease runs out even if it was frozen or cut off meanwhile.
"""

import asyncio
import math
from collections.abc import AsyncGenerator
from http import HTTPStatus
from typing import NoReturn

from extender.kube.api import Api
from extender.kube.errors import ApiError
from extender.kube.transport import Params, Transport
from extender.records.base import Json, read_time
from extender.runtime.loops import Clock, repeat
from extender.scheduler.settings import LeaseSettings

NOT_LEADING = "this fabricfit extender is not the leader"

_POLL = 1.0
_TRUSTED_SHARE = 0.9  # Of the lease's duration; the rest allows for clocks that run unevenly.


class Leadership:
    def __init__(self, api: Api, settings: LeaseSettings, clock: Clock) -> None:
        self.term: str | None = None if settings.enabled else "sole instance"
        self.term_changed = asyncio.Event()
        self.look_now = asyncio.Event()
        self._api, self._settings, self._clock = api, settings, clock
        self._valid_until = -math.inf if settings.enabled else math.inf
        self._reading = asyncio.Lock()
        self._reads_begun = self._last_good_read = 0

    def leads(self) -> bool:
        return self.term is not None and self._clock() < self._valid_until

    async def follow(self) -> NoReturn:
        await repeat("lease", self.refresh, every=_POLL, sooner=self.look_now, spacing=0.1)

    async def refresh(self) -> None:
        """Learn the lease from a read that begins after this call does. Callers share reads."""
        if not self._settings.enabled:
            return
        too_early = self._reads_begun
        async with self._reading:
            if self._last_good_read > too_early:
                return
            self._reads_begun += 1
            namespace, name = self._settings.namespace, self._settings.name
            path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}"
            self._read((await self._api.find(path) or {}).get("spec", {}))
            self._last_good_read = self._reads_begun

    def _read(self, lease: Json) -> None:
        holder, term = lease.get("holderIdentity") or "", None
        if f"{holder}_".startswith(f"{self._settings.identity}_"):
            term = f"{holder} {lease.get('leaseTransitions', 0)} {lease.get('acquireTime')}"
            renewed = read_time(lease.get("renewTime")) or -math.inf
            self._valid_until = renewed + _TRUSTED_SHARE * lease.get("leaseDurationSeconds", 0)
        if term != self.term:
            self.term = term
            self.term_changed.set()


class LeaderOnly:
    """A transport that refuses to send a write unless we lead, whichever part asks."""

    def __init__(self, transport: Transport, leadership: Leadership) -> None:
        self._transport = transport
        self._leadership = leadership

    async def request(
        self, method: str, path: str, *, params: Params, body: Json | None, timeout: float
    ) -> Json:
        if method != "GET" and not self._leadership.leads():
            raise ApiError(HTTPStatus.LOCKED, NOT_LEADING)
        return await self._transport.request(
            method, path, params=params, body=body, timeout=timeout
        )

    def stream(self, path: str, *, params: Params, silence: float) -> AsyncGenerator[Json, None]:
        return self._transport.stream(path, params=params, silence=silence)
