"""fabricfit.io/moves: the pods that defragmentation lately moved off a node.

The command and the extender share it. It limits their rate, and keeps them from moving a pod again.
"""

from collections.abc import Mapping
from datetime import UTC, datetime

from extender.core.node import PastMove
from extender.records.base import BadRecord, Moment, Part, Record
from extender.records.topology import DeviceSet


class MoveEntry(Part):
    owner: str  # The controller's UID, which the pod's replacement shares.
    at: Moment
    node: str  # Where the replacement was to land.
    devices: DeviceSet


class Moves(Record):
    KEY = "fabricfit.io/moves"

    moves: tuple[MoveEntry, ...] = ()


def read_moves(annotations: Mapping[str, str]) -> tuple[PastMove, ...] | str:
    """Or why they cannot be read, which stops defragmentation and nothing else."""
    try:
        record = Moves.find(annotations)
    except BadRecord as error:
        return str(error)
    entries = record.moves if record else ()
    return tuple(PastMove(m.owner, m.at.timestamp(), m.node, m.devices) for m in entries)


def with_move(annotations: Mapping[str, str], move: PastMove, keep: float) -> dict[str, str]:
    """The annotation with one more move, less those that are over `keep` seconds older."""
    at = datetime.fromtimestamp(int(move.at), UTC)
    entry = MoveEntry(owner=move.owner, at=at, node=move.node, devices=move.devices)
    earlier = (Moves.find(annotations) or Moves()).moves
    recent = [each for each in earlier if each.at.timestamp() > move.at - keep]
    return {Moves.KEY: Moves(moves=(*recent, entry)).dump()}
