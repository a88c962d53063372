"""fabricfit as a wheel installs it. The guest sees this copy, and never the checkout."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

from tests.guest import debian

_CHECKOUT = Path(__file__).parents[2]
_MODULES = [
    "extender.cli.main",
    "extender.cli.plugin",
    "extender.plugin.daemon",
    "extender.plugin.backends.fabric_manager.backend",
    "extender.plugin.backends.file.backend",
]


class Installation:
    """It reaches the guest as a disk, which spares Python thousands of round trips to the host."""

    needs = Path(sys.base_prefix), Path(sys.prefix)
    """The host's folders that the guest must see as well."""

    def __init__(self, scratch):
        self.folder, self.disk = scratch / "fabricfit", scratch / "disk"
        self.program = self.folder / "bin/fabricfit"
        self.variables = {
            "PYTHONPATH": str(self.folder),
            "PYTHONPYCACHEPREFIX": str(self.folder / "bytecode"),
        }
        pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile"]
        debian.run(*pip, "--target", self.folder, _CHECKOUT)
        self._copy_dependencies()
        self._import_plugin(PYTHONDONTWRITEBYTECODE="")  # Far quicker here than under emulation.
        debian.make_disk(self.folder, self.disk)

    def _copy_dependencies(self):
        """Those that the plugin imports as it starts. Any other is found in the shared folder."""
        for name in self._import_plugin(PYTHONPYCACHEPREFIX="") - {"extender"}:
            if (package := Path(sysconfig.get_path("purelib"), name)).is_dir():
                ignore = shutil.ignore_patterns("__pycache__")
                shutil.copytree(package, self.folder / name, ignore=ignore)

    def _import_plugin(self, **changes):
        """Returns the top-level names that it loaded."""
        variables = os.environ | self.variables | changes
        script = f"import sys, {', '.join(_MODULES)}; print(*sys.modules)"
        loaded = debian.run(sys.executable, "-c", script, env=variables, cwd=self.folder)
        return {module.partition(".")[0] for module in loaded.split()}
