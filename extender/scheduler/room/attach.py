from extender.scheduler.room.settings import RoomSettings
from extender.scheduler.state import Extender


def attach(extender: Extender, settings: RoomSettings) -> None:
    pass
