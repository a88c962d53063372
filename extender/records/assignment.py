"""fabricfit.io/assignment: a pod's set, written by its Binding."""

from extender.records.base import Record, Whole
from extender.records.topology import DeviceSet


class Assignment(Record):
    KEY = "fabricfit.io/assignment"

    uid: str
    node: str
    resource: str
    devices: DeviceSet
    partition: Whole | None = None
