"""The logical partitions that gangs have been given, as recorded on their nodes."""

import hashlib
import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus

from extender.fabrics.nvlink.objects import Partition
from extender.kube.api import NODES, node_path
from extender.kube.errors import ApiError
from extender.records.base import BadRecord, Json
from extender.records.logical_partition import LogicalPartition, Phase
from extender.scheduler.context import Context

log = logging.getLogger(__name__)

_KEY = LogicalPartition.KEY
_DIGITS = 12


@dataclass(slots=True)
class MemberNode:
    """A node that is lent to a gang's partition."""

    node: str
    instance: str
    home: dict[int, str]
    sent: float | None = None  # Of a change that has been neither refused nor seen.
    stored: Phase | None = None  # What its record says, if it has one.


@dataclass(slots=True)
class GangPartition:
    name: str  # Of the partition.
    gang: str
    members: dict[str, MemberNode]  # By node name. They leave as they are restored.
    since: float
    phase: Phase = Phase.ATTACHING
    doing: str = "its NVLink logical partition is being created"
    partition: str | None = None  # Its id, once it is known.
    is_tended: bool = False


class GangPartitions:
    def __init__(self, extender: Context, cluster: str) -> None:
        self.gang_partitions: dict[str, GangPartition] = {}  # By partition name.
        self.unreadable: dict[str, tuple[str, str]] = {}  # Node to partition name and complaint.
        self.is_loaded = False
        self._extender = extender
        self._prefix = f"fabricfit-{cluster}-"
        self._signature = f"Made by fabricfit in cluster {cluster} for gang "

    def active(self, gang: str) -> GangPartition | None:
        own = (each for each in self.gang_partitions.values() if each.gang == gang)
        return next((each for each in own if each.phase is not Phase.RESTORING), None)

    def open(self, gang: str, members: Iterable[MemberNode]) -> GangPartition:
        now = self._extender.clock()
        by_node = {member.node: member for member in members}
        digest = hashlib.sha256(f"{gang} {now} {sorted(by_node)}".encode()).hexdigest()
        name = self._prefix + digest[:_DIGITS]
        gang_partition = self.gang_partitions[name] = GangPartition(name, gang, by_node, now)
        return gang_partition

    def description(self, gang_partition: GangPartition) -> str:
        return self._signature + gang_partition.gang

    def is_leftover(self, partition: Partition) -> bool:
        """Whether this cluster made the partition and has no further use for it."""
        return (
            re.fullmatch(f"{self._prefix}[0-9a-f]{{{_DIGITS}}}", partition.name) is not None
            and partition.description.startswith(self._signature)
            and partition.name not in self.gang_partitions
            and all(partition.name != name for name, _ in self.unreadable.values())
        )

    def forget(self) -> None:
        self.gang_partitions, self.unreadable, self.is_loaded = {}, {}, False

    async def load(self) -> None:
        nodes = [node async for node in self._extender.api.items(NODES, {"labelSelector": _KEY})]
        sizes: dict[str, int] = {}
        for metadata in (node["metadata"] for node in nodes):
            try:
                record = LogicalPartition.parse((metadata.get("annotations") or {}).get(_KEY, ""))
            except BadRecord as error:
                log.warning("node %s is left as it is: %s", metadata["name"], error)
                self.unreadable[metadata["name"]] = metadata["labels"][_KEY], str(error)
                continue
            self._take_up(metadata["name"], record)
            sizes[record.name] = record.nodes
        for name, gang_partition in self.gang_partitions.items():
            if (
                gang_partition.phase is Phase.ATTACHING
                and len(gang_partition.members) != sizes[name]
            ):
                gang_partition.phase = Phase.RESTORING
        self.is_loaded = True

    async def store(self, gang_partition: GangPartition, member: MemberNode) -> None:
        record = LogicalPartition(
            name=gang_partition.name,
            gang=gang_partition.gang,
            nodes=len(gang_partition.members),
            phase=gang_partition.phase,
            since=datetime.fromtimestamp(gang_partition.since, UTC),
            instance=member.instance,
            home=member.home,
            sent=None if member.sent is None else datetime.fromtimestamp(member.sent, UTC),
        )
        await self._write(member.node, gang_partition.name, record.dump())
        member.stored = record.phase

    async def discharge(self, gang_partition: GangPartition, member: MemberNode) -> None:
        await self._write(member.node, None, None)
        del gang_partition.members[member.node]

    def _take_up(self, node: str, record: LogicalPartition) -> None:
        since, phases = record.since.timestamp(), list(Phase)
        gang = self._extender.ledger.gangs.current_key(record.gang)
        gang_partition = self.gang_partitions.setdefault(
            record.name, GangPartition(record.name, gang, {}, since, record.phase)
        )
        if phases.index(record.phase) > phases.index(gang_partition.phase):
            gang_partition.phase, gang_partition.since = record.phase, since
        sent = record.sent.timestamp() if record.sent else None
        gang_partition.members[node] = MemberNode(
            node, record.instance, record.home, sent, record.phase
        )

    async def _write(self, node: str, label: str | None, record: str | None) -> None:
        patch: Json = {"metadata": {"labels": {_KEY: label}, "annotations": {_KEY: record}}}
        try:
            await self._extender.api.call("PATCH", node_path(node), patch)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:  # Its instance must still be put back.
                raise
