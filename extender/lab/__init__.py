"""A local control plane and simulated nodes, for the demo, tests and benchmarks."""

from extender.lab.controlplane import ControlPlane
from extender.lab.errors import ApiError, LabError, WaitTimeout
from extender.lab.manifests import container, pod
from extender.lab.processes import free_port
from extender.lab.session import Lab
from extender.lab.topologies import h100, is_valid_set
from extender.lab.waiting import hold_true, wait_for

__all__ = [
    "ApiError",
    "ControlPlane",
    "Lab",
    "LabError",
    "WaitTimeout",
    "container",
    "free_port",
    "h100",
    "hold_true",
    "is_valid_set",
    "pod",
    "wait_for",
]
