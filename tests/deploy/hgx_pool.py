"""The manual's Kata pool, on the doubles of an HGX server."""

import shutil

import yaml

from tests.deploy.manual import example
from tests.doubles.hgx import HgxDouble


class HgxPool:
    def __init__(self, lab):
        self.hgx = hgx = HgxDouble(lab.folder / "hgx", product="Example HGX 8U")
        self.values = yaml.safe_load(example("install.md", "moduleMaps"))
        kernel = {name: hgx.host.settings()[name] for name in ("sys_root", "dev_root", "proc_root")}
        self.values["plugins"]["fabric-manager"]["settings"] = {
            "fabric_manager": {"address": hgx.fm.address, "tick": 0.2, **kernel},
            "activation": {"interval": 0.2},
        }
        libraries = lab.folder / "rpm-host/usr/lib64"
        libraries.mkdir(parents=True)
        shutil.copy(hgx.fm.library, libraries)
        self.host = {"/": lab.folder / "rpm-host", "/var/run/cdi": hgx.host.cdi}
        hgx.host.cdi.mkdir(exist_ok=True)
