"""The H100's partitions, expressed for kube-scheduler's own dynamic resource allocation."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from extender.lab import h100
from extender.lab.api import Json

API = "resource.k8s.io/v1"
DRIVER = "gpu.example.com"
CLAIMS = f"/apis/{API}/resourceclaims"
FEATURE_GATES = "--feature-gates=DRAPartitionableDevices=true"

_PARTITIONS = {each["id"]: each["devices"] for each in h100()["partitions"]}


class Model(NamedTuple):
    """One way to publish a node's devices, and to ask for a valid set of them."""

    slice_spec: Json
    claim_spec: Callable[[int], Json]
    gpus_of: Callable[[str], list[str]]  # A published device's name to its GPUs.


def _request(count: int, **fields: object) -> Json:
    return {"name": "gpus", "exactly": {"deviceClassName": DRIVER, "count": count, **fields}}


def _matching_claim(size: int) -> Json:
    same = [{"matchAttribute": f"{DRIVER}/partition{size}"}] if size > 1 else []
    return {"requests": [_request(size)], "constraints": same}


def _partition_claim(size: int) -> Json:
    expression = f'device.attributes["{DRIVER}"].size == {size}'
    return {"requests": [_request(1, selectors=[{"cel": {"expression": expression}}])]}


def _counters(gpus: list[str]) -> Json:
    return {f"gpu-{gpu}": {"value": "1"} for gpu in gpus}


MATCH_ATTRIBUTE = Model(
    {
        "devices": [
            {
                "name": f"gpu-{gpu}",
                "attributes": {
                    f"partition{len(gpus)}": {"int": number}
                    for number, gpus in _PARTITIONS.items()
                    if gpu in gpus
                },
            }
            for gpu in _PARTITIONS[0]
        ]
    },
    _matching_claim,
    lambda device: [device.removeprefix("gpu-")],
)

PARTITIONABLE = Model(
    {
        "sharedCounters": [{"name": "board", "counters": _counters(_PARTITIONS[0])}],
        "devices": [
            {
                "name": f"partition-{number}",
                "attributes": {"size": {"int": len(gpus)}},
                "consumesCounters": [{"counterSet": "board", "counters": _counters(gpus)}],
            }
            for number, gpus in _PARTITIONS.items()
        ],
    },
    _partition_claim,
    lambda device: _PARTITIONS[int(device.removeprefix("partition-"))],
)


def published(model: Model, nodes: list[str]) -> Iterator[Json]:
    yield {"apiVersion": API, "kind": "DeviceClass", "metadata": {"name": DRIVER}, "spec": {}}
    for node in nodes:
        pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": DRIVER, "nodeName": node, "pool": pool, **model.slice_spec}
        yield {"apiVersion": API, "kind": "ResourceSlice", "metadata": {"name": node}, "spec": spec}


def claim(model: Model, name: str, size: int) -> Json:
    spec = {"devices": model.claim_spec(size)}
    return {"apiVersion": API, "kind": "ResourceClaim", "metadata": {"name": name}, "spec": spec}


def allocated(model: Model, claim: Json) -> list[str]:
    results = claim["status"]["allocation"]["devices"]["results"]
    return [gpu for result in results for gpu in model.gpus_of(result["device"])]
