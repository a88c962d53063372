"""The extender's own settings."""

import socket
from math import inf

from pydantic import Field, PositiveInt, field_validator

from extender.core.policies.handle import Options
from extender.core.selector import Selector
from extender.records.nodes import DOMAIN_LABEL
from extender.records.pods import RESOURCES
from extender.runtime.settings import Names, Seconds, Section
from extender.scheduler.policy_settings import GangSettings, RoomSettings


class LeaseSettings(Section):
    enabled: bool = False
    """Lead only while the kube-scheduler beside this extender holds its lease."""
    namespace: str = "kube-system"
    """The lease's namespace."""
    name: str = "fabricfit"
    """The lease's name."""
    identity: str = Field(default_factory=socket.gethostname)
    """The host name with which that scheduler's holder identity starts."""


class SchedulerSettings(Section):
    resources: Names = Field(default=RESOURCES, min_length=1)
    """The extended resources to place; keep them equal to the scheduler's managedResources."""
    scheduler_names: Names = ("fabricfit",)
    """The scheduler profiles that call this extender."""
    node_selector: str = ""
    """A label selector for the managed nodes. The others pass by count, untouched."""
    domain_label: str = DOMAIN_LABEL
    """The node label whose whole value names an NVLink domain."""
    always_score: bool = False
    """Return every node that fits, so that other scoring plugins have a say for every pod."""
    plan_ahead: bool = True
    """Nominate nodes for a backlog of pods, which spares kube-scheduler its search."""
    plan_ahead_from: PositiveInt = 400
    """The number of nodes from which that search costs more than the nomination does."""
    reservation_timeout: Seconds = 30.0
    """How long a set stays reserved between filter and bind, unless a volume is being made."""
    activation_deadline: Seconds = 300.0
    """How long a bound pod may wait for its partition before it is evicted."""
    api_timeout: Seconds = 10.0
    """How long one call to the API server may take."""
    watch_period: Seconds = 30.0
    """How often watches are renewed. A silent one is noticed a little after this."""
    request_timeout: Seconds = 60.0
    """The API server's `--request-timeout`. A Binding that is older can no longer land."""
    lease: LeaseSettings = Field(default_factory=LeaseSettings)
    room: RoomSettings = Field(default_factory=RoomSettings)
    gangs: GangSettings = Field(default_factory=GangSettings)

    def options(self) -> Options:
        return Options(
            schedulers=self.scheduler_names,
            nominate_from=self.plan_ahead_from if self.plan_ahead else inf,
            **self.room.model_dump(),
            **self.gangs.model_dump(exclude={"enabled", "infer"}),
        )

    def plans_ahead_on(self, nodes: int) -> bool:
        return self.plan_ahead and nodes >= self.plan_ahead_from

    @field_validator("node_selector")
    @classmethod
    def _is_a_selector(cls, text: str) -> str:
        Selector.parse(text)
        return text
