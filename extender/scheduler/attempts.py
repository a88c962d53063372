"""What kube-scheduler last asked about each pod that has no node yet."""

from dataclasses import dataclass

from extender.core.feasible import FeasibleNodes
from extender.core.pod import Pod


@dataclass(slots=True)
class Attempt:
    pod: Pod  # As the filter call carried it. Bind does not carry the pod.
    at: float
    offer: FeasibleNodes | None = None  # Kept only where it can matter later: a refusal, or a gang.
    refused: bool = False  # If so, the scheduler has parked the pod until some event.
    woken_at: float | None = None
