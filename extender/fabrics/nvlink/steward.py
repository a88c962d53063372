"""Sees each gang's partition through from creation to deletion.

    attaching ──all Ready in one domain──▶ serving ──the gang ends──▶ restoring ──▶ (deleted)
        └──────────an error, the deadline, or the gang has gone──────────▲

Every step starts from what the controller says now, so it can be cut short at any point and taken
up by another process.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Collection
from functools import partial
from http import HTTPStatus

from cachetools import TTLCache

from extender.core.gangs.holds import gang_of
from extender.core.units import format_duration
from extender.fabrics.nvlink.client import Controller, ControllerError
from extender.fabrics.nvlink.objects import DELETING, ERROR, READY, Partition
from extender.fabrics.nvlink.rewiring import Failure, Rewirer
from extender.fabrics.nvlink.settings import NvlinkSettings
from extender.fabrics.nvlink.survey import Survey
from extender.fabrics.nvlink.tenancies import Lodger, Register, Tenancy
from extender.records.base import write_time
from extender.records.logical_partition import Phase
from extender.runtime.loops import Transient, for_each
from extender.scheduler.keeping import store_marks
from extender.scheduler.state import Extender

log = logging.getLogger(__name__)

_AT_ONCE = 8
_MEMORY = 1 << 14


class Steward:
    def __init__(
        self,
        extender: Extender,
        settings: NvlinkSettings,
        controller: Controller,
        survey: Survey,
        register: Register,
    ) -> None:
        clock = extender.clock
        self.resting: TTLCache[str, bool] = TTLCache(_MEMORY, settings.rest, clock)  # Nodes.
        self.failures: TTLCache[str, str] = TTLCache(_MEMORY, settings.rest, clock)  # By gang.
        self.pausing: TTLCache[str, bool] = TTLCache(_MEMORY, settings.slow_poll, clock)  # Gangs.
        self._extender, self._settings, self._controller = extender, settings, controller
        self._survey, self._register = survey, register
        self._rewirer = Rewirer(extender, controller, survey, register, settings.request_timeout)
        self._outcomes = extender.metrics.counter(
            "nvlink_attachments", "Partitions begun for gangs, by outcome", "outcome"
        )
        self._leftovers = extender.metrics.gauge(
            "nvlink_leftover_partitions", "Partitions of ours that still await deletion"
        )

    async def see_through(self, tenancy: Tenancy) -> None:
        while tenancy.lodgers:
            try:
                await self._step(tenancy)
            except Exception as error:
                unexpected = not isinstance(error, Transient)
                log.warning("partition %s: %s", tenancy.name, error, exc_info=unexpected)
            await asyncio.sleep(self._settings.fast_poll)
        del self._register.tenancies[tenancy.name]
        self._extender.signal()

    async def delete_leftovers(self) -> None:
        """The only deletion, so that a crash at any point leaks nothing."""
        partitions = await self._controller.partitions()
        leftovers = [each for each in partitions if self._register.is_leftover(each)]
        self._leftovers.set(len(leftovers))
        for partition in (each for each in leftovers if each.status != DELETING):
            try:
                await self._controller.delete_partition(partition.id)
                log.info("partition deleted", extra={"partition": partition.name})
            except ControllerError as error:
                if not error.is_refusal:  # It is refused for as long as replaced rows linger.
                    raise

    async def _step(self, tenancy: Tenancy) -> None:
        if tenancy.phase is not Phase.RESTORING and not self._is_wanted(tenancy):
            if tenancy.phase is Phase.ATTACHING:
                self._outcomes.labels("abandoned").inc()
            self._enter(tenancy, Phase.RESTORING)
        if tenancy.phase is Phase.ATTACHING:
            try:
                await self._attach_in_time(tenancy)
            except Failure as failure:
                self._give_up(tenancy, failure)
        await self._store(tenancy)
        if tenancy.phase is Phase.RESTORING:
            await self._restore(tenancy)

    async def _store(self, tenancy: Tenancy) -> None:
        async def store(lodger: Lodger) -> None:
            await store_marks(self._extender, lodger.node)
            await self._register.store(tenancy, lodger)

        behind = [each for each in tenancy.lodgers.values() if each.stored is not tenancy.phase]
        await for_each(behind, store)

    async def _attach_in_time(self, tenancy: Tenancy) -> None:
        try:
            await self._store(tenancy)
            await self._attach(tenancy)
        except Transient as error:
            if not self._is_overdue(tenancy):
                raise
            raise Failure(f"{self._too_long()}: {error}") from error

    async def _attach(self, tenancy: Tenancy) -> None:
        partition = tenancy.partition = tenancy.partition or await self._ready_partition(tenancy)
        if partition is None:
            return
        lodgers = await self._read_lodgers(tenancy)
        lags = {each.node: why for each in lodgers if (why := self._rewirer.lag(each, partition))}
        if not lags:
            self._check_one_domain(lodgers)
            self._outcomes.labels("attached").inc()
            self._enter(tenancy, Phase.SERVING)
            return
        if self._is_overdue(tenancy):
            node, why = min(lags.items())
            more = f" (and {len(lags) - 1} more nodes lag)" if len(lags) > 1 else ""
            raise Failure(f"{self._too_long()}: on {node}, {why}{more}", lags)
        tenancy.doing = (
            f"its nodes are joining NVLink logical partition {tenancy.name}; "
            f"{len(lodgers) - len(lags)} of {len(lodgers)} are Ready"
        )
        move_in = partial(self._rewirer.move_in, tenancy, partition=partition)
        await for_each(filter(self._rewirer.is_at_home, lodgers), move_in, _AT_ONCE)

    async def _ready_partition(self, tenancy: Tenancy) -> str | None:
        partition = await self._find_partition(tenancy)
        if partition and partition.status == READY:
            return partition.id
        if partition and (partition.status in (ERROR, DELETING) or self._is_overdue(tenancy)):
            since = write_time(tenancy.since)
            raise Failure(f"partition {tenancy.name}, begun at {since}, is {partition.status}")
        if partition is None:
            if self._is_overdue(tenancy):
                raise Failure(f"{self._too_long()}: the partition has not appeared")
            try:
                description = self._register.description(tenancy)
                await self._controller.create_partition(tenancy.name, description)
            except ControllerError as error:
                # A conflict means that an earlier request landed after all.
                if error.is_refusal and error.status != HTTPStatus.CONFLICT:
                    raise Failure(str(error)) from error
                raise
        return None

    def _check_one_domain(self, lodgers: Collection[Lodger]) -> None:
        links = {each.node: self._survey.wiring(each.instance).link for each in lodgers}
        ((usual, _),) = Counter(links.values()).most_common(1)
        if apart := sorted(node for node, link in links.items() if link != usual):
            raise Failure(f"{apart[0]} is in another NVLink domain than the rest", apart)

    async def _restore(self, tenancy: Tenancy) -> None:
        if tenancy.partition is None and (partition := await self._find_partition(tenancy)):
            tenancy.partition = partition.id
        move_out = partial(self._rewirer.move_out, tenancy, overdue=self._is_overdue(tenancy))
        await for_each(await self._read_lodgers(tenancy), move_out, _AT_ONCE)

    async def _find_partition(self, tenancy: Tenancy) -> Partition | None:
        partitions = await self._controller.partitions()
        return next((each for each in partitions if each.name == tenancy.name), None)

    async def _read_lodgers(self, tenancy: Tenancy) -> list[Lodger]:
        lodgers = list(tenancy.lodgers.values())
        await self._survey.read([lodger.instance for lodger in lodgers])
        return lodgers

    def _give_up(self, tenancy: Tenancy, failure: Failure) -> None:
        events = self._extender.events
        message = f"Gave up NVLink logical partition {tenancy.name}, and is undoing it: {failure}"
        log.warning("gang %s: %s", tenancy.gang, message)
        self._outcomes.labels("failed").inc()
        self.failures[tenancy.gang] = str(failure)
        if not failure.nodes:
            self.pausing[tenancy.gang] = True
        for node in failure.nodes:
            self.resting[node] = True
            events.node(node, "PartitionFailed", message, warning=True)
        for pod in self._extender.ledger.gangs.get(tenancy.gang, {}).values():
            events.pod(pod, "PartitionFailed", message, warning=True)
        self._enter(tenancy, Phase.RESTORING)

    def _enter(self, tenancy: Tenancy, phase: Phase) -> None:
        tenancy.phase, tenancy.since = phase, self._extender.clock()
        log.info(
            f"partition {phase.value}", extra={"partition": tenancy.name, "gang": tenancy.gang}
        )
        self._extender.signal()

    def _is_wanted(self, tenancy: Tenancy) -> bool:
        accounts = self._extender.ledger.accounts
        return any(
            any(gang_of(hold) == tenancy.gang for hold in account.holds)
            or any(c.pod.gang and c.pod.gang.key == tenancy.gang for c in account.claims.values())
            for node in tenancy.lodgers
            if (account := accounts.get(node))
        )

    def _is_overdue(self, tenancy: Tenancy) -> bool:
        return self._extender.clock() - tenancy.since > self._settings.deadline

    def _too_long(self) -> str:
        return f"not Ready after {format_duration(self._settings.deadline)}"
