"""containerd resolves the CDI names that the plugin gives out, and the spec that it writes."""

import pytest

from extender.lab.topologies import RESOURCE
from tests.guest.bench import Bench

pytestmark = pytest.mark.kubelet


def test_the_spec_for_kata_turns_device_ids_into_their_nodes(node):
    """Kata's shim asks for RESOURCE=ID. Here another plugin makes containerd ask the same."""
    first, _, third, *_ = node.hardware.device_nodes
    bench = Bench.real(node)
    try:
        bench.wait_allocatable(8)
        bench.tell(cdi=[f"{RESOURCE}={first}", f"{RESOURCE}={third}"])
        pod = bench.run("asker", 1)
    finally:
        bench.close()

    assert node.sightings(pod)[0].device_nodes == {f"/dev/vfio/{first}", f"/dev/vfio/{third}"}


@pytest.mark.parametrize("kind", ["cdi"])
def test_plain_containers_get_their_gpus_by_cdi_name_alone(node):
    assert node.run("pair", 2).isdisjoint(node.run("quad", 4))
