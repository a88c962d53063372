"""Spreadsheets whose columns have other names than ours."""

import pytest

from extender.core.pod import Workload
from extender.runtime.errors import UserError
from extender.simulate.trace import Task

TIMES = "2025-03-03 09:00,2025-03-03 09:30,2025-03-03 11:00"


@pytest.mark.parametrize(
    "text",
    [
        f"Team,Submitted,Start Time,End Time,GPUs,Nodes\nvision,{TIMES},16,2",
        f"project,created_at,started_at,finished_at,num_gpus,node_count\nvision,{TIMES},16,2",
        f"Account,submitTime,begin,end,GPUs per node,Workers\nvision,{TIMES},8,2",
        "user,arrival,Runtime (hours),# GPUs,# Nodes\nvision,0,1.5,16,2",
        "team,submit,duration_min,gpus,gpus_per_node\nvision,0,90,16,8",
        "team,Submit Date,Submit Time,elapsed,gpus,nodes\nvision,2025-03-03,09:00,1:30:00,16,2",
    ],
)
def test_the_usual_names_and_units_give_the_same_job(read, text):
    assert read(text).tasks == [Task(0, 0, 5400, Workload(8, "vision"), pods=2)]


def test_a_flag_maps_a_column_and_turns_another_off(read):
    text = "wann,Dauer (min),Karten,nodes\n0,2,8,2\n"
    columns = ["submit=wann", "duration=Dauer (min)", "gpus=karten", "nodes="]
    assert read(text, columns=columns).tasks == [Task(0, 0, 120, Workload(8))]


def test_every_column_is_accounted_for(read):
    notes = read("submit,runtime,gpus,hosts,cpus\n0,1,16,2,4\n").notes
    assert notes[0] == "Read as a table of jobs: submit, runtime as duration, gpus."
    assert notes[1].startswith("Columns not read: hosts, cpus.")


def test_jobs_that_never_started_or_still_run_are_counted(read):
    trace = read(
        "submit,start,end,gpus\n0,,,8\n0,0,7200,1\n0,3600,,4\n0,50,40,1\n",
    )
    assert [(task.number, task.runtime) for task in trace.tasks] == [(1, 7200), (2, 3600)]
    assert trace.left_out == {"never ran in the trace": (1, 0), "ended before it started": (1, 0)}
    assert trace.adjusted == {"still running, and taken to end where the trace does": (1, 4)}


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("start,end,gpus\n5,10,1", "each job arrives when it really started"),
        ("submit,start,end,duration,gpus\n0,0,7200,2,1", "duration is not the time from start"),
        ("submit,duration,gpus,nodes\n0,1,8,hgx-1", "nodes is not used: it holds names"),
        ("submit,duration,gpus,nodes\n0,1,8,2", "gpus is taken as the whole job's"),
        ("submit,duration,gpus,end\n0,1,8,soon", "Column end is not used"),
    ],
)
def test_a_reading_that_may_surprise_is_stated(read, text, note):
    assert note in " ".join(read(text).notes)


@pytest.mark.parametrize(
    ("text", "columns", "complaint"),
    [
        ("submit,duration,cards\n0,1,1", [], "no column for gpus.*'submit', 'duration', 'cards'"),
        ("submit,duration,gpus\n0,1,1", ["gpus=cards"], "no column 'cards', which --column gives"),
        ("submit,duration,gpus\n0,1,1", ["gpu=x"], "did you mean gpus"),
        ("submit,duration,gpu_count,num_gpus\n0,1,1,2", [], "two columns for gpus"),
        ("submit,duration,gpus,nodes\n0,1,1,4", [], "line 2.*--column 'gpus_per_node=gpus'"),
        ("submit,duration,gpus,nodes,gpus_per_node\n0,1,8,2,8", [], "8 is not 2 times 8"),
        ("submit,duration,gpus,priority\n0,1,1,high", [], "line 2.*give --column priority="),
        ("date,start,end,gpus\n2025-03-03,9:00,10:00,1", [], r"--column 'start=date\+start'"),
    ],
)
def test_what_cannot_be_settled_is_refused_with_its_remedy(read, text, columns, complaint):
    with pytest.raises(UserError, match=complaint):
        read(text, columns=columns)
