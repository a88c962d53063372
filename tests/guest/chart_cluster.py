"""A cluster whose one node is the guest, with what it takes to run the chart's own pods."""

from contextlib import contextmanager

from extender.lab import ControlPlane, Lab, wait_for
from extender.lab.cluster import name_of
from tests.deploy.release import NAMESPACE
from tests.guest.machine import PATIENCE, Guest, logs_on_error

_CONTROLLERS = "daemonset deployment replicaset job serviceaccount root-ca-cert-publisher"


class PlaneWithAccounts(ControlPlane):
    """Pods get their service account's token, which the lab's usual API server leaves out."""

    def _run(self, program, flags, url, checks):
        flags = [flag.replace("=ServiceAccount,", "=") for flag in flags]
        return super()._run(program, flags, url, checks)


@contextmanager
def chart_cluster(images):
    """Yields the lab and the guest, whose node is ready and has the images."""
    with PlaneWithAccounts() as plane, Lab(plane) as lab:
        guest = Guest(lab, images)
        with logs_on_error(lab):
            guest.power_on()
            authority = f"--root-ca-file={plane.keys.certificate}"
            lab.start_controllers(*_CONTROLLERS.split(), "garbagecollector", flags=[authority])
            lab.start_stock_scheduler()
            guest.start_node()
            images.load(guest, plane.version)
        yield lab, guest


class ChartPods:
    """The pods that the controllers have made of the release, by their component label."""

    def __init__(self, lab, guest):
        self._lab, self._guest = lab, guest

    def of(self, component):
        selector = f"app.kubernetes.io/component={component}"
        return self._lab.api.items(f"/api/v1/namespaces/{NAMESPACE}/pods", labelSelector=selector)

    def wait(self, component, test, what):
        """Returns the component's one pod, once it has no other and that one passes the test."""

        def found():
            pods = self.of(component)
            return pods[0] if len(pods) == 1 and test(pods[0]) else None

        what = f"the {component}'s pod to {what}"
        return wait_for(found, what, 2 * PATIENCE, explain=lambda: self.describe(component))

    def describe(self, component):
        return "\n".join(
            f"{name_of(pod)}: {pod['status']}\n{self.log(pod)[-3000:]}"
            for pod in self.of(component)
        )

    def wait_ready(self, component):
        return self.wait(component, is_ready, "be ready")

    def wait_gone(self, component):
        wait_for(lambda: not self.of(component), f"the {component}'s pod to go", PATIENCE)

    def doctors_report(self):
        def ended(pod):
            return pod["status"]["phase"] in ("Succeeded", "Failed")

        return self.log(self.wait("doctor", ended, "end"))

    def log(self, pod):
        """Of all its containers, without the time and stream that the runtime puts first."""
        files = f"/var/log/pods/*_{pod['metadata']['uid']}/*/*.log"
        return self._guest.shell(f"cut -d ' ' -f 4- {files} || true")


def is_ready(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]
