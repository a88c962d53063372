"""HGX H100 servers whose device order is not their module order, with and without fabricfit."""

from collections.abc import Iterator

from extender.lab import manifests
from extender.lab.api import Json
from extender.lab.scenarios.acts import Act, Outcome, first_sentence, observe, submit_in_turn
from extender.lab.session import Lab
from extender.lab.topologies import h100

NODES = {f"hgx-{number}": h100() for number in (1, 2, 3)}
PODS = {
    "notebook-1": 1,
    "infer-1": 2,
    "infer-2": 2,
    "finetune": 4,
    "notebook-2": 1,
    "infer-3": 2,
    "infer-4": 2,
    "infer-5": 2,
    "pretrain": 8,
}
_ARRIVALS = f"Pods ask for {', '.join(map(str, PODS.values()))} GPUs, in that order."


def _pods(scheduler: str) -> Iterator[Json]:
    for name, gpus in PODS.items():
        share = {"cpu": 16 * gpus, "memory": f"{128 * gpus}Gi"}
        yield manifests.pod(name, gpus, limits=share, scheduler=scheduler)


def _with_the_stock_scheduler(lab: Lab, settings: Json) -> Iterator[str | Outcome]:
    yield (
        "Three simulated HGX H100 nodes have 24 GPUs. NVLink works only inside a partition: the "
        "pairs are modules 1+3, 2+4, 5+7 and 6+8. Devices 0 to 7 are modules 2 4 1 3 7 5 6 8."
    )
    yield "Kubernetes only counts GPUs, and the kubelet (here a stand-in) picks any free ones."
    for name, topology in NODES.items():
        lab.start_counting_node(name, topology)
    lab.start_stock_scheduler()
    yield _ARRIVALS
    submit_in_turn(lab, _pods(manifests.STOCK_SCHEDULER))
    yield observe(lab, NODES)


def _with_fabricfit(lab: Lab, settings: Json) -> Iterator[str | Outcome]:
    yield "The same nodes now run fabricfit's plugin, and kube-scheduler calls its extender."
    lab.start_nodes(len(NODES))
    lab.start_fabricfit(settings)
    lab.create_pod("odd-size", 3)
    reason = first_sentence(lab.wait_refused("odd-size", "3-GPU"))
    yield f"A pod that asks for 3 GPUs is told why it cannot run: {reason}"
    lab.delete("odd-size")
    yield _ARRIVALS
    submit_in_turn(lab, _pods("fabricfit"))
    yield observe(lab, NODES)


ACTS = (
    Act("Stock scheduler", _with_the_stock_scheduler, uses_fabricfit=False),
    Act("With fabricfit", _with_fabricfit),
)
