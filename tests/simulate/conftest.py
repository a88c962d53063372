import pytest

from extender.simulate.formats import read_trace


@pytest.fixture
def read(tmp_path):
    def read(text, dates=None, encoding="utf-8", **options):
        path = tmp_path / "trace.csv"
        path.write_bytes(text.encode(encoding))
        return read_trace(path, dates, **options)

    return read
