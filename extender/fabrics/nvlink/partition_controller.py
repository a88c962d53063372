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

from extender.core.units import format_duration
from extender.fabrics.nvlink.client import Controller, ControllerError
from extender.fabrics.nvlink.gang_partitions import GangPartition, GangPartitions, MemberNode
from extender.fabrics.nvlink.objects import DELETING, ERROR, READY, Partition
from extender.fabrics.nvlink.rewiring import Failure, Rewirer
from extender.fabrics.nvlink.settings import NvlinkSettings
from extender.fabrics.nvlink.wiring_poller import WiringPoller
from extender.records.base import write_time
from extender.records.logical_partition import Phase
from extender.runtime.loops import Transient, for_each
from extender.scheduler.context import Context
from extender.scheduler.controllers.holds import store_holds

log = logging.getLogger(__name__)

_AT_ONCE = 8
_MEMORY = 1 << 14


class PartitionController:
    def __init__(
        self,
        extender: Context,
        settings: NvlinkSettings,
        controller: Controller,
        poller: WiringPoller,
        register: GangPartitions,
    ) -> None:
        clock = extender.clock
        self.resting: TTLCache[str, bool] = TTLCache(_MEMORY, settings.rest, clock)  # Nodes.
        self.failures: TTLCache[str, str] = TTLCache(_MEMORY, settings.rest, clock)  # By gang.
        self.pausing: TTLCache[str, bool] = TTLCache(_MEMORY, settings.slow_poll, clock)  # Gangs.
        self._extender, self._settings, self._controller = extender, settings, controller
        self._poller, self._register = poller, register
        self._rewirer = Rewirer(extender, controller, poller, register, settings.request_timeout)
        self._outcomes = extender.metrics.counter(
            "nvlink_attachments", "Partitions begun for gangs, by outcome", "outcome"
        )
        self._leftovers = extender.metrics.gauge(
            "nvlink_leftover_partitions", "Partitions of ours that still await deletion"
        )

    async def see_through(self, gang_partition: GangPartition) -> None:
        while gang_partition.members:
            try:
                await self._step(gang_partition)
            except Exception as error:
                unexpected = not isinstance(error, Transient)
                log.warning("partition %s: %s", gang_partition.name, error, exc_info=unexpected)
            await asyncio.sleep(self._settings.fast_poll)
        del self._register.gang_partitions[gang_partition.name]
        self._extender.ledger.touch_fabric()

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

    async def _step(self, gang_partition: GangPartition) -> None:
        if gang_partition.phase is not Phase.RESTORING and not self._is_wanted(gang_partition):
            if gang_partition.phase is Phase.ATTACHING:
                self._outcomes.labels("abandoned").inc()
            self._enter(gang_partition, Phase.RESTORING)
        if gang_partition.phase is Phase.ATTACHING:
            try:
                await self._attach_in_time(gang_partition)
            except Failure as failure:
                self._give_up(gang_partition, failure)
        await self._store(gang_partition)
        if gang_partition.phase is Phase.RESTORING:
            await self._restore(gang_partition)

    async def _store(self, gang_partition: GangPartition) -> None:
        async def store(member: MemberNode) -> None:
            await store_holds(self._extender, member.node)
            await self._register.store(gang_partition, member)

        behind = [
            each
            for each in gang_partition.members.values()
            if each.stored is not gang_partition.phase
        ]
        await for_each(behind, store)

    async def _attach_in_time(self, gang_partition: GangPartition) -> None:
        try:
            await self._store(gang_partition)
            await self._attach(gang_partition)
        except Transient as error:
            if not self._is_overdue(gang_partition):
                raise
            raise Failure(f"{self._too_long()}: {error}") from error

    async def _attach(self, gang_partition: GangPartition) -> None:
        partition = gang_partition.partition = (
            gang_partition.partition or await self._ready_partition(gang_partition)
        )
        if partition is None:
            return
        members = await self._read_lodgers(gang_partition)
        lags = {each.node: why for each in members if (why := self._rewirer.lag(each, partition))}
        if not lags:
            self._check_one_domain(members)
            self._outcomes.labels("attached").inc()
            self._enter(gang_partition, Phase.SERVING)
            return
        if self._is_overdue(gang_partition):
            node, why = min(lags.items())
            more = f" (and {len(lags) - 1} more nodes lag)" if len(lags) > 1 else ""
            raise Failure(f"{self._too_long()}: on {node}, {why}{more}", lags)
        gang_partition.doing = (
            f"its nodes are joining NVLink logical partition {gang_partition.name}; "
            f"{len(members) - len(lags)} of {len(members)} are Ready"
        )
        move_in = partial(self._rewirer.move_in, gang_partition, partition=partition)
        await for_each(filter(self._rewirer.is_at_home, members), move_in, _AT_ONCE)

    async def _ready_partition(self, gang_partition: GangPartition) -> str | None:
        partition = await self._find_partition(gang_partition)
        if partition and partition.status == READY:
            return partition.id
        if partition and (
            partition.status in (ERROR, DELETING) or self._is_overdue(gang_partition)
        ):
            since = write_time(gang_partition.since)
            raise Failure(
                f"partition {gang_partition.name}, begun at {since}, is {partition.status}"
            )
        if partition is None:
            if self._is_overdue(gang_partition):
                raise Failure(f"{self._too_long()}: the partition has not appeared")
            try:
                description = self._register.description(gang_partition)
                await self._controller.create_partition(gang_partition.name, description)
            except ControllerError as error:
                # A conflict means that an earlier request landed after all.
                if error.is_refusal and error.status != HTTPStatus.CONFLICT:
                    raise Failure(str(error)) from error
                raise
        return None

    def _check_one_domain(self, members: Collection[MemberNode]) -> None:
        links = {each.node: self._poller.wiring(each.instance).link for each in members}
        ((usual, _),) = Counter(links.values()).most_common(1)
        if apart := sorted(node for node, link in links.items() if link != usual):
            raise Failure(f"{apart[0]} is in another NVLink domain than the rest", apart)

    async def _restore(self, gang_partition: GangPartition) -> None:
        if gang_partition.partition is None and (
            partition := await self._find_partition(gang_partition)
        ):
            gang_partition.partition = partition.id
        move_out = partial(
            self._rewirer.move_out, gang_partition, overdue=self._is_overdue(gang_partition)
        )
        await for_each(await self._read_lodgers(gang_partition), move_out, _AT_ONCE)

    async def _find_partition(self, gang_partition: GangPartition) -> Partition | None:
        partitions = await self._controller.partitions()
        return next((each for each in partitions if each.name == gang_partition.name), None)

    async def _read_lodgers(self, gang_partition: GangPartition) -> list[MemberNode]:
        members = list(gang_partition.members.values())
        await self._poller.read([member.instance for member in members])
        return members

    def _give_up(self, gang_partition: GangPartition, failure: Failure) -> None:
        events = self._extender.events
        message = (
            f"Gave up NVLink logical partition {gang_partition.name}, and is undoing it: {failure}"
        )
        log.warning("gang %s: %s", gang_partition.gang, message)
        self._outcomes.labels("failed").inc()
        self.failures[gang_partition.gang] = str(failure)
        if not failure.nodes:
            self.pausing[gang_partition.gang] = True
        for node in failure.nodes:
            self.resting[node] = True
            events.node(node, "PartitionFailed", message, warning=True)
        for pod in self._extender.ledger.gangs.get(gang_partition.gang, {}).values():
            events.pod(pod, "PartitionFailed", message, warning=True)
        self._enter(gang_partition, Phase.RESTORING)

    def _enter(self, gang_partition: GangPartition, phase: Phase) -> None:
        gang_partition.phase, gang_partition.since = phase, self._extender.clock()
        log.info(
            f"partition {phase.value}",
            extra={"partition": gang_partition.name, "gang": gang_partition.gang},
        )
        self._extender.ledger.touch_fabric()

    def _is_wanted(self, gang_partition: GangPartition) -> bool:
        node_infos = self._extender.ledger.node_infos
        return any(
            any(hold.gang == gang_partition.gang for hold in info.holds)
            or any(
                c.pod.gang and c.pod.gang.key == gang_partition.gang
                for c in info.allocations.values()
            )
            for node in gang_partition.members
            if (info := node_infos.get(node))
        )

    def _is_overdue(self, gang_partition: GangPartition) -> bool:
        return self._extender.clock() - gang_partition.since > self._settings.deadline

    def _too_long(self) -> str:
        return f"not Ready after {format_duration(self._settings.deadline)}"
