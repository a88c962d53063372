"""Calls the extender as kube-scheduler does, for tests that choose the order of the calls."""

import httpx

from extender.lab import is_valid_set
from extender.lab.cluster import assignment_of


class Caller:
    def __init__(self, lab, extender):
        self.lab = lab
        self.http = httpx.Client(base_url=extender.url, timeout=60)
        lab.cleanup.callback(self.http.close)

    def post(self, verb, body):
        reply = self.http.post(f"/{verb}", json=body)
        assert reply.status_code == 200
        return reply.json()

    def filter(self, pod, *nodes):
        """The pod is a name, or an object that need not exist."""
        obj = self.lab.pod(pod) if isinstance(pod, str) else pod
        return self.post("filter", {"Pod": obj, "Nodes": None, "NodeNames": nodes})

    def passes(self, pod, *nodes):
        return self.filter(pod, *nodes).get("NodeNames")

    def bind(self, pod, node):
        """The error, which is empty on success."""
        metadata = (self.lab.pod(pod) if isinstance(pod, str) else pod)["metadata"]
        names = {"PodName": metadata["name"], "PodNamespace": metadata["namespace"]}
        return self.post("bind", names | {"PodUID": metadata["uid"], "Node": node})["Error"]


def metric(extender, sample):
    for line in httpx.get(f"{extender.url}/metrics").text.splitlines():
        name, _, value = line.rpartition(" ")
        if name == sample:
            return float(value)
    return 0.0


def occupy(lab, node, *sets, **options):
    """Pods that already hold these devices, each named for its node and set: "a-01"."""
    for devices in sets:
        name = f"{node}-{devices}"
        lab.create_pod(name, len(devices), scheduler="nobody", **options)
        lab.bind(name, node, devices)


def assert_valid_and_exclusive(pods, topology):
    taken = []
    for each in pods:
        record = assignment_of(each)
        assert is_valid_set(topology, record["devices"])
        assert (record["uid"], record["node"]) == (
            each["metadata"]["uid"],
            each["spec"]["nodeName"],
        )
        taken += [(record["node"], device) for device in record["devices"]]
    assert len(taken) == len(set(taken))
    return taken
