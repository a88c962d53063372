"""The tables that are read as they are, and what each calls the fields of a job."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_WORD = re.compile(r"[^\W_]+")
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_UNITS = {
    name: seconds
    for names, seconds in [
        ("ms millis milliseconds", 0.001),
        ("s sec secs seconds utc", 1),
        ("m min mins minutes", 60),
        ("h hr hrs hours", 3600),
        ("d days", 86_400),
    ]
    for name in names.split()
}


class Layout(NamedTuple):
    name: str
    marks: str  # A header with all these columns is of this layout.
    columns: Mapping[str, str]  # For each field, the columns that may give it, the best first.
    shares: bool = False  # Whether a job may ask for a fraction of a GPU.
    priorities: Mapping[str, int] = {}  # Words that stand for priorities.


def key(title: str) -> str:
    """What the spellings of a column's name share, such as `Submit Time` and `submit_time`."""
    return "".join(_WORD.findall(title.lower()))


def split_unit(title: str) -> tuple[str, float]:
    """The key of a title such as `Runtime (hours)` without its unit, and the unit in seconds."""
    words = _WORD.findall(_CAMEL_CASE.sub(" ", title).lower())
    if words and words[-1] in _UNITS:
        return "".join(words[: -2 if words[-2:-1] == ["in"] else -1]), _UNITS[words[-1]]
    return key(title), 1


def _times(stems: str) -> str:
    endings = ("", "_time", "_at", "_on", "_date", "_datetime", "_timestamp", "_ts")
    return " ".join(f"{stem}{ending}" for stem in stems.split() for ending in endings)


def _counts(thing: str) -> str:
    forms = "{}s {} num_{}s num_{} {}_num {}_count n_{}s number_of_{}s no_of_{}s total_{}s "
    forms += "{}s_total {}s_requested requested_{}s {}_request {}s_allocated allocated_{}s"
    return forms.replace("{}", thing)


SPREADSHEET = Layout(
    "a table of jobs",
    "",
    {
        "submit": _times("submit submitted submission created creation arrival queued")
        + " timestamp",
        "start": _times("start started begin"),
        "end": _times("end ended finish finished completed completion stop stopped"),
        "duration": "duration runtime elapsed elapsed_time run_duration job_duration",
        "gpus": _counts("gpu"),
        "gpus_per_node": "gpus_per_node gpu_per_node gpus_node gpus_per_pod gpus_per_worker "
        "gpus_per_replica",
        "nodes": f"{_counts('node').replace(' node ', ' ')} pods workers num_workers replicas",
        "gpu_model": "gpu_model gpu_type",
        "namespace": "namespace team project account tenant group user username owner",
        "kind": "kind job_type type",
        "expected_duration": "expected_duration",
        "deadline": "deadline",
        "priority": "priority",
        "movable": "movable",
    },
)
FIELDS = tuple(SPREADSHEET.columns)

SACCT = Layout(
    "Slurm's sacct",
    "",
    {
        "job": "JobID JobIDRaw",
        "cluster": "Cluster",
        "submit": "Submit",
        "eligible": "Eligible",
        "start": "Start",
        "end": "End",
        "duration": "ElapsedRaw Elapsed",
        "gpus": "AllocTRES AllocGRES ReqTRES",
        "nodes": "NNodes AllocNodes",
        "namespace": "Account User",
        "kind": "Partition",
        "deadline": "Timelimit",
    },
)
OPENB = Layout(
    "Alibaba's openb",
    "num_gpu gpu_milli",
    {
        "submit": "creation_time",
        "start": "scheduled_time",
        "end": "deletion_time",
        "gpus": "num_gpu",
        "gpu_milli": "gpu_milli",
        "kind": "qos",
    },
)
_SLURM_EXTRACT = {
    "submit": "submit_time",
    "start": "start_time",
    "end": "end_time",
    "gpus": "gpu_num",
    "nodes": "node_num",
}
PUBLISHED = (
    OPENB,
    Layout(
        "Philly",
        "timestamp duration num_gpus cluster",
        {"submit": "timestamp", "duration": "duration", "gpus": "num_gpus", "namespace": "cluster"},
    ),
    Layout(
        "Helios",
        "vc gpu_num node_num submit_time",
        {**_SLURM_EXTRACT, "duration": "duration", "namespace": "vc", "kind": "user"},
    ),
    # Kalos, one of its two clusters, counts the wait in `duration`.
    Layout(
        "Acme",
        "gpu_time gpu_num node_num submit_time start_time end_time",
        {**_SLURM_EXTRACT, "namespace": "user", "kind": "type"},
    ),
    Layout(
        "Alibaba's 2026 spot GPU trace",
        "gpu_request worker_num",
        {
            "submit": "submit_time",
            "duration": "duration",
            "gpus_per_node": "gpu_request",
            "nodes": "worker_num",
            "gpu_model": "gpu_model",
            "namespace": "organization",
            "priority": "job_type",
        },
        shares=True,
        priorities={"hp": 1, "spot": 0},
    ),
)
_SACCT_MARKS = {"alloctres", "allocgres", "reqtres", "reqgres", "alloccpus", "jobidraw"}


def layout_of(header: list[str]) -> Layout:
    keys = set(map(key, header))
    if keys >= {"submit", "duration", "gpus"}:
        return SPREADSHEET
    if keys & _SACCT_MARKS:
        return SACCT
    marked = (each for each in PUBLISHED if keys.issuperset(map(key, each.marks.split())))
    return next(marked, SPREADSHEET)
