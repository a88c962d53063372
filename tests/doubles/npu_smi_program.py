"""The stand-in for the npu-smi executable. `tests.doubles.npu_smi` sets it up and steers it.

It starts many times a second, so it imports only what the interpreter has built in. Layouts and
exit codes follow the tool's published source.
"""

import marshal
import posix
import sys
import time

INVALID, BUSY, NOT_SUPPORTED, NO_SUCH_DEVICE, ABORTED = -9001, -9013, -9255, -9008, -9016


class Failure(Exception):
    """Its arguments are the tool's negative code and what it prints."""


def main(folder):
    arguments = sys.argv[1:]
    with open(f"{folder}/state", "rb") as file:  # noqa: PTH123
        state = marshal.load(file)
    with open(f"{folder}/calls", "a") as file:  # noqa: PTH123
        file.write(f"{posix.getpid()} {' '.join(arguments)}\n")
    print(state.get("complaint", ""), end="")
    try:
        for text, behaviour, *details in state["faults"]:
            if text in " ".join(arguments) + "$":
                if behaviour == "once" and not posix.access(f"{folder}/answered", posix.F_OK):
                    posix.mkdir(f"{folder}/answered")
                    continue
                if behaviour != "exit":
                    time.sleep(120)
                raise Failure(*details)
        Tool(folder, state).run(arguments)
    except Failure as failure:
        code, message = failure.args
        print(message)
        sys.exit(code % 256)


def field(key, value):
    print(f"\t{key:<30} : {value}")


class Tool:
    def __init__(self, folder, state):
        self.folder, self.family, self.name = folder, state["family"], state["name"]
        self.chips = [chip for chip in state["chips"] if chip["present"]]

    def run(self, arguments):
        if arguments == ["info"]:
            return self.table()
        if arguments == ["info", "-m"]:
            return self.mapping_of_950() if self.family == "950" else self.mapping()
        self.flags = dict(zip(arguments[1::2], arguments[2::2], strict=False))
        name = f"{arguments[0]}_{self.flags.get('-t')}".replace("-", "_")
        if not hasattr(self, name):
            raise Failure(INVALID, "Error parameter of -t")
        return getattr(self, name)()

    def find(self, **ids):
        for chip in self.chips:
            if all(str(chip[key]) == self.flags.get(flag) for key, flag in ids.items()):
                return chip
        raise Failure(NO_SUCH_DEVICE, "Invalid card id.")

    def addressed(self):
        return self.find(card="-i", chip="-c")

    def table(self):
        rule = f"+{'=' * 27}+{'=' * 15}+{'=' * 30}+"
        print(f"| {'NPU   Name':<26}| {'Health':<14}| {'Power(W)    Temp(C)':<29}|")
        print(f"| {'Chip':<26}| {'Bus-Id':<14}| {'AICore(%)   HBM-Usage(MB)':<29}|\n{rule}")
        for logic, chip in enumerate(self.chips):
            second = {"910C": chip["physical"], "310P": logic}.get(self.family, "")
            print(f"| {chip['card']:<6}{self.name:<20}| {chip['health']:<14}| {'90.1    41':<29}|")
            print(f"| {chip['chip']:<6}{second:<20}| {chip['pci']:<14}| {'0   10240/ 65536':<29}|")
            print(rule)

    def mapping(self):
        rows = [("NPU ID", "Chip ID", "Chip Logic ID", "Chip Phy-ID", "Chip Name")]
        name = self.name if self.family == "910C" else f"Ascend {self.name}"
        for logic, chip in enumerate(self.chips):
            rows.append((chip["card"], chip["chip"], logic, chip["physical"], name))
            if chip is [each for each in self.chips if each["card"] == chip["card"]][-1]:
                rows.append((chip["card"], chip["chip"] + 1, "-", "-", "Mcu"))
        for row in rows:
            cells = row if self.family == "910C" else (*row[:3], row[4])
            print("\t" + " ".join(f"{cell:<30}" for cell in cells))

    def mapping_of_950(self):
        rows = [("NPU ID", "Slot ID", "Chip ID", "Chip Phy-ID", "Chip Name")]
        rows += [(n, n + 1, 0, chip["physical"], self.name) for n, chip in enumerate(self.chips)]
        for row in rows:
            print("\t" + " ".join(f"{cell:<30}" for cell in row))

    def info_topo(self):
        ring = 4 if self.family == "910A" else 8
        print("\t   " + "".join(f"NPU{chip['card']:<8}" for chip in self.chips) + "CPU Affinity")
        for chip in self.chips:
            same_ring = (
                peer["physical"] // ring == chip["physical"] // ring for peer in self.chips
            )
            links = ["HCCS" if same else "SYS" for same in same_ring]
            links[self.chips.index(chip)] = "X"
            print(f"NPU{chip['card']:<8}" + "".join(f"{link:<11}" for link in links) + "0-23")

    def info_phyid_remap(self):
        chip = self.find(physical="-p")
        print(f"\t{'Chip Physical ID':<30}:{chip['physical']}")
        print(f"\t{'Chip Logic ID':<30}:{self.chips.index(chip)}")
        print(f"\t{'NPU ID':<30}:{chip['card']}\n\t{'Chip ID':<30}:{chip['chip']}")

    def info_health(self):
        chip = self.addressed()
        field("Health Status", chip["health"])
        field("Error Code", chip["error"][0])
        field("Error Information", chip["error"][1])

    def info_proc_mem(self):
        processes = self.addressed()["processes"]
        for pid, name in processes:
            print(f"\tProcess id:{pid:<7} Process name:{name:<17} Process memory(MB):512")
        if not processes:
            print("\tNo process in device.")

    def info_device_share(self):
        if self.family == "910A":
            raise Failure(NOT_SUPPORTED, "This device does not support querying device-share.")
        field("Device-share Status", posix.access(self.flag_file(self.addressed()), posix.F_OK))

    def set_device_share(self):
        if self.family == "910A":
            raise Failure(NOT_SUPPORTED, "This device does not support setting device-share.")
        chips = [self.addressed()]
        if self.family == "910C":
            chips = [chip for chip in self.chips if chip["card"] == chips[0]["card"]]
        print("Are you sure you want to continue setting?(Y/N)")
        if sys.stdin.readline().strip() not in ("Y", "y"):
            raise Failure(ABORTED, "")
        for chip in chips:
            if posix.access(self.flag_file(chip), posix.F_OK):
                continue
            if chip["processes"] or chip["mounted"]:
                field("Status", "Fail")
                raise Failure(BUSY, f"\t{'Message':<30} : Failed to set chip device-share")
            posix.mkdir(self.flag_file(chip))
        field("Status", "OK")
        field("Message", "Set chip device-share successfully")

    def flag_file(self, chip):
        return f"{self.folder}/shared-{chip['physical']}"
