"""Builds the doubles that are written in C."""

import atexit
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path


@cache
def shared_library(source, soname):
    folder = Path(tempfile.mkdtemp(prefix="fabricfit-double-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    flags = ["-shared", "-fPIC", "-Wall", "-Wextra", f"-Wl,-soname,{soname}"]
    library = folder / soname
    subprocess.run(["cc", *flags, "-o", library, Path(__file__).with_name(source)], check=True)
    return library
