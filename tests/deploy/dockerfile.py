"""Reads the Dockerfile, and runs its install step in a scratch folder with no container."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from deploy.chart import ROOT

PREFIX = "/opt/fabricfit"


def steps(instruction):
    lines = (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    return [line.split(None, 1)[1] for line in lines if line.startswith(f"{instruction} ")]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def copy_sources(folder):
    """What the first stage copies, all of which .dockerignore must let through."""
    allowed = (ROOT / ".dockerignore").read_text().split()
    for *names, target in (step.split() for step in steps("COPY") if "--from" not in step):
        for name in names:
            assert f"!{name}" in allowed
            if (ROOT / name).is_dir():
                skip = shutil.ignore_patterns("__pycache__")
                shutil.copytree(ROOT / name, folder / target, ignore=skip)
            else:
                shutil.copy(ROOT / name, folder / target)


def install(prefix):
    """Makes what the last stage copies. The sources are gone afterwards, as in the image."""
    (step,) = steps("RUN")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    # Compiling the dependencies would take most of the time. pip reads "false" here as "skip it".
    env = os.environ | {"PATH": path, "PIP_NO_COMPILE": "false"}
    with tempfile.TemporaryDirectory() as source:
        copy_sources(Path(source))
        run("sh", "-c", step.replace(PREFIX, str(prefix)), cwd=source, env=env)
