"""fabricfit.io/logical-partition: how to put back a node that was moved for a gang.

It is stored before the node is touched. A label with the same key names the partition, so that
these few nodes can be listed.
"""

from enum import Enum

from extender.records.base import Moment, Record, Whole


class Phase(Enum):
    """In the order in which a partition goes through them."""

    ATTACHING = "attaching"
    SERVING = "serving"
    RESTORING = "restoring"


class LogicalPartition(Record):
    KEY = "fabricfit.io/logical-partition"

    name: str
    gang: str
    nodes: Whole  # How many have this record, unless a crash came between them.
    phase: Phase
    since: Moment  # When the phase began.
    instance: str
    home: dict[Whole, str]  # The partition that each GPU was in, by deviceInstance.
    sent: Moment | None = None  # When the instance was last sent a change.
