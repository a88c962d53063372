from extender.scheduler.gangs.settings import GangSettings
from extender.scheduler.state import Extender


def attach(extender: Extender, settings: GangSettings) -> None:
    pass
