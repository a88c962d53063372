"""Headless Chromium, and the page served from a ledger with no cluster behind it."""

import os
import shutil
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from fastapi import FastAPI
from playwright.sync_api import expect, sync_playwright

from extender.core.policies.handle import Handle, Options
from extender.lab import free_port, wait_for
from extender.web.routes import page_routes

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    """Playwright runs an event loop in this thread, so close it before any asyncio test runs."""
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        browser.close()


@contextmanager
def visiting(browser, url, **options):
    """Fails if a script throws, the security policy is broken or another origin is asked."""
    page = browser.new_page(**{"viewport": {"width": 1280, "height": 800}, **options})
    faults = []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
    page.on("request", lambda asked: asked.url.startswith(url) or faults.append(asked.url))
    page.goto(url)
    expect(page.locator("#contact")).to_have_text("Live")
    yield page
    page.close()
    assert not faults


@contextmanager
def serving(ledger, clock, prefix=""):
    app, port = FastAPI(), free_port()
    handle = Handle(ledger, Options())
    app.include_router(page_routes(lambda: handle, clock), prefix=prefix)
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_level="warning", loop="asyncio"))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        wait_for(lambda: server.started, "the page to be served")
        yield f"http://127.0.0.1:{port}{prefix}/"
    finally:
        server.should_exit = True
        thread.join()
