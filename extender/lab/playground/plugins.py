"""Runs the real plugins of many nodes in one process.

A process for each node would spend a second of CPU time and 80 MB on loading the same modules.
The one argument is a JSON file with a list of the plugins' settings.
"""

import asyncio
import json
import logging
import sys
from contextvars import ContextVar
from pathlib import Path

import uvloop

from extender.plugin.daemon import Daemon
from extender.plugin.settings import PluginSettings
from extender.runtime.logs import LogSettings, configure_logs

_node = ContextVar("node", default="")


def _name_the_node(record: logging.LogRecord) -> bool:
    record.node = _node.get()
    return True


async def _run(settings: PluginSettings) -> None:
    _node.set(settings.node_name)
    await Daemon(settings).run()


async def _run_all(file: Path) -> None:
    plugins = map(PluginSettings.model_validate, json.loads(file.read_text()))
    # Only the last plugin to start hears SIGTERM, so the first to end ends them all.
    tasks = [asyncio.create_task(_run(settings)) for settings in plugins]
    await next(asyncio.as_completed(tasks))


if __name__ == "__main__":
    configure_logs(LogSettings())
    logging.getLogger().handlers[0].addFilter(_name_the_node)
    uvloop.run(_run_all(Path(sys.argv[1])))
