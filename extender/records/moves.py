"""fabricfit.io/moves: the pods that `fabricfit defrag` lately moved off a node.

It is the command's only memory, which limits its rate and keeps it from moving a pod again.
"""

from extender.records.base import Moment, Part, Record
from extender.records.topology import DeviceSet


class MoveEntry(Part):
    owner: str  # The controller's UID, which the pod's replacement shares.
    at: Moment
    node: str  # Where the replacement was to land.
    devices: DeviceSet


class Moves(Record):
    KEY = "fabricfit.io/moves"

    moves: tuple[MoveEntry, ...] = ()
