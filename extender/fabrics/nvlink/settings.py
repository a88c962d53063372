from extender.runtime.settings import Section


class NvlinkSettings(Section):
    pass
