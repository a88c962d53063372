"""Events and gauges for composable GPUs, whoever asked for them."""

from collections import Counter

from extender.fabrics.composable.device_health import Health
from extender.fabrics.composable.hosts import Hosts
from extender.fabrics.composable.inventory import Inventory
from extender.fabrics.composable.objects import ONLINE, Resource
from extender.fabrics.composable.settings import ComposableSettings
from extender.scheduler.context import Context

_STATES = ("attaching", "detaching", "stuck", *(health.value for health in Health))


def gpu_title(resource: Resource) -> str:
    return f"GPU {resource.uuid} ({resource.name})" if resource.uuid else f"GPU {resource.name}"


class Reporter:
    def __init__(
        self, extender: Context, settings: ComposableSettings, hosts: Hosts, inventory: Inventory
    ) -> None:
        self._extender, self._settings = extender, settings
        self._hosts, self._inventory = hosts, inventory
        metrics = extender.metrics
        self._gpus = metrics.gauge("composable_gpus", "Composable GPUs, by state", "state")
        self._asked = metrics.gauge("composable_requested_gpus", "GPUs in fabricfit's requests")
        current = metrics.gauge("composable_synced", "1 while CoHDI's resources are being followed")
        current.set_function(lambda: inventory.is_current)

    async def report(self) -> None:
        states: Counter[str] = Counter()
        for resource in self._inventory.resources:
            state = self._state(resource)
            states[state] += 1
            self._tell(resource, state)
        for state in _STATES:
            self._gpus.labels(state).set(states[state])
        self._asked.set(sum(request.size for request in self._inventory.our_requests()))

    def _state(self, resource: Resource) -> str:
        if resource.state == ONLINE and not resource.deleted:
            return Health.of(resource).value
        if self._extender.clock() - resource.since > self._settings.deadline:
            return "stuck"
        return "detaching" if resource.is_leaving else "attaching"

    def _tell(self, resource: Resource, state: str) -> None:
        host, topic = self._hosts.title(resource.node), resource.name
        subject = f"{gpu_title(resource)} on {host}"
        if state == "stuck":
            reason = "ComposableGpuStuck"
            message = f"{subject} has been {resource.describe()}. {self._remedy(resource)}"
        elif state in (Health.FAULTY.value, Health.WARNING.value):
            withheld = state == Health.FAULTY.value or self._settings.withhold_warning
            reason = "ComposableGpuUnhealthy"
            fate = "is withheld" if withheld else "stays on offer"
            message = f"{subject} {fate}: {resource.complaint}"
        elif state == Health.UNCHECKED.value:
            # An outage hits every GPU, in words that can differ each time. Say it once per node.
            reason = topic = "ComposableFabricAway"
            message = (
                f"CoHDI cannot check the GPUs of {host}, so their last verdicts stand. "
                "See status.error in `kubectl get composableresources -o yaml`."
            )
        else:
            return
        self._extender.events.node(resource.node, reason, message, warning=True, topic=topic)

    def _remedy(self, resource: Resource) -> str:
        if "daemonset" in resource.error.lower():
            return (
                "CoHDI needs two DaemonSets in the namespace "
                f"{self._settings.gpu_operator_namespace}; run `fabricfit doctor --composable`."
            )
        if "found gpu load" in resource.error:
            return "It will go once no process uses any GPU of the node."
        return "It is withheld, and CoHDI keeps trying; see the log of its operator."
