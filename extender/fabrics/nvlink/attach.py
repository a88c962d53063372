from extender.fabrics.nvlink.settings import NvlinkSettings
from extender.scheduler.state import Extender


def attach(extender: Extender, settings: NvlinkSettings) -> None:
    pass
