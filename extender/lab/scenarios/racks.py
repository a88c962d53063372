"""Two small racks, each an NVLink domain, and gangs that must stay inside one."""

from collections.abc import Iterator

from extender.lab import manifests
from extender.lab.api import Json
from extender.lab.errors import LabError
from extender.lab.scenarios.acts import Act, Outcome, observe
from extender.lab.session import Lab
from extender.lab.topologies import RESOURCE

CLIQUE = "nvidia.com/gpu.clique"
RACK_OF = {f"{rack}-{n}": rack for rack, size in [("a", 3), ("b", 2)] for n in range(1, size + 1)}
_GPUS = ["0", "1", "2", "3"]
TRAY: Json = {
    "version": 1,
    "resource": RESOURCE,
    "devices": [{"id": gpu} for gpu in _GPUS],
    "meshes": [{"cells": [[gpu] for gpu in _GPUS], "sizes": [1, 2, 3, 4]}],
}


def _submit_gang(lab: Lab, name: str, size: int) -> list[str]:
    gang = {"fabricfit.io/gang": name, "fabricfit.io/gang-size": str(size)}
    pods = [f"{name}-{index}" for index in range(size)]
    lab.create_pods(manifests.pod(pod, len(_GPUS), annotations=gang) for pod in pods)
    return pods


def _gangs(lab: Lab, settings: Json) -> Iterator[str | Outcome]:
    yield "Rack a has three nodes of 4 GPUs and rack b has two. NVLink joins the nodes of a rack."
    nodes = [
        lab.start_node(name, TRAY, labels={CLIQUE: f"rack-{rack}.1"}, wait=False)
        for name, rack in RACK_OF.items()
    ]
    lab.start_fabricfit(settings)
    for node in nodes:
        node.plugin.wait_ready()

    huge = _submit_gang(lab, "huge", 4)
    reason = lab.wait_event(huge[0], "GangDoesNotFit")["message"]
    yield f"Five nodes are idle, but a gang of 4 takes none of them. It is told: {reason}."
    for pod in huge:
        lab.force_delete(pod)

    train = _submit_gang(lab, "train", 2)
    racks = {RACK_OF[lab.wait_running(pod)["spec"]["nodeName"]] for pod in train}
    if len(racks) > 1:
        raise LabError("a gang was split over two racks, which is a bug")
    yield f"That gang is withdrawn. A gang of 2 takes rack {racks.pop()}, the tightest that fits."
    yield observe(lab, dict.fromkeys(RACK_OF, TRAY))


ACTS = (Act("Gangs in racks", _gangs),)
