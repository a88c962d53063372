"""The manual's Kata pool, on the doubles of an HGX server."""

import yaml

from tests.deploy.manual import example
from tests.doubles.hgx import HgxDouble


class HgxPool:
    def __init__(self, lab):
        self.hgx = hgx = HgxDouble(lab.folder / "hgx", product="Example HGX 8U")
        self.values = yaml.safe_load(example("install.md", "moduleMaps"))
        kernel = {name: path for name, path in hgx.host.settings().items() if "_root" in name}
        self.values["plugins"]["fabric-manager"]["settings"] = {
            "fabric_manager": {"address": hgx.fm.address, "tick": 0.2, **kernel},
            "activation": {"interval": 0.2},
        }
        self.host = {
            "/usr/lib64": hgx.fm.library.parent,
            "/var/run/cdi": hgx.host.cdi,
        }
        hgx.host.cdi.mkdir(exist_ok=True)
