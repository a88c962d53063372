from extender.runtime.settings import Section


class RoomSettings(Section):
    pass
