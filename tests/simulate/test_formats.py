from math import inf

import pytest

from extender.core.pod import Workload
from extender.runtime.errors import UserError
from extender.simulate.formats.cells import DateStyle
from extender.simulate.trace import Task

CLEAN = [Task(0, 0, 5400.5, Workload(8, "vision")), Task(1, 86_400, 60, Workload(1, "müll"))]


@pytest.mark.parametrize(
    "text",
    [
        "submit,duration,gpus,namespace\n0,5400.5,8,vision\n86400,60,1,müll",
        "Submit; Duration; GPUs; Namespace\r\n0;5.400,5;8;vision\r\n86.400;60;1;müll\r\n;;;\r\n",
        'sep=,\nsubmit,duration,gpus,namespace\n0,"5,400.5",8.0,vision\n"86,400",60,1,müll\n',
        "Jobs in May\n\ngpus\tnamespace\tsubmit\tduration\tnote\n"
        "8\tvision\t2024-05-01T09:00:00Z\t1:30:00.5\tx\n\n1\tmüll\t2024-05-02T11:00+02:00\t1m\n",
        "submit,duration,gpus,namespace,\n5/12/2024 9:00 PM,1h30m0.5s,8,vision,\n"
        "submit,duration,gpus,namespace,\n5/13/2024 9:00 PM,0:01:00,1,müll,\n",
        "submit;duration;gpus;namespace\n01.05.2024 9:00;5400,5;8;vision\n2.5.2024 9:00;60;1;müll",
        "submit,duration,gpus,namespace\n1 May 2024,5.4005E+03,8,vision\n2 May 2024,60,1,müll",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_a_spreadsheet_saves_it_reads_like_the_clean_one(read, text, encoding):
    assert read(text, encoding=encoding).tasks == CLEAN


def test_the_optional_columns_reach_the_job(read):
    trace = read(
        "submit,duration,gpus,namespace,kind,Expected Duration,deadline,priority,movable\n"
        "5,10,2,a,Job,2h,1d,-3,TRUE\n6,10,2,,,,,,\n"
    )
    assert trace.tasks == [
        Task(0, 0, 10, Workload(2, "a", "Job", 7200, 86_400), priority=-3, movable=True),
        Task(1, 1, 10, Workload(2)),
    ]


def test_dates_that_read_both_ways_need_the_option(read):
    text = "submit,duration,gpus\n01/02/2024,1,1\n01/03/2024,1,1\n"
    with pytest.raises(UserError, match=r"line 2, column submit.*--dates"):
        read(text)
    assert read(text, DateStyle.MONTH_FIRST).tasks[1].submit == 86_400
    assert read(text, DateStyle.DAY_FIRST).tasks[1].submit == 29 * 86_400


def test_numbers_that_may_be_a_spreadsheets_days_need_the_option(read):
    text = "submit,duration,gpus\n45352.25,1,1\n45353.75,1,1\n"
    with pytest.raises(UserError, match="--dates serial"):
        read(text)
    assert read(text, DateStyle.SERIAL).tasks[1].submit == 36 * 3600
    assert read(text, DateStyle.SECONDS).tasks[1].submit == 1.5


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ("1,1.234,1", "column duration: 1.234 may be a fraction or 1234"),
        ("1,,1", "column duration: the cell is empty"),
        ("1,-5,1", "column duration: '-5' is negative"),
        ("1,nan,1", "column duration: 'nan' is not a duration"),
        ("1,1e999,1", "column duration: '1e999' is too large"),
        ("1,5,0.5", "column gpus: '0.5' is not a whole number"),
        ("1,5,many", "column gpus: 'many' is not a number"),
        ("2024-01-01,5,1", "column submit: '2024-01-01' mixes dates with offsets"),
        ("2024-13-45,5,1", "column submit: '2024-13-45' is not a time"),
        ("#N/A,5,1", "column submit: '#N/A' is not a time"),
        ("1,5,5,1", "'1' is beyond the last column"),
    ],
)
def test_a_bad_cell_is_named_with_its_line(read, row, complaint):
    with pytest.raises(UserError, match=f"line 3.*{complaint}"):
        read(f"submit,duration,gpus\n0,1,1\n{row}\n")


