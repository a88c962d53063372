"""A pod's membership of a gang: a group that starts together or not at all."""

from enum import StrEnum
from typing import NamedTuple


class DomainRule(StrEnum):
    """How far a gang's members must share an NVLink domain."""

    REQUIRED = "required"
    PREFERRED = "preferred"
    NONE = "none"


class SizeSource(NamedTuple):
    """The object that states a gang's size. It is in the gang's namespace."""

    group: str  # Of the API, such as "batch".
    kind: str
    name: str
    uid: str = ""  # Empty if the pod does not tell.
    part: str = ""  # A RayCluster's worker group.
    # These say which of the object's pod templates make members.
    resource: str = ""  # Those that ask for this,
    gang_by: str = ""  # and have this as their fabricfit.io/gang-by,
    inferred: bool = False  # or have none, if this is set.


class Gang(NamedTuple):
    """What one pod says of its gang."""

    key: str  # Unique in the cluster.
    size: int | None  # None where another object states it.
    source: str  # Which convention named it.
    leader: bool = False  # The other members may be created only once this one is placed.
    exclusive_label: str | None = None  # Its members follow its leader to one value of this label.
    own_partition: bool = False  # Whether it asks for an NVLink logical partition to itself.
    domain: DomainRule = DomainRule.REQUIRED
    segment: int | None = None  # Members with one number share a domain.
    segment_size: int | None = None  # How many members a whole segment has.
    problem: str | None = None  # A wrong annotation, and its remedy. It follows "gang NAME".
    size_source: SizeSource | None = None
    counts_succeeded: bool = True  # False if the size already leaves out pods that have succeeded.
    domain_is_stated: bool = False  # The pod has fabricfit.io/gang-domain.
    former_key: str | None = None  # What release 0.1 stored for this gang, if it was not `key`.
