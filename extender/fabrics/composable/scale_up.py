"""Composes GPUs for waiting pods.

    a pod waits ──▶ size raised, with a Growth record ──the pod is bound or gone──▶ record removed
                                      └──────the deadline: the rest is cancelled──────▲

The request holds all the state that matters, so any process can take over at any point.
"""

import logging
import math
from collections import Counter
from datetime import UTC, datetime
from http import HTTPStatus

from cachetools import TTLCache

from extender.core.holds import Purpose, pod_owner
from extender.core.pod import Pod
from extender.core.units import format_duration
from extender.core.words import counted
from extender.fabrics.composable.cancel import cancel_the_rest
from extender.fabrics.composable.client import CohdiClient
from extender.fabrics.composable.events import gpu_title
from extender.fabrics.composable.hosts import Hosts
from extender.fabrics.composable.inventory import Inventory
from extender.fabrics.composable.node_choice import Choice, Chooser
from extender.fabrics.composable.objects import Growth, Request
from extender.fabrics.composable.scale_down import ScaleDown
from extender.fabrics.composable.settings import ComposableSettings
from extender.kube.errors import ApiError
from extender.records.base import write_time
from extender.runtime.loops import for_each
from extender.scheduler.context import Context

log = logging.getLogger(__name__)

_MEMORY = 1 << 14
_PODS_PER_ROUND = 8
_GPUS_NAMED = 2


