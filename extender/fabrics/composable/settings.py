from extender.runtime.settings import Section


class ComposableSettings(Section):
    pass
