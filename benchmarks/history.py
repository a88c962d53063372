"""How the processor time and the memory of `fabricfit simulate` grow with the trace.

python -m benchmarks.history [--jobs 10000 100000 1000000] [--load 1.2] [-- FLAGS OF SIMULATE]

Each run is the whole command, in its own process, on 64 H100 nodes. With a load over 1, the queue
grows for as long as jobs arrive. Each row of the output is a Markdown table's.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean

NODES, MEAN_RUNTIME, EPOCH = 64, 3600, 1_700_000_000
SIZES = [1] * 24 + [2, 2, 2, 4, 4, 8, 8, 16]


def jobs(count, load):
    """Each job's number, team, GPUs, nodes, start and end."""
    draw, moment = random.Random(1), EPOCH
    rate = load * NODES * 8 / (fmean(SIZES) * MEAN_RUNTIME)
    for number in range(count):
        moment += draw.expovariate(rate)
        gpus, end = draw.choice(SIZES), moment + 1 + draw.expovariate(1 / MEAN_RUNTIME)
        times = (f"{datetime.fromtimestamp(each, UTC):%Y-%m-%dT%H:%M:%S}" for each in (moment, end))
        yield number, f"team-{draw.randrange(20)}", gpus, max(1, gpus // 8), *times


def spreadsheet(rows):
    yield "Team,Submitted,Started,Finished,GPUs,Nodes"
    for _, team, gpus, nodes, start, end in rows:
        yield f"{team},{start},{start},{end},{gpus},{nodes}"


def sacct(rows):
    yield "JobID|Account|Submit|Start|End|AllocTRES"
    for number, team, gpus, nodes, start, end in rows:
        for step in ("", ".batch"):
            yield f"{number}{step}|{team}|{start}|{start}|{end}|cpu=8,gres/gpu={gpus},node={nodes}"


def pods(rows):
    """Bare pods, one to a line. Those of a real cluster are some twenty times as long."""
    for number, team, gpus, _, start, end in rows:
        container = {"resources": {"limits": {"nvidia.com/gpu": str(gpus)}}}
        ended = {"state": {"terminated": {"finishedAt": f"{end}Z"}}}
        pod = {
            "metadata": {"uid": str(number), "namespace": team, "creationTimestamp": f"{start}Z"},
            "spec": {"nodeName": "node", "containers": [container]},
            "status": {"phase": "Succeeded", "containerStatuses": [ended]},
        }
        yield json.dumps(pod)


FORMATS = {each.__name__: each for each in (spreadsheet, sacct, pods)}


def measure(path, flags):
    """Seconds of processor time, and the most MiB in use."""
    command = ["-m", "extender", "simulate", path, "--nodes", str(NODES), "--policy", "fabricfit"]
    with tempfile.TemporaryFile("w+") as said:
        process = subprocess.Popen([sys.executable, *command, *flags], stdout=said, stderr=said)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            said.seek(0)
            sys.exit(said.read())
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--load", type=float, default=0.9)
    parser.add_argument("flags", nargs="*")
    arguments = parser.parse_args()
    print("| Format | Jobs | Processor time | Memory |\n|---|---:|---:|---:|")
    for name in arguments.formats:
        for count in arguments.jobs:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, name)
                with path.open("w") as file:
                    lines = FORMATS[name](jobs(count, arguments.load))
                    file.writelines(f"{line}\n" for line in lines)
                seconds, memory = measure(path, arguments.flags)
            print(f"| {name} | {count:,} | {seconds:.1f} s | {memory:,.0f} MiB |", flush=True)


if __name__ == "__main__":
    main()
