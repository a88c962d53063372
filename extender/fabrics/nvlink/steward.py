"""Sees each gang's partition through from creation to deletion.

    attaching ──all Ready in one domain──▶ serving ──the gang ends──▶ restoring ──▶ (deleted)
        └──────────an error, the deadline, or the gang has gone──────────▲

Every step starts from what the controller says now, so it can be cut short at any point and taken
up by another process. A node's record is stored before its instance is changed.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Collection, Mapping
from http import HTTPStatus

from cachetools import TTLCache

from extender.core.gangs.holds import gang_of
from extender.core.units import format_duration
from extender.fabrics.nvlink.client import Controller, ControllerError
from extender.fabrics.nvlink.objects import DELETING, ERROR, READY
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


class Failure(Exception):
    """The partition cannot be made as planned. `nodes` are the ones to blame, if any."""

    def __init__(self, message: str, nodes: Collection[str] = ()) -> None:
        super().__init__(message)
        self.nodes = nodes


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
            lodgers = list(tenancy.lodgers.values())
            await self._survey.read([lodger.instance for lodger in lodgers])
            await for_each(lodgers, lambda lodger: self._restore(tenancy, lodger), _AT_ONCE)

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
        lodgers = list(tenancy.lodgers.values())
        await self._survey.read([lodger.instance for lodger in lodgers])
        lags = {each.node: why for each in lodgers if (why := self._lag(each, partition))}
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
        at_home = [each for each in lodgers if self._partitions(each) == each.home]
        await for_each(at_home, lambda lodger: self._move_in(tenancy, lodger, partition), _AT_ONCE)

    async def _ready_partition(self, tenancy: Tenancy) -> str | None:
        partitions = await self._controller.partitions()
        partition = next((each for each in partitions if each.name == tenancy.name), None)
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

    def _lag(self, lodger: Lodger, partition: str) -> str | None:
        """What a node has yet to do to be in the partition."""
        wiring = self._survey.wiring(lodger.instance)
        if wiring.partitions == lodger.home:
            return "the controller has not taken up the change"
        if wiring.partitions != dict.fromkeys(lodger.home, partition):
            raise Failure(f"somebody else rewired {lodger.node}", [lodger.node])
        lodger.sent = None
        if (row := wiring.unsettled) and row.status == ERROR:
            raise Failure(f"on {lodger.node}, {row.describe()}", [lodger.node])
        if row:
            return row.describe()
        return None if wiring.link else "the GPUs are not reported in one NVLink domain"

    def _check_one_domain(self, lodgers: Collection[Lodger]) -> None:
        links = {each.node: self._survey.wiring(each.instance).link for each in lodgers}
        ((usual, _),) = Counter(links.values()).most_common(1)
        if apart := sorted(node for node, link in links.items() if link != usual):
            raise Failure(f"{apart[0]} is in another NVLink domain than the rest", apart)

    async def _move_in(self, tenancy: Tenancy, lodger: Lodger, partition: str) -> None:
        if self._runs_gpu_pods(lodger.node):
            raise Failure(f"a GPU pod was bound to {lodger.node} meanwhile")
        try:
            await self._send(tenancy, lodger, dict.fromkeys(lodger.home, partition))
        except ControllerError as error:
            if error.is_refusal:
                lodger.sent = None
                raise Failure(f"for {lodger.node}, {error}", [lodger.node]) from error
            raise

    async def _restore(self, tenancy: Tenancy, lodger: Lodger) -> None:
        if tenancy.partition is None:
            partitions = await self._controller.partitions()
            tenancy.partition = next((p.id for p in partitions if p.name == tenancy.name), None)
        wiring = self._survey.wiring(lodger.instance)
        if tenancy.partition not in wiring.partitions.values():
            # Back at home, or wherever an operator has put it. Unless a change is yet to land.
            if wiring.unsettled:
                lodger.sent = None
            elif not self._awaits_change(lodger):
                await self._register.discharge(tenancy, lodger)
            return
        if self._is_overdue(tenancy) and self._runs_gpu_pods(lodger.node):
            self._report_unrestored(tenancy, lodger, "a GPU pod that bypassed fabricfit runs on it")
        try:
            await self._send(tenancy, lodger, lodger.home)
        except ControllerError as error:
            if error.is_refusal or self._is_overdue(tenancy):
                self._report_unrestored(tenancy, lodger, str(error))
            raise

    def _report_unrestored(self, tenancy: Tenancy, lodger: Lodger, why: str) -> None:
        message = f"Cannot take the node out of {tenancy.name}, so it stays closed: {why}"
        self._extender.events.node(lodger.node, "NotRestored", message, warning=True)

    async def _send(self, tenancy: Tenancy, lodger: Lodger, partitions: Mapping[int, str]) -> None:
        """A repeat would start the change over, so one is sent only if the last came to nothing."""
        if self._awaits_change(lodger) or self._runs_gpu_pods(lodger.node):
            return
        lodger.sent, reached = self._extender.clock(), False
        try:
            await self._register.store(tenancy, lodger)
            if not self._runs_gpu_pods(lodger.node):
                reached = True
                await self._controller.rewire(lodger.instance, partitions)
        except ControllerError as error:
            reached = error.may_have_happened or error.is_refusal
            raise
        finally:
            lodger.sent = lodger.sent if reached else None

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

    def _runs_gpu_pods(self, node: str) -> bool:
        ledger = self._extender.ledger
        if account := ledger.accounts.get(node):
            return bool(account.claims or account.node.held)
        return any(claim.node == node for claim in ledger.claims.values())

    def _partitions(self, lodger: Lodger) -> dict[int, str]:
        return self._survey.wiring(lodger.instance).partitions

    def _awaits_change(self, lodger: Lodger) -> bool:
        age = None if lodger.sent is None else self._extender.clock() - lodger.sent
        return age is not None and age < self._settings.request_timeout

    def _is_overdue(self, tenancy: Tenancy) -> bool:
        return self._extender.clock() - tenancy.since > self._settings.deadline

    def _too_long(self) -> str:
        return f"not Ready after {format_duration(self._settings.deadline)}"
