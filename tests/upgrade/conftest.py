"""Release 0.1, installed from the git history with its own pinned libraries."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
RELEASE_0_1 = "b59d3af"


@pytest.fixture(scope="session")
def source_0_1(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", RELEASE_0_1], capture_output=True)
    if archive.returncode:
        pytest.fail(f"this clone lacks commit {RELEASE_0_1}; run `git fetch --unshallow`")
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    return source


@pytest.fixture(scope="session")
def releases(source_0_1, tmp_path_factory):
    """For "0.1" and "today", the variables under which `python -m extender` runs that release."""
    installed = tmp_path_factory.mktemp("installed")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", installed]
    subprocess.run([*pip, "-c", source_0_1 / "constraints.txt", source_0_1], check=True)
    return {"0.1": _importing_from(installed), "today": _importing_from(CHECKOUT)}


def _importing_from(folder):
    variables = {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}
    command = [sys.executable, "-c", "import extender; print(extender.__file__)"]
    found = subprocess.check_output(command, env=os.environ | variables, text=True)
    assert Path(found.strip()).is_relative_to(folder)
    return variables
