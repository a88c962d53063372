"""The extender's peak memory at start-up, beside large pods that it does not keep.

python -m benchmarks.list_memory [--pods 0 500 2000] [--kilobytes 100]
"""

import argparse
import re
from pathlib import Path

from benchmarks.bulk import create_all
from extender.lab import ControlPlane, Lab, manifests


def peak_mebibytes(pid: int) -> float:
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pods", type=int, nargs="+", default=[0, 500, 2000])
    parser.add_argument("--kilobytes", type=int, default=100)
    arguments = parser.parse_args()
    filler, made = {"example.com/filler": "x" * 1000 * arguments.kilobytes}, 0
    with ControlPlane() as plane, Lab(plane) as lab:
        lab.add_node("hgx")
        for count in sorted(arguments.pods):
            names = (f"web-{number}" for number in range(made, count))
            create_all(lab, (manifests.pod(each, node="hgx", annotations=filler) for each in names))
            made = count
            extender = lab.start_extender()
            peak = peak_mebibytes(extender.pid)
            print(f"{count:6} pods of {arguments.kilobytes} kB: peak {peak:.0f} MiB", flush=True)
            extender.stop()


if __name__ == "__main__":
    main()
