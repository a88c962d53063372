"""Pods that run in the guest, and what their containers wrote down. See files/workload."""

from pathlib import PurePosixPath
from typing import NamedTuple

from extender.lab import manifests
from tests.guest.image import WORKLOAD_IMAGE


class Sighting(NamedTuple):
    """What a container found as it started or ended."""

    moment: str
    devices: frozenset[str]
    active: frozenset[int]
    device_nodes: frozenset[str]
    libraries: frozenset[str]


def container(name, gpus, does="serve", **options):
    uid = {"fieldRef": {"fieldPath": "metadata.uid"}}
    return manifests.container(name, gpus, **options) | {
        "image": WORKLOAD_IMAGE,
        "imagePullPolicy": "Never",
        "args": [does],
        "env": [{"name": "POD_UID", "valueFrom": uid}, {"name": "CONTAINER", "value": name}],
        "volumeMounts": [
            {"name": "testimony", "mountPath": "/testimony"},
            {"name": "fabric", "mountPath": "/fabric", "readOnly": True},
        ],
    }


class Testimony:
    __test__ = False

    def __init__(self, folder):
        self._folder = folder
        folder.mkdir()

    def pod(self, name, gpus=0, *, fabric=None, does="serve", **options):
        """`fabric` is the folder of the Fabric Manager double. See also `manifests.pod`."""
        folders = {"testimony": self._folder, "fabric": fabric or self._folder}
        defaults = {
            "containers": [container("main", gpus, does)],
            "volumes": [{"name": n, "hostPath": {"path": str(f)}} for n, f in folders.items()],
            # A network of its own would take seconds to set up, and the guest has no DNS.
            "hostNetwork": True,
            "dnsPolicy": "Default",
        }
        return manifests.pod(name, **defaults | options)

    def of(self, pod, container_name="main"):
        file = self._folder / f"{pod['metadata']['uid']}.{container_name}"
        lines = file.read_text().splitlines() if file.exists() else []
        return [_read_sighting(line) for line in lines]

    def last_written(self):
        """By the host's clock."""
        return max(file.stat().st_mtime for file in self._folder.iterdir())


def _read_sighting(line):
    moment, devices, markers, nodes, libraries = line.split("|")
    return Sighting(
        moment,
        frozenset(filter(None, devices.split(","))),
        frozenset(int(PurePosixPath(marker).name) for marker in _matches(markers)),
        frozenset(_matches(nodes)),
        frozenset(PurePosixPath(library).name for library in _matches(libraries)),
    )


def _matches(expansion):
    """The shell leaves a pattern that matches nothing as it is."""
    return [path for path in expansion.split() if not path.endswith("*")]
