"""fabricfit as a wheel installs it. The guest sees this copy, and never the checkout."""

import os
import sys
from pathlib import Path

from tests.guest import debian

_CHECKOUT = Path(__file__).parents[2]
_MODULES = [
    "extender.cli.main",
    "extender.plugin.daemon",
    "extender.plugin.backends.fabric_manager.backend",
    "extender.plugin.backends.file.backend",
]


class Installation:
    def __init__(self, folder):
        self.folder = folder
        self.program = folder / "bin/fabricfit"
        self.variables = {"PYTHONPATH": str(folder), "PYTHONPYCACHEPREFIX": str(folder / "cache")}
        pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile"]
        debian.run(*pip, "--target", folder, _CHECKOUT)
        self._compile()

    def _compile(self):
        """Compiling is far quicker here than under emulation."""
        variables = os.environ | self.variables | {"PYTHONDONTWRITEBYTECODE": ""}
        imports = f"import {', '.join(_MODULES)}"
        debian.run(sys.executable, "-c", imports, env=variables, cwd=self.folder)
