"""Keeps a device whose fault comes and goes out of service until it has settled. No I/O."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from extender.core.units import format_duration
from extender.plugin.settings import DampingSettings


@dataclass(slots=True)
class _History:
    faults: int = 0
    reason: str = ""
    returns_at: float | None = None  # None while the fault lasts.


class Damper:
    def __init__(self, settings: DampingSettings) -> None:
        self._settings = settings
        self._histories: dict[str, _History] = {}

    def damp(
        self, withheld: Mapping[str, str], busy: Collection[str], now: float
    ) -> dict[str, str]:
        """One discovery's withheld devices, plus those on probation. Being busy is no fault."""
        faults = {device: why for device, why in withheld.items() if device not in busy}
        self._forget(now)
        for device, reason in faults.items():
            history = self._histories.setdefault(device, _History(returns_at=now))
            history.faults += history.returns_at is not None
            history.reason, history.returns_at = reason, None
        on_probation = {}
        for device, history in self._histories.items():
            if device in faults:
                continue
            probation = self._probation(history.faults)
            if history.returns_at is None:
                history.returns_at = now + probation
            if now < history.returns_at:
                on_probation[device] = (
                    f"flapping: {history.faults} faults, so it must stay well for "
                    f"{format_duration(probation)}; the last was: {history.reason}"
                )
        return {**on_probation, **withheld}

    def _probation(self, faults: int) -> float:
        doublings = faults - self._settings.faults
        if doublings < 0:
            return 0.0
        return min(self._settings.probation * 2.0 ** min(doublings, 32), self._settings.window)

    def _forget(self, now: float) -> None:
        self._histories = {
            device: history
            for device, history in self._histories.items()
            if history.returns_at is None or now < history.returns_at + self._settings.window
        }
