"""A pod's membership of a gang: a group that starts together or not at all."""

from enum import StrEnum
from typing import NamedTuple


class DomainRule(StrEnum):
    """How far a gang's members must share an NVLink domain."""

    REQUIRED = "required"
    PREFERRED = "preferred"
    NONE = "none"


class Gang(NamedTuple):
    """What one pod says of its gang."""

    key: str  # Unique in the cluster.
    size: int | None  # None where another object states it.
    source: str  # Which convention named it.
    leader: bool = False  # The other members may be created only once this one is placed.
    own_partition: bool = False  # Whether it asks for an NVLink logical partition to itself.
    domain: DomainRule = DomainRule.REQUIRED
    segment: int | None = None  # Members with one number share a domain.
    segment_size: int | None = None  # How many members a whole segment has.
    problem: str | None = None  # A wrong annotation, and its remedy. It follows "gang NAME".
