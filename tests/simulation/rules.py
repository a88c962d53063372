"""What the simulated pods ask for, by a reckoning that owes nothing to the core."""

from extender.lab.topologies import RESOURCE
from tests.simulation.apiserver import is_finished, node_of

GANG, GANG_SIZE = "fabricfit.io/gang", "fabricfit.io/gang-size"
GANG_DOMAIN, GANG_SEGMENT = "fabricfit.io/gang-domain", "fabricfit.io/gang-segment"
MISSING_CLAIM, SLOW_CLAIM = "missing", "slow"
GUARDED = {"guarded": "yes"}  # The labels of the pods under the one PodDisruptionBudget.
HOOKED = "hooked"  # The label of the pods behind the webhook.


def size_of(obj):
    return int(obj["metadata"]["labels"]["gpus"])


def cpu_of(obj):
    return int(obj["metadata"]["labels"].get("cpu", 0))


def priority_of(obj):
    return obj["spec"]["priority"]


def gang_of(obj):
    return obj["metadata"]["annotations"].get(GANG)


def claim_of(obj):
    return next(
        (v["persistentVolumeClaim"]["claimName"] for v in obj["spec"].get("volumes", ())), None
    )


def is_guarded(obj):
    return GUARDED.items() <= obj["metadata"]["labels"].items()


def containers_of(obj):
    """Names and sizes, in the order of admission."""
    listed = [*obj["spec"].get("initContainers", ()), *obj["spec"]["containers"]]
    return [(each["name"], int(each["resources"]["limits"][RESOURCE])) for each in listed]


def selects_node(obj, node):
    return obj["spec"].get("nodeSelector", {}).items() <= node["metadata"]["labels"].items()


def may_run_on(obj, node, neighbours=()):
    """Apart from GPUs. Pods with the same label `apart` have anti-affinity to one another."""
    apart = obj["metadata"]["labels"].get("apart")
    return (
        selects_node(obj, node)
        and claim_of(obj) != MISSING_CLAIM
        and sum(map(cpu_of, [obj, *neighbours])) <= int(node["status"]["allocatable"]["cpu"])
        and not any(
            apart and apart == each["metadata"]["labels"].get("apart") for each in neighbours
        )
    )


def pods_on(api, node):
    return [obj for obj in api.pods.values() if node_of(obj) == node and not is_finished(obj)]
