"""Starts a playground's components and nodes, and does the chores that keep it usable."""

import json
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import httpx

from extender.lab import manifests
from extender.lab.errors import ApiError
from extender.lab.playground.endings import ending_of
from extender.lab.playground.fleet import Fleet
from extender.lab.playground.volumes import provision_volumes
from extender.lab.processes import Process, free_port
from extender.lab.session import Lab
from extender.records.nodes import DOMAIN_LABEL
from extender.records.pods import RESOURCES

# The stand-in kubelets renew no Lease, so that one controller would take every node for dead.
_CONTROLLERS = ("*", "-node-lifecycle-controller")
_CHORE_SECONDS = 1.0


class Playground:
    """It is ready for pods once it has been constructed, and lasts as long as its lab."""

    def __init__(self, lab: Lab, fleet: Fleet) -> None:
        self._lab, self._fleet = lab, fleet
        page = f"127.0.0.1:{free_port()}"
        self.page = f"http://{page}/"
        # Every node and every running pod has connections of its own.
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        lab.start_stock_scheduler(wait=False)
        self._start_fabricfit(page)
        self._start_nodes()
        lab.start_controllers(*_CONTROLLERS)
        for process in lab.processes:
            process.wait_ready()

    def tend(self) -> Iterator[Process]:
        """Runs for ever, and yields each program that exits."""
        running = [self._lab.plane.etcd, self._lab.plane.apiserver, *self._lab.processes]
        while True:
            with suppress(ApiError, httpx.TransportError):
                provision_volumes(self._lab.api)
            for process in [each for each in running if not each.running]:
                running.remove(process)
                yield process
            time.sleep(_CHORE_SECONDS)

    def _start_fabricfit(self, page: str) -> None:
        resources = list(dict.fromkeys([*RESOURCES, self._fleet.topology.resource]))
        managed = [{"name": name, "ignoredByScheduler": False} for name in resources]
        extender = self._lab.start_extender(
            {"read_only_listen": page, "resources": resources}, wait=False
        )
        self._lab.start_scheduler(
            extender,
            edit=lambda config: config["extenders"][0].update(managedResources=managed),
            wait=False,
        )

    def _start_nodes(self) -> None:
        lab = self._lab
        for name, rack in self._fleet.rack_of.items():
            kubelet = lab.start_kubelet(name, labels={DOMAIN_LABEL: rack} if rack else {})
            kubelet.behaviour.ending = ending_of
        settings = str(self._write_plugin_settings())
        lab.run(
            "plugins",
            [sys.executable, "-m", f"{__package__}.plugins", settings],
            env={"GRPC_VERBOSITY": "ERROR"},
            ready=self._nodes_are_ready,
            wait=False,
        )

    def _write_plugin_settings(self) -> Path:
        lab, plugins = self._lab, []
        for name, kubelet in lab.kubelets.items():
            lab.topology_file(name).write_text(self._fleet.topology.dump())
            plugins.append(
                {
                    "backend": "file",
                    "node_name": name,
                    "kubeconfig": lab.kubeconfig,
                    "kubelet_dir": kubelet.folder,
                    "topology": lab.topology_file(name),
                    "state_dir": lab.folder / f"state-{name}",
                }
            )
        file = lab.folder / "plugins.json"
        file.write_text(json.dumps(plugins, default=str))
        return file

    def _nodes_are_ready(self) -> bool:
        kubelets = self._lab.kubelets.values()
        return all(each.registrations and each.node_status_is_current for each in kubelets) and all(
            manifests.TOPOLOGY in node["metadata"].get("annotations", {})
            for node in self._lab.api.items("/api/v1/nodes")
        )
