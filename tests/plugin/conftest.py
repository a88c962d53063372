import tempfile
from pathlib import Path

import pytest

from tests.doubles.nvidia_bench import Bench


@pytest.fixture
def kubelet_dir():
    """pytest's own folders have names too long for a socket."""
    with tempfile.TemporaryDirectory() as name:
        for folder in ("device-plugins", "pod-resources"):
            Path(name, folder).mkdir()
        yield Path(name)


@pytest.fixture
async def bench(tmp_path, monkeypatch):
    async with Bench(tmp_path, monkeypatch) as bench:
        yield bench
