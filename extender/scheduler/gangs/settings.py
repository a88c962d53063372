from extender.runtime.settings import Section


class GangSettings(Section):
    pass
