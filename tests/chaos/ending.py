"""After the churn: steps that each leave pods waiting, so that the auditor has waits to judge.

On a full fleet a device that the faults have leaked shows as a pod waiting beside it.
"""

import time

from extender.lab import pod
from tests.chaos.auditor import size_of

_SURPLUS = 48  # Pods of one GPU: far more than the chips that are then released.
_LARGER = [2, 4, 8] * 12  # More of each size than the nodes that are then emptied can take.
_GANG = {"fabricfit.io/gang": "last", "fabricfit.io/gang-size": "3"}
_LAG = 6.0  # Time for the scheduler to try every waiting pod, but not for the extender to give up.


def saturate(world):
    """Withholds an idle chip on some nodes, and asks for more than the rest of the fleet."""
    lab = world.lab
    for node in (*world.bare[::8], *world.servers):
        world.withhold(node)
        _end(world, lab.pods(fieldSelector=f"spec.nodeName={node}"))
    free = sum(map(lab.allocatable, world.nodes)) - sum(map(size_of, _bound(world)))
    lab.create_pods(pod(f"filler-{n}", 1) for n in range(free + _SURPLUS))
    lab.create_pods(pod(f"larger-{n}", size) for n, size in enumerate(_LARGER))
    lab.create_pods(pod(f"member-{n}", 8, annotations=_GANG) for n in range(3))


def release(world):
    """On bare nodes only: a plugin's report would be a second event, which wakes every pod."""
    with _extenders_hear_last(world):
        for node in world.bare:
            world.release(node)
        time.sleep(_LAG)


def fragment(world):
    """Frees a lone GPU on each node, which no waiting pod can use, and two whole nodes."""
    for node in world.servers:
        world.release(node)
    waiting = world.lab.pods(fieldSelector="spec.nodeName=")
    _end(world, [each for each in waiting if size_of(each) == 1])
    bound, emptied = _bound(world), (world.nodes[0], world.nodes[-1])
    lone = {each["spec"]["nodeName"]: each for each in bound if size_of(each) == 1}
    with _extenders_hear_last(world):
        _end(world, [*lone.values(), *(p for p in bound if p["spec"]["nodeName"] in emptied)])
        time.sleep(_LAG)


def drain(world):
    world.lab.api.delete("/api/v1/namespaces/default/pods", {"gracePeriodSeconds": 0})


ENDING = {"saturated": saturate, "released": release, "fragmented": fragment, "drained": drain}


def _extenders_hear_last(world):
    """The scheduler's own retry then comes too soon, and it is for the extender to wake the pod."""
    return world.proxy.hold_watches()


def _bound(world):
    pods = world.lab.pods(fieldSelector="spec.nodeName!=,status.phase!=Failed")
    return [each for each in pods if "deletionTimestamp" not in each["metadata"]]


def _end(world, pods):
    for each in pods:
        world.lab.force_delete(each["metadata"]["name"])
