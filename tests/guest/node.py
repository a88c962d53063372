"""The guest as a GPU node with the plugin installed, and the checks that every pod must pass."""

import json
import shlex
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from extender.lab import wait_for
from extender.lab.cluster import assignment_of, name_of
from extender.lab.manifests import STOCK_SCHEDULER
from tests.guest.hardware import GUEST_SYSFS, KINDS, TRAINING_MS
from tests.guest.machine import NODE, PATIENCE, Service
from tests.guest.pods import Testimony

STATUS = "fabricfit.io/status"


class Release(NamedTuple):
    """Seconds until no partition was active. The second is negative if that came first."""

    after_last_container: float
    after_last_pod: float


class GpuNode:
    def __init__(self, lab, guest, installation):
        self.lab, self.guest = lab, guest
        self.testimony = Testimony(lab.folder / "testimony")
        self.kind = self.hardware = self.plugin = None
        self.installation = installation

    def fit(self, kind):
        """Gives the empty node that kind of hardware and a plugin, unless it has them."""
        if kind != self.kind:
            self._refit(kind)
        if self.hardware.fm:
            self.hardware.fm.set("delay_ms", TRAINING_MS)

    def _refit(self, kind):
        self.strip()
        self.hardware = KINDS[kind](Path(tempfile.mkdtemp(dir=self.lab.folder)))
        self.plug_in_devices()
        self.plugin = self.new_plugin()
        self.start_plugin(self.plugin)
        self.kind = kind

    def strip(self):
        self.kind = None
        if self.plugin:
            self.plugin.stop()
        self.wait_allocatable(0)
        self.guest.shell("rm -rf /dev/vfio /dev/nvidia* /etc/cdi/* /run/cdi/* /var/lib/fabricfit")

    def revive(self):
        """Starts what a test has left stopped."""
        if not self.guest.kubelet.running:
            self.guest.kubelet.start()
        if not self.plugin.running:
            self.start_plugin(self.plugin)

    def plug_in_devices(self):
        """Each is /dev/null by another name."""
        nodes = " ".join(["/dev/vfio/vfio", *self.hardware.device_nodes.values()])
        self.guest.shell(f"mkdir -p /dev/vfio; for node in {nodes}; do mknod $node c 1 3; done")
        if tree := self.hardware.sysfs:
            self.guest.shell(f"rm -rf {GUEST_SYSFS}; cp -a {shlex.quote(str(tree))} {GUEST_SYSFS}")
        if spec := self.hardware.cdi_spec:
            text = shlex.quote(json.dumps(spec))
            self.guest.shell(f"mkdir -p /etc/cdi; echo {text} >/etc/cdi/nvidia.json")

    def new_plugin(self, name="plugin"):
        config = self.lab.folder / "plugin.json"
        config.write_text(json.dumps(self.hardware.settings))
        command = [self.installation.program, "plugin", "--config", config]
        command += ["--kubeconfig", self.guest.kubeconfig]
        variables = self.installation.variables | self.hardware.variables
        return Service(self.guest, name, command, variables)

    def start_plugin(self, plugin):
        before = registrations(plugin)
        plugin.start()
        self.wait_serving(plugin, before)

    def wait_serving(self, plugin, earlier_registrations):
        plugin.wait_for(lambda: registrations(plugin) > earlier_registrations, "registration")
        plugin.wait_for(lambda: self.status() and not self.status().get("blocked"), "its status")
        self.wait_allocatable(8)

    def wait_allocatable(self, count):
        wait_for(lambda: self.lab.allocatable(NODE) == count, f"{count} devices", PATIENCE)

    def status(self):
        return self.lab.node_record(NODE, STATUS)

    def pod(self, name, gpus=0, **options):
        fm = self.hardware and self.hardware.fm
        return self.testimony.pod(name, gpus, fabric=fm and fm.folder, **options)

    def create(self, name, gpus=0, **options):
        return self.lab.create_pods([self.pod(name, gpus, **options)])[0]

    def run(self, name, gpus=0, **options):
        self.create(name, gpus, **options)
        return self.verify(name)

    def wait_started(self, name):
        def settled(pod):
            return pod["status"]["phase"] != "Pending"

        pod = self.lab.wait_pod(name, settled, "start", PATIENCE)
        assert pod["status"]["phase"] != "Failed", pod["status"]
        return pod

    def sightings(self, pod, container="main", count=1):
        """Waits until there are that many: the API may say Running before the first is written."""
        what = f"{count} sightings by {container} of {name_of(pod)}"
        wait_for(lambda: len(self.testimony.of(pod, container)) >= count, what, PATIENCE)
        return self.testimony.of(pod, container)

    def verify(self, name):
        """Waits for the pod to start, judges it by its containers' word, and returns its set.

        The set must be valid and, unless it bypassed us, its assignment. Each container must have
        its share and no other device, and must have found the set's partition active.
        """
        pod = self.wait_started(name)
        containers = pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
        seen = {each["name"]: self.sightings(pod, each["name"]) for each in containers}
        devices = frozenset().union(*(each[0].devices for each in seen.values()))
        assert devices in self.hardware.partitions
        if pod["spec"]["schedulerName"] != STOCK_SCHEDULER:
            assert devices == set(assignment_of(pod)["devices"])
        for container in containers:
            (size,) = container["resources"]["limits"].values()
            share = seen[container["name"]][0].devices
            assert len(share) == int(size)
            for sighting in seen[container["name"]]:
                assert sighting.devices == share
                assert sighting.device_nodes == {self.hardware.device_nodes[d] for d in share}
                if self.hardware.fm:
                    assert self.hardware.partitions[devices] in sighting.active, sighting
        return devices

    def is_undisturbed(self, name):
        """Whether its first process still runs."""
        pod = self.lab.pod(name)
        (container,) = pod["status"]["containerStatuses"]
        running = "running" in container["state"] and container["restartCount"] == 0
        return running and [each.moment for each in self.testimony.of(pod)] == ["start"]

    def kill_container(self, status):
        task = status["containerID"].removeprefix("containerd://")
        self.guest.shell(f"ctr --namespace k8s.io task kill --signal KILL {task}")

    def remove(self, *names):
        for name in names:
            self.lab.delete(name)
        for name in names:
            self.lab.wait_gone(name, PATIENCE)

    def clear(self):
        """Deletes every pod, and waits for them and their partitions to go."""
        fm = self.hardware and self.hardware.fm
        if was_active := bool(fm and fm.active):
            fm.clear("delay_ms")  # The time that is measured is the plugin's.
        for pod in self.lab.pods():
            self.lab.delete(name_of(pod))
        states = {"gone": lambda: not self.lab.pods(), "released": lambda: not (fm and fm.active)}
        since = {}

        def settled():
            for name, holds in states.items():
                if name not in since and holds():
                    since[name] = time.time()
            return len(since) == len(states)

        wait_for(settled, "the pods to go and their partitions with them", PATIENCE)
        if was_active:
            released = since["released"]
            return Release(released - self.testimony.last_written(), released - since["gone"])
        return None


def registrations(plugin):
    return plugin.log().count("registered with the kubelet")
