"""The chart's own pods, with their mounts and security contexts, on a GPU Operator's node."""

import pytest
import yaml

from extender.lab import wait_for
from extender.lab.cluster import assignment_of
from tests.conftest import LAB
from tests.deploy.manual import example
from tests.deploy.release import Release
from tests.guest import pods
from tests.guest.chart_cluster import ChartPods, chart_cluster
from tests.guest.chart_images import REGISTRY
from tests.guest.machine import NODE, PATIENCE, logs_on_error
from tests.guest.node import STATUS
from tests.guest.operator_node import OperatorNode

pytestmark = pytest.mark.kubelet

RESOURCE = "nvidia.com/gpu"
OLD_DRIVER, NEW_DRIVER = "580.82.07", "590.44.01"


class Installed:
    """The release of the manual's section on the GPU Operator."""

    def __init__(self, release, guest):
        self.release, self.lab, self.guest = release, release.lab, guest
        self.node, self.pods = OperatorNode(guest), ChartPods(self.lab, guest)
        self._testimony = pods.Testimony(self.lab.folder / "testimony")
        self.values = yaml.safe_load(example("install.md", "platform: gpu-operator")) | {
            "global": {"imageRegistry": REGISTRY},
            "plugins": {"fabric-manager": self.node.pool_values()},
            "scheduler": {
                "replicas": 1,
                # The one emulated processor may be busy for longer than a lease usually lasts.
                "config": {"leaderElection": {"leaseDuration": "120s", "renewDeadline": "100s"}},
            },
        }

    def serve(self):
        """One pod at a time, since emulation would make them all miss their probes."""
        self.release.install(self.values)
        self.pods.wait_ready("extender")
        labels = example("install.md", "gpu.deploy.client=true")
        self.release.shell(labels, NODE=NODE, POOL="fabric-manager")
        self.pods.wait_ready("plugin")

    def blocked(self):
        return (self.lab.node_record(NODE, STATUS) or {}).get("blocked", "")

    def wait(self, condition, what):
        wait_for(condition, what, PATIENCE, explain=lambda: self.pods.describe("plugin"))

    def submit(self, name, gpus):
        main = pods.container("main", gpus, resource=RESOURCE)
        manifest = self._testimony.pod(name, fabric=self.node.fm.folder, containers=[main])
        return self.lab.create_pods([manifest])[0]

    def check(self, pod, driver):
        """It must find its own GPUs, their partition active, and that driver's library."""
        name = pod["metadata"]["name"]
        self.wait(lambda: self._testimony.of(pod), f"{name} to start")
        seen = self._testimony.of(pod)[-1]
        assert seen.devices == set(assignment_of(self.lab.pod(name))["devices"])
        assert seen.device_nodes == {self.node.device_nodes[each] for each in seen.devices}
        assert self.node.partitions[seen.devices] in seen.active
        assert seen.libraries == {f"libcuda.so.{driver}"}
        self.lab.delete(name)
        self.lab.wait_gone(name, PATIENCE)


@pytest.fixture(scope="module")
def module_release(chart_images):
    with chart_cluster(chart_images) as (lab, guest), Release(lab) as release:
        installed = Installed(release, guest)
        with logs_on_error(lab):
            installed.node.prepare()
            installed.node.start_driver(OLD_DRIVER)
        yield installed


@pytest.fixture
def installed(module_release, request):
    request.node.stash[LAB] = module_release.lab
    return module_release


def test_the_doctor_names_what_is_wrong_and_passes_the_node_once_that_is_mended(installed):
    """As on a first install, before the node is labelled."""
    values = installed.values | {"scheduler": {"replicas": 0}}

    def report(**more):
        installed.release.install(values | more | {"doctor": {"nodes": [NODE]}})
        found = installed.pods.doctors_report()
        installed.release.install(values)
        installed.pods.wait_gone("doctor")
        return found

    installed.node.stop_driver()
    found = " ".join(report(pluginDefaults={"hostPaths": {"kubeletRootDir": "/wrong"}}).split())
    assert "driver is not ready" in found
    assert "hostPaths.kubeletRootDir: /var/lib/kubelet" in found
    installed.node.start_driver(OLD_DRIVER)
    assert "The plugin can serve this node." in report()


@pytest.mark.short
def test_pods_get_their_gpus_and_libraries_before_and_after_the_driver_restarts(installed):
    installed.serve()
    installed.check(installed.submit("before", 2), OLD_DRIVER)
    plugin = installed.pods.wait_ready("plugin")

    installed.node.stop_driver()
    installed.wait(lambda: "driver is not ready" in installed.blocked(), "the node to close")
    waiting = installed.submit("after", 4)
    installed.node.start_driver(NEW_DRIVER)

    installed.check(waiting, NEW_DRIVER)
    same = installed.pods.wait_ready("plugin")
    assert same["status"]["containerStatuses"][0]["restartCount"] == 0
    assert same["metadata"]["uid"] == plugin["metadata"]["uid"]


def test_the_plugin_leaves_for_a_driver_upgrade_and_rewrites_a_lost_cdi_spec(installed):
    def label(value):
        change = {"metadata": {"labels": {"nvidia.com/gpu.deploy.client": value}}}
        installed.lab.api.patch(f"/api/v1/nodes/{NODE}", change)

    installed.serve()
    label("paused-for-driver-upgrade")
    installed.pods.wait_gone("plugin")
    installed.node.stop_driver()
    installed.guest.shell("rm /run/cdi/*")  # As a reboot does.
    installed.node.start_driver(OLD_DRIVER)
    label("true")

    installed.pods.wait_ready("plugin")
    installed.wait(lambda: installed.lab.allocatable(NODE, RESOURCE) == 8, "its GPUs")
    installed.check(installed.submit("whole", 8), OLD_DRIVER)