class ScaleUp:
    def __init__(
        self,
        extender: Context,
        settings: ComposableSettings,
        hosts: Hosts,
        inventory: Inventory,
        scale_down: ScaleDown | None,
    ) -> None:
        self._scale_down = scale_down
        self._extender, self._ledger, self._settings = extender, extender.ledger, settings
        self._hosts, self._inventory = hosts, inventory
        self._client = CohdiClient(extender, inventory)
        self._chooser = Chooser(extender.ledger, hosts, inventory, settings.max_gpus)
        self._due: dict[str, float] = {}  # By pod, when a node is next sought for it.
        self._resting: TTLCache[str, bool] = TTLCache(_MEMORY, settings.rest, extender.clock)
        # Models that ran short. Nodes that share too few GPUs would each wait with a part of them.
        scarce_for = settings.rest + settings.deadline
        self._scarce: TTLCache[str, bool] = TTLCache(_MEMORY, scarce_for, extender.clock)
        self._outcomes = extender.metrics.counter(
            "composable_growths", "Attempts to compose GPUs for a pod, by outcome", "outcome"
        )

    async def begin_growths(self) -> None:
        if not (self._inventory.is_current and self._hosts.growable):
            return
        now, pause = self._extender.clock(), self._settings.grow_after
        pods = [pod for pod in self._extender.waiting() if self._lacks_gpus(pod)]
        self._due = {pod.uid: self._due.get(pod.uid, now + pause) for pod in pods}
        for pod in [pod for pod in pods if self._due[pod.uid] <= now][:_PODS_PER_ROUND]:
            if not (nodes := self._open_nodes()):
                return
            self._due[pod.uid] = now + pause
            choice = self._chooser.choose(pod, nodes)
            if choice and pod.uid in self._ledger.pending and self._lacks_gpus(pod):
                await self._begin(pod, choice)

    async def end_growths(self) -> None:
        if self._inventory.is_current:
            await for_each(self._growing(), lambda found: self._review(*found))

    def _growing(self) -> list[tuple[Request, Growth]]:
        requests = sorted(self._inventory.our_requests(), key=lambda request: request.name)
        return [(each, each.growth) for each in requests if each.growth and not each.deleted]

    def _lacks_gpus(self, pod: Pod) -> bool:
        """Whether a node that passed the scheduler's earlier filters had too few."""
        group, holds = (
            self._ledger.groups.get(pod_owner(pod)),
            self._ledger.holds_for(pod_owner(pod)),
        )
        return (
            bool(group and group.lacks_gpus(pod))
            and not (pod.gang or pod.nominated or pod.demand.problem)
            and pod.uid not in self._ledger.allocations
            and all(hold.purpose is Purpose.STARVATION for _, hold in holds)
        )

    def _open_nodes(self) -> list[str]:
        busy = Counter(request.model for request, _ in self._growing())
        return [
            node
            for node, host in self._hosts.growable.items()
            if node not in self._resting
            and busy[host.model] < (1 if host.model in self._scarce else self._settings.at_once)
        ]

    async def _begin(self, pod: Pod, choice: Choice) -> None:
        deadline = math.ceil(self._extender.clock() + self._settings.deadline)
        growth = Growth(
            uid=pod.uid, pod=pod.namespaced_name, deadline=datetime.fromtimestamp(deadline, UTC)
        )
        what = (
            f"{counted(choice.missing, f'{choice.model} GPU')} on {self._hosts.title(choice.node)}"
        )
        try:
            if request := choice.request:
                await self._client.resize(request, request.size + choice.missing, growth)
            else:
                await self._client.create(choice.node, choice.model, choice.missing, growth)
        except ApiError as error:
            if error.may_have_happened or error.status == HTTPStatus.TOO_MANY_REQUESTS:
                raise
            if error.status != HTTPStatus.CONFLICT:
                self._resting[choice.node] = True
                self._outcomes.labels("refused").inc()
                self._warn(pod, choice.node, f"Cannot ask CoHDI for {what}: {error}")
            return
        message = f"Composing {what} for {growth.pod}, until {write_time(deadline)} at the latest"
        log.info("%s", message)
        self._extender.events.pod(pod, "ComposingGpus", message)
        self._extender.events.node(choice.node, "ComposingGpus", message)

    async def _review(self, request: Request, growth: Growth) -> None:
        outcome = self._outcome(request, growth)
        if outcome is None:
            return
        finding = self._finding(request)
        try:
            obstacle = await cancel_the_rest(self._ledger, self._client, request)
        except ApiError as error:
            if error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                return  # The operator got there first. Look again.
            raise
        if outcome == "expired":
            self._resting[request.node] = self._scarce[request.model] = True
            sequel = (
                f"It cannot be undone yet: {obstacle}" if obstacle else "The rest is cancelled."
            )
            message = (
                f"Composing GPUs on {self._hosts.title(request.node)} for {growth.pod} took more "
                f"than {format_duration(self._settings.deadline)}: {finding}. {sequel}"
            )
            self._warn(self._ledger.pending.get(growth.uid), request.node, message)
            if self._scale_down:
                self._scale_down.hurry(request.node)
        if obstacle is None:
            self._outcomes.labels(outcome).inc()

    def _outcome(self, request: Request, growth: Growth) -> str | None:
        """None while the growth should go on."""
        now, pod = self._extender.clock(), self._ledger.pods.get(growth.uid)
        if pod is None or not pod.waits:
            return "served" if pod and pod.node == request.node else "abandoned"
        if growth.deadline.timestamp() <= now:
            return "expired"
        # A write that we gave up on can land after another node was chosen for the same pod.
        first = next(
            each.name
            for each, other in [*self._growing(), (request, growth)]
            if other.uid == growth.uid and other.deadline.timestamp() > now
        )
        return None if first == request.name else "abandoned"

    def _finding(self, request: Request) -> str:
        on_node = self._inventory.resources.on(request.node)
        resources = [each for each in on_node if each.request == request.name]
        troubled = [each for each in resources if each.error or not each.is_settled]
        if troubled:
            named = troubled[:_GPUS_NAMED]
            return "; ".join(f"{gpu_title(each)} is {each.describe()}" for each in named)
        if len(resources) < request.size:
            return f"request {request.name} is not taken up ({request.error or 'no error given'})"
        return "the GPUs are Online, but the pod was not scheduled; see `fabricfit explain`"

    def _warn(self, pod: Pod | None, node: str, message: str) -> None:
        events = self._extender.events
        events.node(node, "ComposingFailed", message, warning=True)
        if pod:
            events.pod(pod, "ComposingFailed", message, warning=True, topic=f"composing/{node}")
