import pytest

from extender.core.pod import Workload
from extender.runtime.errors import UserError
from extender.simulate.trace import Task

HEADER = "JobID|JobName|Account|Submit|Start|End|Elapsed|AllocTRES"
AN_HOUR = "2025-03-03T09:00:00|2025-03-03T09:30:00|2025-03-03T10:30:00|01:00:00"


def job(number=1, tres="cpu=8,gres/gpu=2,node=1", times=AN_HOUR, name="train"):
    return f"{number}|{name}|vision|{times}|{tres}"


def sacct(*rows, header=HEADER):
    return "\n".join([header, *rows, ""])


@pytest.mark.parametrize(
    ("tres", "size", "pods"),
    [
        ("billing=8,cpu=8,gres/gpu=4,mem=64G,node=1", 4, 1),
        ("gres/gpu:a100=16,gres/gpu=16,node=2", 8, 2),
        ("gres/gpu:a100=2,node=1", 2, 1),
        ("gres/gpu:a100=1,gres/gpu:h100=1,node=1", 2, 1),
        ("gres/gpu=1,gres/gpumem=40G,gres/gpuutil=90,node=1", 1, 1),
        ("gpu:v100:4", 4, 1),
    ],
)
def test_gpus_are_counted_once_whether_typed_or_not(read, tres, size, pods):
    trace = read(sacct(job(tres=tres)))
    assert trace.tasks == [Task(0, 0, 3600, Workload(size, "vision"), pods=pods)]


def test_steps_are_part_of_their_job_and_an_arrays_tasks_are_jobs(read):
    trace = read(sacct(*map(job, ["7", "7.batch", "7.extern", "7.0", "8_0", "8_0.batch", "8_1"])))
    assert [task.number for task in trace.tasks] == [0, 4, 6]
    assert not trace.left_out


def test_what_is_left_out_is_counted_in_jobs_and_gpu_hours(read):
    trace = read(
        sacct(
            job(1),
            job("2_[3-9%2]", "", "2025-03-03T09:00:00|Unknown|Unknown|00:00:00"),
            job(3, "", "2025-03-03T09:00:00|None|2025-03-03T09:10:00|00:00:00"),
            job(4, "", "2025-03-03T09:00:00|2025-03-03T09:10:00|2025-03-03T09:10:00|00:00:00"),
            job(5, "cpu=8,node=1"),
            job(6, "gres/gpu:1g.10gb=3,gres/gpu=3,node=1"),
            job("7.batch"),
            job(1),
        )
    )
    assert [task.number for task in trace.tasks] == [7]
    assert trace.left_out == {
        "never ran in the trace": (3, 0),
        "asked for no GPU": (1, 0),
        "on MIG slices, each counted as a GPU": (1, 3),
        "steps of jobs that are not in the file": (1, 2),
        "listed again further down": (1, 2),
    }


def test_a_running_job_lasts_as_long_as_it_has_so_far(read):
    trace = read(sacct(job(times="2025-03-03T09:00:00|2025-03-03T09:00:00|Unknown|1-02:00:00")))
    assert trace.tasks[0].runtime == 26 * 3600
    assert trace.adjusted == {"still running, and taken to end where the trace does": (1, 52)}


def test_a_job_joins_the_queue_when_it_becomes_eligible(read):
    rows = [f"{job(1)}|2025-03-03T09:00:00", f"{job(2)}|2025-03-03T09:20:00"]
    trace = read(sacct(*rows, header=f"{HEADER}|Eligible"))
    assert [task.submit for task in trace.tasks] == [0, 1200]


@pytest.mark.parametrize("name", ["a|b||c", '"unclosed', "a, b; c"])
@pytest.mark.parametrize("end", ["", "|"], ids=["-P", "-p"])
def test_any_job_name_leaves_the_other_cells_in_place(read, name, end):
    trace = read(sacct(job(1, name=name) + end, job(2) + end, header=HEADER + end))
    assert trace.tasks == [Task(row, 0, 3600, Workload(2, "vision")) for row in (0, 1)]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (sacct(job(name="two\nlines")), "line 2 has 2 cells.*without JobName"),
        (sacct(job(), job("Total")), "line 3, column JobID: 'Total' is not a job's number"),
        (sacct(job(tres="billing=8+")), "line 2, column AllocTRES.*use sacct -P"),
        ("JobID|JobName|AllocCPUS|State\n1|a|8|FAILED\n", "no column for gpus.*sacct -a -P"),
        ("JobID    JobName\n-------- -------\n1        a\n", "sacct -a -P"),
    ],
)
def test_an_export_that_would_be_misread_is_refused(read, text, complaint):
    with pytest.raises(UserError, match=complaint):
        read(text)


def test_a_cluster_that_does_not_account_for_gpus_is_told_so(read):
    assert "AccountingStorageTRES" in read(sacct(job(tres="cpu=8,node=1"))).notes[-1]
