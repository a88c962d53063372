"""What a person does to nodes and pods, and what they can see of them.

A pod is named "name" in the default namespace, or "namespace/name".
"""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from extender.lab import manifests, topologies
from extender.lab.api import Api, Json
from extender.lab.waiting import PATIENCE, wait_for


def split_name(pod: str) -> tuple[str, str]:
    namespace, _, name = pod.rpartition("/")
    return namespace or "default", name


def pod_path(pod: str) -> str:
    return "/api/v1/namespaces/{}/pods/{}".format(*split_name(pod))


def name_of(pod: Json) -> str:
    return "{namespace}/{name}".format_map(pod["metadata"]).removeprefix("default/")


def assignment_of(pod: Json) -> Json | None:
    return _record(pod, manifests.ASSIGNMENT)


class Cluster:
    def __init__(self, api: Api) -> None:
        self.api = api

    def add_node(self, name: str, topology: Json | None = None, **options: Any) -> Json:
        """A node with no kubelet or plugin, by default an H100. See `manifests.node`."""
        return self.api.create(manifests.node(name, topology or topologies.h100(), **options))

    def add_nodes(
        self, count: int, topology: Json | None = None, *, prefix: str = "hgx", **options: Any
    ) -> list[str]:
        """Adds hgx-1, hgx-2 and so on, and returns their names."""
        names = [f"{prefix}-{number}" for number in range(1, count + 1)]
        topology = topology or topologies.h100()
        self.api.create_all(manifests.node(name, topology, **options) for name in names)
        return names

    def node(self, name: str) -> Json:
        return self.api.get(f"/api/v1/nodes/{name}")

    def node_record(self, name: str, key: str) -> Json | None:
        """One of a node's JSON annotations, such as fabricfit.io/status."""
        return _record(self.node(name), key)

    def allocatable(self, name: str, resource: str = topologies.RESOURCE) -> int:
        return int(self.node(name)["status"]["allocatable"].get(resource, 0))

    def annotate_node(self, name: str, annotations: Mapping[str, object]) -> Json:
        return self._annotate(f"/api/v1/nodes/{name}", annotations)

    def set_allocatable(self, name: str, count: int, resource: str = topologies.RESOURCE) -> Json:
        changes = {"status": {"allocatable": {resource: str(count)}}}
        return self.api.patch(f"/api/v1/nodes/{name}/status", changes)

    def delete_node(self, name: str) -> None:
        self.api.delete(f"/api/v1/nodes/{name}")

    def add_namespace(self, name: str) -> Json:
        return self.api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})

    def create_pod(self, name: str, gpus: int | str = 0, **options: Any) -> Json:
        """See `manifests.pod`."""
        return self.create_pods([manifests.pod(name, gpus, **options)])[0]

    def create_pods(self, pods: Iterable[Json]) -> list[Json]:
        """Creates them concurrently, after any priority classes that they need."""
        pods = list(pods)
        classes = {
            spec["priorityClassName"]: (spec["priority"], spec.get("preemptionPolicy"))
            for spec in (pod["spec"] for pod in pods)
            if "priority" in spec
        }
        for name, (value, policy) in classes.items():
            self._add_priority_class(name, value, policy)
        return self.api.create_all(pods)

    def pod(self, name: str) -> Json:
        return self.api.get(pod_path(name))

    def pods(self, **query: Any) -> list[Json]:
        """Those of every namespace."""
        return self.api.items("/api/v1/pods", **query)

    def exists(self, pod: str) -> bool:
        return self.api.find(pod_path(pod)) is not None

    def node_of(self, pod: str) -> str | None:
        node: str | None = self.pod(pod)["spec"].get("nodeName")
        return node

    def phase(self, pod: str) -> str:
        return str(self.pod(pod)["status"]["phase"])

    def assignment(self, pod: str) -> Json | None:
        return assignment_of(self.pod(pod))

    def scheduling_message(self, pod: str) -> str:
        """Why the scheduler last failed to place it, or nothing."""
        return _scheduling_message(self.pod(pod))

    def events(self, name: str, kind: str = "Pod") -> list[Json]:
        """The object's events, each with a type, a reason and a message."""
        namespace, name = split_name(name)
        about = f"involvedObject.kind={kind},involvedObject.name={name}"
        return self.api.items(f"/api/v1/namespaces/{namespace}/events", fieldSelector=about)

    def annotate_pod(self, pod: str, annotations: Mapping[str, object]) -> Json:
        return self._annotate(pod_path(pod), annotations)

    def bind(
        self, pod: str, node: str, devices: Iterable[str] | None = None, **assignment: object
    ) -> None:
        """Binds by hand. With devices it carries an assignment, as the extender's would."""
        metadata = self.pod(pod)["metadata"]
        annotations = {}
        if devices is not None:
            record = {"version": 1, "uid": metadata["uid"], "node": node, "devices": list(devices)}
            annotations[manifests.ASSIGNMENT] = json.dumps(
                record | {"resource": topologies.RESOURCE} | assignment
            )
        binding = {
            "metadata": {"name": metadata["name"], "annotations": annotations},
            "target": {"kind": "Node", "name": node},
        }
        self.api.post(f"{pod_path(pod)}/binding", binding)

    def finish(self, pod: str, phase: str = "Succeeded") -> None:
        """Sets the phase, as the kubelet of a bare node would."""
        self.api.patch(f"{pod_path(pod)}/status", {"status": {"phase": phase}})

    def delete(self, pod: str) -> None:
        """Deletes gracefully. With no kubelet to end it, a bound pod stays Terminating."""
        self.api.delete(pod_path(pod))

    def force_delete(self, pod: str) -> None:
        self.api.delete(pod_path(pod), {"gracePeriodSeconds": 0})

    def wait_bound(self, pod: str, timeout: float = PATIENCE) -> Json:
        return self.wait_pod(pod, lambda p: p["spec"].get("nodeName"), "be bound", timeout)

    def wait_assignment(self, pod: str, timeout: float = PATIENCE) -> Json:
        return assignment_of(self.wait_pod(pod, assignment_of, "get an assignment", timeout)) or {}

    def wait_phase(self, pod: str, phase: str, timeout: float = PATIENCE) -> Json:
        return self.wait_pod(pod, lambda p: p["status"]["phase"] == phase, f"be {phase}", timeout)

    def wait_running(self, pod: str, timeout: float = PATIENCE) -> Json:
        return self.wait_phase(pod, "Running", timeout)

    def wait_refused(self, pod: str, text: str = "", timeout: float = PATIENCE) -> str:
        """Waits for a scheduling message that contains the text, and returns it."""

        def refused(seen: Json) -> bool:
            return bool(message := _scheduling_message(seen)) and text in message

        return _scheduling_message(self.wait_pod(pod, refused, f"be told {text!r}", timeout))

    def wait_event(self, name: str, text: str, kind: str = "Pod") -> Json:
        """Waits for an event whose reason or message contains the text."""

        def told() -> dict[str, Json]:
            return {f"{e.get('reason')}: {e.get('message')}": e for e in self.events(name, kind)}

        return wait_for(
            lambda: next((event for line, event in told().items() if text in line), None),
            f"an event on {name} with {text!r}",
            explain=lambda: f"it has {list(told())}",
        )

    def wait_gone(self, pod: str, timeout: float = PATIENCE) -> None:
        wait_for(lambda: not self.exists(pod), f"pod {pod} to be gone", timeout)

    def wait_all_bound(self, timeout: float = 2 * PATIENCE) -> list[Json]:
        """Waits until no pod is without a node, and returns them all."""

        def unbound() -> list[Json]:
            return self.pods(fieldSelector="spec.nodeName=", limit=1)

        wait_for(
            lambda: not unbound(),
            "every pod to be bound",
            timeout,
            explain=lambda: [f"{name_of(pod)} {_describe(pod)}" for pod in unbound()],
        )
        return self.pods()

    def wait_pod(
        self, pod: str, test: Callable[[Json], object], what: str, timeout: float = PATIENCE
    ) -> Json:
        """Returns the pod once it passes the test. `what` completes "waited for the pod to"."""
        return wait_for(
            lambda: seen if (seen := self.api.find(pod_path(pod))) and test(seen) else None,
            f"pod {pod} to {what}",
            timeout,
            explain=lambda: f"it {_describe(self.api.find(pod_path(pod)))}",
        )

    def _annotate(self, path: str, annotations: Mapping[str, object]) -> Json:
        changes = {"metadata": {"annotations": manifests.as_annotations(annotations)}}
        return self.api.patch(path, changes)

    def _add_priority_class(self, name: str, value: int, policy: str | None) -> None:
        self.api.apply(manifests.priority_class(name, value, policy))
        # Admission looks classes up in a cache, which lags.
        probe = manifests.pod("probe", priorityClassName=name, preemptionPolicy=policy)
        path = self.api.collection(probe) + "?dryRun=All"
        wait_for(
            lambda: self.api.http.post(path, json=probe).status_code != 403,
            f"priority class {name} to be usable",
        )


def _record(subject: Json, key: str) -> Json | None:
    text = subject["metadata"].get("annotations", {}).get(key)
    return json.loads(text) if text else None


def _scheduling_message(pod: Json) -> str:
    conditions = pod["status"].get("conditions", [])
    return "".join(c.get("message", "") for c in conditions if c["type"] == "PodScheduled")


def _describe(pod: Json | None) -> str:
    if pod is None:
        return "does not exist"
    status = pod["status"]
    containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    reasons = [
        status.get("message"),
        _scheduling_message(pod),
        *(container["state"].get("waiting", {}).get("message") for container in containers),
    ]
    place = pod["spec"].get("nodeName", "no node")
    return "; ".join([f"is {status['phase']} on {place}", *filter(None, reasons)])
