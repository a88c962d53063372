from extender.fabrics.composable.settings import ComposableSettings
from extender.scheduler.state import Extender


def attach(extender: Extender, settings: ComposableSettings) -> None:
    pass
