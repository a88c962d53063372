"""Tells the plugin's loops that something has changed."""

import asyncio


class Notifier:
    def __init__(self) -> None:
        self._listeners: list[asyncio.Event] = []

    def listen(self) -> asyncio.Event:
        """An event of the caller's own, which every `notify` sets."""
        self._listeners.append(event := asyncio.Event())
        return event

    def notify(self) -> None:
        for event in self._listeners:
            event.set()