def test_a_file_with_other_columns_is_told_which_are_needed(read):
    with pytest.raises(UserError, match=r"no column for gpus, nor for submit.*'when', 'what'"):
        read("when,what\n1,2\n")


def test_philly_rows_keep_their_numbers_and_oversized_jobs_are_counted(read):
    trace = read(
        "timestamp,duration,num_gpus,gpu_time,cluster\n"
        "2020-01-01 00:01:00,30.0,16,480.0,aa\n"
        "2020-01-01 00:02:00,30.0,3,90.0,aa\n"
        "2020-01-01 00:00:00,20.0,2,40.0,bb\n"
    ).fitting({1, 2, 4, 8})
    assert trace.tasks == [Task(2, 0, 20, Workload(2, "bb"))]
    assert trace.left_out == {
        "larger than a node's largest set of 8": (1, 480 / 3600),
        "no node has a set of 3": (1, 90 / 3600),
    }


def test_an_openb_pod_runs_from_scheduling_to_deletion_on_whole_gpus(read):
    trace = read(
        "name,num_gpu,gpu_milli,qos,creation_time,deletion_time,scheduled_time\n"
        "a,0,0,LS,0,9,0\nb,1,250,BE,10,100,40\nc,2,1000,LS,11,50,\n"
    )
    assert trace.tasks == [Task(1, 0, 60, Workload(1, kind="BE"))]
    assert trace.left_out == {"asked for no GPU": (1, 0), "never ran in the trace": (1, 0)}


def test_an_openb_list_without_times_fills_the_fleet(read):
    trace = read("name,num_gpu,gpu_milli\na,1,1000\nb,8,1000\nc,2,1000\n")
    assert sorted(task.submit for task in trace.tasks) == [0, 1, 2]
    assert {task.runtime for task in trace.tasks} == {inf}


def test_a_helios_job_is_divided_among_its_nodes(read):
    trace = read(
        "job_id,user,vc,gpu_num,cpu_num,node_num,state,submit_time,start_time,end_time,duration,queue\n"
        "1,uA,vcA,16,8,2,FAILED,2020-01-01 10:00,2020-01-01 10:05,2020-01-01 11:05,3600,300\n"
        "2,uB,vcA,0,8,1,FAILED,2020-01-01 10:00:00,2020-01-01 10:00:00,2020-01-01 10:00:09,9,0\n"
    )
    assert trace.tasks == [Task(0, 0, 3600, Workload(8, "vcA", "uA"), pods=2)]
    assert trace.left_out == {"asked for no GPU": (1, 0)}


def test_an_acme_job_runs_from_start_to_end_although_its_duration_counts_the_wait(read):
    trace = read(
        "job_id,user,node_num,gpu_num,type,submit_time,start_time,end_time,duration,gpu_time\n"
        "a,uA,4,32,Eval,2023-01-01 09:00:00+08:00,2023-01-01 09:10:00+08:00,"
        "2023-01-01 09:11:00+08:00,660,21120.0\n"
    )
    assert trace.tasks == [Task(0, 0, 60, Workload(8, "uA", "Eval"), pods=4)]


SPOT = (
    "job_name,organization,gpu_model,cpu_request,gpu_request,worker_num,submit_time,duration,job_type\n"
    "1,7,A10,4,0.5,1,0,3600,HP\n2,9,H800,4,8.0,3,50,7200,Spot\n"
)


def test_alibabas_spot_trace_gives_each_workers_gpus_and_a_priority(read):
    trace = read(SPOT)
    assert trace.tasks == [
        Task(0, 0, 3600, Workload(1, "7"), priority=1),
        Task(1, 50, 7200, Workload(8, "9"), pods=3),
    ]
    assert trace.adjusted == {"a share of a GPU, taken as a whole one": (1, 1)}


def test_several_gpu_models_are_pointed_out_and_one_can_be_picked(read):
    assert "h800 (1 job, 48 GPU-hours) and a10" in read(SPOT).notes[-1]
    trace = read(SPOT, gpu_model="A10")
    assert [task.number for task in trace.tasks] == [0]
    assert trace.left_out == {"on other GPU models": (1, 48)}
    with pytest.raises(UserError, match="no job on 'h80'; did you mean h800"):
        read(SPOT, gpu_model="H80")
