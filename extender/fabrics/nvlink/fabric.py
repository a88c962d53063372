"""Joins the survey and the steward to the extender, and answers the gangs' questions."""

import asyncio
from collections import Counter
from collections.abc import Collection
from functools import partial

from extender.core.gangs.holds import gang_of
from extender.core.units import format_duration
from extender.fabrics.nvlink.client import Controller
from extender.fabrics.nvlink.closing import changing_nodes, close_nodes
from extender.fabrics.nvlink.settings import NvlinkSettings
from extender.fabrics.nvlink.steward import Steward
from extender.fabrics.nvlink.survey import Survey
from extender.fabrics.nvlink.tenancies import Lodger, Register
from extender.records.logical_partition import Phase
from extender.runtime.loops import repeat
from extender.scheduler.gangs.fabric import NoFabric, Scope
from extender.scheduler.state import Extender

_IDLE_NODES = "a logical partition takes only idle nodes that the infra controller has wired"
_OWN_NODES = "it must stay inside its logical partition"


class NvlinkFabric:
    def __init__(self, extender: Extender, settings: NvlinkSettings) -> None:
        self._extender, self._ledger, self._settings = extender, extender.ledger, settings
        metrics = extender.metrics
        requests = metrics.counter(
            "nvlink_requests", "Requests to the infra controller", "method", "status"
        )
        self._controller = Controller(extender, settings, requests)
        self._survey = Survey(extender, settings, self._controller)
        self._register = Register(extender, settings.cluster)
        self._steward = Steward(extender, settings, self._controller, self._survey, self._register)
        self._opened = asyncio.Event()
        self._idle: tuple[object, frozenset[str]] = None, frozenset()
        self._nodes = metrics.gauge("nvlink_nodes", "Nodes by their interfaces' state", "state")
        self._partitions = metrics.gauge("nvlink_partitions", "Gangs' partitions", "phase")
        self._reachable = metrics.gauge("nvlink_reachable", "1 if the last poll succeeded")
        extender.duties.append(self._run)
        extender.every(1.0, self._close_nodes, on_change=0.02)
        extender.every(settings.fast_poll, self._report)

    def island(self, node: str) -> str | None:
        return self._survey.island(node)

    def scope(self, gang: str) -> Scope:
        if not (self._survey.is_ready and self._register.is_loaded):
            trouble = self._survey.trouble
            return Scope(None, trouble or "the infra controller has not been read yet")
        if tenancy := self._register.active(gang):
            return Scope(frozenset(tenancy.lodgers), _OWN_NODES, settled=True)
        if not self._settings.gang_partitions:
            return NoFabric().scope(gang)
        if not self._ledger.claims.keys().isdisjoint(self._ledger.gangs.get(gang, ())):
            return Scope((), "its earlier pods are in no logical partition of its own")
        failure = self._steward.failures.get(gang)
        note = f"its last logical partition failed: {failure}" if failure else _IDLE_NODES
        return Scope(() if gang in self._steward.pausing else self._candidates(gang), note)

    def prepare(self, gang: str, nodes: Collection[str]) -> str | None:
        tenancy = self._register.active(gang)
        if tenancy is None:
            lent = sorted(self._candidates(gang).intersection(nodes))
            instances = {node: self._survey.instances[node] for node in lent}
            lodgers = [
                Lodger(node, instance, self._survey.wiring(instance).partitions)
                for node, instance in instances.items()
            ]
            tenancy = self._register.open(gang, lodgers)
            close_nodes(self._ledger, self._survey, self._register)
            self._opened.set()
        if tenancy.phase is Phase.SERVING:
            return None
        trouble = self._survey.trouble
        return f"{tenancy.doing} ({trouble})" if trouble else tenancy.doing

    def _candidates(self, gang: str) -> frozenset[str]:
        ledger, survey = self._ledger, self._survey
        if self._idle[0] != (revision := (ledger.revision, survey.revision)):
            idle = frozenset(
                node
                for node, account in ledger.accounts.items()
                if not (account.claims or account.node.held)
                and (instance := survey.instances.get(node))
                and instance not in survey.changing
                and survey.wiring(instance).interfaces
            )
            self._idle = revision, idle
        lent = (node for each in self._register.tenancies.values() for node in each.lodgers)
        promised = (each.node.name for each, hold in ledger.holds() if gang_of(hold) != gang)
        return self._idle[1].difference(
            lent, promised, self._steward.resting, self._register.unreadable
        )

    async def _run(self) -> None:
        fast, slow = self._settings.fast_poll, self._settings.slow_poll
        try:
            async with self._controller.connected(), asyncio.TaskGroup() as tasks:
                tasks.create_task(repeat("NVLink poll", self._survey.poll, every=fast))
                tasks.create_task(repeat("NVLink clean-up", self._clean_up, every=slow))
                take_up = partial(self._take_up_tenancies, tasks)
                await repeat("NVLink partitions", take_up, every=slow, sooner=self._opened)
        finally:
            self._survey.forget()
            self._register.forget()

    async def _take_up_tenancies(self, tasks: asyncio.TaskGroup) -> None:
        """Each gets a task of its own, since one write to the controller can take 50 s."""
        if not self._register.is_loaded:
            await self._register.load()
        for tenancy in self._register.tenancies.values():
            if not tenancy.is_tended:
                tenancy.is_tended = True
                tasks.create_task(self._steward.see_through(tenancy))

    async def _clean_up(self) -> None:
        if self._settings.cluster and self._register.is_loaded:
            await self._steward.delete_leftovers()

    async def _close_nodes(self) -> None:
        close_nodes(self._ledger, self._survey, self._register)

    async def _report(self) -> None:
        """Gauges, and an event for each change that has taken too long, whoever began it."""
        survey, deadline = self._survey, self._settings.deadline
        changing, stuck = changing_nodes(self._ledger, survey), 0
        for node in changing:
            row = survey.wiring(survey.instances[node]).unsettled
            if row and self._extender.clock() - row.since > deadline:
                stuck += 1
                message = (
                    f"{row.describe()}, more than {format_duration(deadline)}. The node takes no "
                    f"new GPU pods until it is Ready; see instance {row.instance_id} in the infra "
                    "controller."
                )
                self._extender.events.node(node, "NvlinkStuck", message, warning=True)
        known = len(survey.instances.keys() & self._ledger.accounts.keys())
        self._nodes.labels("settled").set(known - len(changing))
        self._nodes.labels("changing").set(len(changing) - stuck)
        self._nodes.labels("stuck").set(stuck)
        self._nodes.labels("unknown").set(len(self._ledger.accounts) - known)
        phases = Counter(each.phase for each in self._register.tenancies.values())
        for phase in Phase:
            self._partitions.labels(phase.value).set(phases[phase])
        self._reachable.set(survey.is_ready and survey.trouble is None)
