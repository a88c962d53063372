"""An Ascend server in a folder: its device nodes, and an npu-smi executable that keeps state."""

import marshal
import sys
from pathlib import Path

_NAMES = {
    "910A": "910ProB",
    "910B": "910B3",
    "910C": "Ascend910",
    "310P": "310P3",
    "950": "Ascend950PR",
}
_LAUNCHER = """#!{python} -IS
import sys
sys.path.append({doubles!r})
from npu_smi_program import main
main({folder!r})
"""


class AscendServer:
    """Chips are named by physical id. `cards` gives each one's card, by default its own.

    A fault applies to the calls whose arguments contain its text; `$` marks their end.
    """

    def __init__(self, folder, family, chips=range(8), *, cards=None, name=None):
        self.folder = Path(folder)
        self.dev_dir, self.executable = self.folder / "dev", self.folder / "npu-smi"
        self.dev_dir.mkdir(parents=True)
        for node in ("davinci_manager", "devmm_svm", "hisi_hdc", *(f"davinci{n}" for n in chips)):
            (self.dev_dir / node).touch()
        cards = list(cards or (n // 2 if family == "910C" else n for n in chips))
        self._chips = {
            physical: {
                "physical": physical,
                "card": card,
                "chip": cards[:at].count(card),
                "pci": f"0000:{0xA0 + (card if family == '310P' else physical):02X}:00.0",
                "present": True,
                "health": "OK",
                "error": ("NA", "NA"),
                "processes": [],
                "mounted": False,
            }
            for at, (physical, card) in enumerate(zip(chips, cards, strict=True))
        }
        self._state = {"family": family, "name": name or _NAMES[family], "faults": []}
        self._save()
        (self.folder / "calls").touch()
        doubles = str(Path(__file__).parent)
        launcher = _LAUNCHER.format(python=sys.executable, doubles=doubles, folder=str(self.folder))
        self.executable.write_text(launcher)
        self.executable.chmod(0o755)

    @property
    def settings(self):
        """The plugin's `ascend` section for this server."""
        places = {"npu_smi": self.executable, "dev_dir": self.dev_dir, "sys_root": self.folder}
        return {setting: str(path) for setting, path in places.items()}

    def set_numa_node(self, physical, node):
        function = self.folder / "bus/pci/devices" / self._chips[physical]["pci"].lower()
        function.mkdir(parents=True)
        (function / "numa_node").write_text(f"{node}\n")

    def lose_console_log_level(self):
        """The driver's library then complains as it loads, before every answer."""
        self._state["complaint"] = "DrvMngGetConsoleLogLevel failed. (ret=4)\n"
        self._save()

    def occupy(self, physical, pid=4242, name="python"):
        self._change(physical, processes=[(pid, name)])

    def mount(self, physical):
        """A container has the chip but runs nothing on it."""
        self._change(physical, mounted=True)

    def free(self, physical):
        self._change(physical, processes=[], mounted=False)

    def set_health(self, physical, health, code="NA", information="NA"):
        self._change(physical, health=health, error=(code, information))

    def unplug(self, physical):
        (self.dev_dir / f"davinci{physical}").unlink()
        self._change(physical, present=False)

    def plug(self, physical):
        self._change(physical, present=True)
        (self.dev_dir / f"davinci{physical}").touch()

    def share(self, physical):
        (self.folder / f"shared-{physical}").mkdir()

    def reset(self, physical):
        (self.folder / f"shared-{physical}").rmdir()

    def shared(self):
        return {int(flag.name.partition("-")[2]) for flag in self.folder.glob("shared-*")}

    def hang(self, text):
        self._add_fault(text, "hang", 0, "")

    def answer_once_then_hang(self, text):
        self._add_fault(text, "once", 0, "")

    def fail(self, text, code, message=""):
        """`code` is the tool's own, such as -9013 for busy."""
        self._add_fault(text, "exit", code, message)

    def garble(self, text, printed):
        self._add_fault(text, "exit", 0, printed)

    def heal(self):
        self._state["faults"] = []
        self._save()

    def calls(self, text=""):
        return [command for _, command in self._log() if text in command]

    def pids(self, text):
        return [int(pid) for pid, command in self._log() if text in command]

    def _log(self):
        return [line.split(" ", 1) for line in (self.folder / "calls").read_text().splitlines()]

    def _add_fault(self, *fault):
        self._state["faults"].append(fault)
        self._save()

    def _change(self, physical, **changes):
        self._chips[physical].update(changes)
        self._save()

    def _save(self):
        draft = self.folder / "state.new"
        draft.write_bytes(marshal.dumps({**self._state, "chips": list(self._chips.values())}))
        draft.replace(self.folder / "state")
