"""The lab as its users see it: a cluster, its components and its simulated nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from extender.lab import manifests, topologies
from extender.lab.api import Api, Json
from extender.lab.components import Components
from extender.lab.controlplane import ControlPlane
from extender.lab.counting import CountingPlugin
from extender.lab.credentials import Credentials
from extender.lab.errors import LabError
from extender.lab.processes import Process
from extender.lab.standin.kubelet import Kubelet
from extender.lab.standin.machine import Machine
from extender.lab.standin.workloads import Container
from extender.lab.waiting import wait_for


@dataclass(frozen=True)
class SimulatedNode:
    name: str
    kubelet: Kubelet
    plugin: Process

    def reboot(self, *, plugin_first: bool = False) -> None:
        """On a real node the pods are nearly always admitted before the plugin is up."""
        self.plugin.kill()
        self.kubelet.power_off()
        if not plugin_first:
            self.kubelet.start(plugin_first=False)
        self.plugin.start(wait=False)
        if plugin_first:
            self.kubelet.start()
        self.plugin.wait_ready()


class Lab(Components):
    def __init__(self, plane: ControlPlane, credentials: Credentials | None = None) -> None:
        super().__init__(plane, credentials)
        self.kubelets: dict[str, Kubelet] = {}

    def start_kubelet(self, name: str, *, version: str | None = None, **options: Any) -> Kubelet:
        """A node with the stand-in alone, which acts as the API server's release unless told.

        The options are those of `manifests.node`.
        """
        if not self.api.find(f"/api/v1/nodes/{name}"):
            self.api.create(manifests.node(name, **options))
        # Numbered, because a socket's path is limited to 107 characters.
        folder = self.folder / f"k{len(self.kubelets)}"
        minor = int(version.split(".")[1]) if version else self.plane.minor_version
        machine = Machine(name, folder, minor, self.folder / f"kubelet-{name}.log")
        kubelet = self.kubelets[name] = Kubelet(machine, self._connect)
        self.cleanup.callback(kubelet.stop)
        kubelet.start()
        return kubelet

    def start_node(
        self,
        name: str,
        topology: Json | None = None,
        *,
        version: str | None = None,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, object] | None = None,
        taints: Sequence[Json] = (),
        **options: Any,
    ) -> SimulatedNode:
        """The real plugin on a stand-in, which is started unless the node has one.

        The options are those of `start_plugin`. The plugin is ready once its devices are in the
        node's status and its topology is published.
        """
        kubelet = self.kubelets.get(name) or self.start_kubelet(
            name, version=version, labels=labels, annotations=annotations, taints=taints
        )
        earlier = 0

        def note_registrations() -> None:
            nonlocal earlier
            earlier = kubelet.registrations

        def ready() -> bool:
            registered = kubelet.registrations > earlier and kubelet.node_status_is_current
            return registered and self.node_record(name, manifests.TOPOLOGY) is not None

        options = {"ready": ready, "prepare": note_registrations} | options
        plugin = self.start_plugin(name, kubelet.folder, topology, **options)
        return SimulatedNode(name, kubelet, plugin)

    def start_nodes(
        self, count: int, topology: Json | None = None, *, prefix: str = "hgx", **options: Any
    ) -> list[SimulatedNode]:
        """Starts hgx-1, hgx-2 and so on, side by side."""
        names = [f"{prefix}-{number}" for number in range(1, count + 1)]
        nodes = [self.start_node(name, topology, wait=False, **options) for name in names]
        for node in nodes:
            node.plugin.wait_ready()
        return nodes

    def start_counting_node(
        self, name: str, topology: Json | None = None, **options: Any
    ) -> CountingPlugin:
        """A node without fabricfit. To adopt it, stop this plugin and call `start_node`."""
        topology = topology or topologies.h100()
        kubelet = self.kubelets.get(name) or self.start_kubelet(name, **options)
        resource, ids = topology["resource"], topologies.device_ids(topology)
        plugin = CountingPlugin(kubelet.folder, resource, ids)
        self.cleanup.callback(plugin.stop)
        plugin.start()
        wait_for(lambda: self.allocatable(name, resource) == len(ids), f"the devices of {name}")
        return plugin

    def kubelet_of(self, pod: str) -> Kubelet:
        node = self.node_of(pod)
        if node not in self.kubelets:
            raise LabError(f"pod {pod} is on {node or 'no node'}, where no kubelet runs")
        return self.kubelets[node]

    def devices(self, pod: str) -> list[str]:
        """The ids that the kubelet really allocated to it, sorted."""
        return self.kubelet_of(pod).devices(pod)

    def container(self, pod: str, name: str | None = None) -> Container:
        return self.kubelet_of(pod).container(pod, name)

    def finish(self, pod: str, phase: str = "Succeeded") -> None:
        """Ends the pod, through its kubelet if it has one. Returns once the API shows it."""
        if self.node_of(pod) in self.kubelets:
            self.wait_pod(pod, lambda seen: seen["status"].get("startTime"), "be admitted")
            self.kubelet_of(pod).finish(pod, phase)
            self.wait_phase(pod, phase)
        else:
            super().finish(pod, phase)

    def _connect(self) -> Api:
        return Api(self.plane.url, self.plane.admin_token, self.plane.keys.client_context())
