"""Turns a trace file into tasks. Its content says which format it is."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from extender.runtime.errors import UserError
from extender.simulate.formats.builder import TraceBuilder
from extender.simulate.formats.cells import DateStyle
from extender.simulate.formats.columns import find_columns, parse_choices
from extender.simulate.formats.job_table import read_jobs
from extender.simulate.formats.layouts import OPENB, SACCT
from extender.simulate.formats.openb import read_openb
from extender.simulate.formats.pod_list import is_json, read_pods
from extender.simulate.formats.sacct import read_sacct
from extender.simulate.formats.sheet import Source
from extender.simulate.trace import Trace

STANDARD_INPUT = Path("-")


def read_trace(
    path: Path,
    dates: DateStyle | None = None,
    columns: Sequence[str] = (),
    gpu_model: str | None = None,
) -> Trace:
    """Times count from the first arrival. Each of `columns` is a `--column FIELD=HEADER`."""
    source, chosen = _source(path), parse_choices(columns)
    builder = TraceBuilder(Path(source.name).name, gpu_model)
    if is_json(source):
        read_pods(source, chosen, builder)
        return builder.trace()
    found = find_columns(source, chosen)
    read = {SACCT.name: read_sacct, OPENB.name: read_openb}.get(found.layout.name, read_jobs)
    builder.notes += found.describe()
    read(found.load(source), found.layout, dates, builder)
    return builder.trace()


def _source(path: Path) -> Source:
    piped = path == STANDARD_INPUT
    if piped and sys.stdin.isatty():
        raise UserError("'-' reads the trace from a pipe; pipe one in, or name a file")
    try:
        content = sys.stdin.buffer.read() if piped else path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}; check the path") from error
    return Source("standard input" if piped else str(path), content, json.detect_encoding(content))
