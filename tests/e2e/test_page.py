"""The page and the gauges, served by the real extender under the real scheduler."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import pytest
from playwright.sync_api import expect

from extender.lab import free_port, wait_for
from extender.lab.cluster import name_of
from tests.cli.commands import fabricfit
from tests.doubles.browser import chromium, visiting
from tests.doubles.pictured import workload
from tests.e2e.verbs import occupy


@pytest.mark.report(65)
def test_the_page_follows_the_cluster_and_says_when_the_extender_is_away(lab):
    address = f"127.0.0.1:{free_port()}"
    lab.add_node("hgx-1")

    def run(*words):  # Playwright has this thread's event loop.
        with ThreadPoolExecutor() as pool:
            return pool.submit(fabricfit, *words, "--kubeconfig", lab.kubeconfig).result()

    extender, _ = lab.start_fabricfit({"read_only_listen": address})
    with chromium() as browser, visiting(browser, f"http://{address}/") as page:
        expect(page.locator(".card")).to_contain_text("idle, 8 GPUs free")

        lab.create_pod("train", 4)
        lab.wait_bound("train")
        lab.create_pod("whole", 8)
        run("withhold", "hgx-1", "7", "--reason", "Xid 79")
        expect(page.locator("#waiting")).to_contain_text("default/whole")
        page.locator(".card").click()
        expect(page.get_by_role("dialog")).to_contain_text("default/train")
        expect(page.get_by_role("dialog")).to_contain_text("withheld: Xid 79")
        drawn = json.loads(run("status", "-o", "json"))
        user = drawn["nodes"]["items"][0]["devices"][7]["withheld_by"]
        expect(page.get_by_role("dialog")).to_contain_text(f"by {user}, since")
        assert f"Xid 79 (by {user}, since 20" in run("status")
        page.keyboard.press("Escape")
        metrics = httpx.get(f"http://{address}/metrics").text
        assert 'fabricfit_unplaceable_gpus{resource="nvidia.com/pgpu"} 8.0' in metrics

        extender.kill()
        expect(page.get_by_role("alert")).to_contain_text("Lost contact")
        lab.force_delete("whole")
        extender.start()
        expect(page.get_by_role("alert")).to_be_hidden()
        expect(page.locator("#waiting")).to_contain_text("None.")


@pytest.mark.report(66)
def test_the_leaders_page_a_standbys_and_explain_say_the_same_of_a_gang(lab):
    for node in ("x0", "x1", "y0"):
        lab.add_node(node, labels={"nvidia.com/gpu.clique": node[0]})
    occupy(lab, "x1", "0")
    leader, standby = (f"127.0.0.1:{free_port()}" for _ in range(2))
    lab.start_fabricfit({"read_only_listen": leader})
    lab.start_extender({"read_only_listen": standby, "lease": {"enabled": True, "identity": "b"}})
    lab.start_controllers("job")
    notes = {"fabricfit.io/gang-by": "owner", "fabricfit.io/gang-domain": "required"}
    lab.api.create(workload("Job", "train", 8, notes, parallelism=2))
    wait_for(lambda: len(lab.pods(labelSelector="app=train")) == 2, "the Job's pods")
    names = [name_of(each) for each in lab.pods(labelSelector="app=train")]
    messages = [lab.wait_refused(name, "in one domain") for name in names]
    told = json.loads(fabricfit("explain", names[0], "-o", "json", "--kubeconfig", lab.kubeconfig))
    assert told["summary"].removeprefix("its ") in messages[0]
    assert told["remedies"][0] == "In x: end or move default/x1-0."

    def agrees(address):
        view = httpx.get(f"http://{address}/api/pods", params={"name": told["pod"]}).json()
        return all(view.get(key) == told[key] for key in ("summary", "remedies", "nearest", "gang"))

    for address in (leader, standby):
        wait_for(partial(agrees, address), f"the page at {address} to agree")
    metrics = httpx.get(f"http://{leader}/metrics").text
    assert 'fabricfit_unplaceable_gpus{resource="nvidia.com/pgpu"} 16.0' in metrics


@pytest.mark.report(65)
def test_the_page_is_not_live_while_the_extender_is_cut_off_from_the_api_server(lab):
    address, proxy = f"127.0.0.1:{free_port()}", lab.proxy()
    lab.add_nodes(30)
    extender = lab.start_extender({"read_only_listen": address, "watch_period": 2}, via=proxy)
    phone = {"viewport": {"width": 390, "height": 700}}
    with chromium() as browser, visiting(browser, f"http://{address}/", **phone) as page:
        warning, contact = page.get_by_role("alert"), page.locator("#contact")
        page.locator(".card").last.scroll_into_view_if_needed()
        proxy.hang_up()
        proxy.cut_watches()
        expect(warning).to_contain_text("API server")
        expect(warning).to_be_in_viewport(ratio=1)
        page.locator(".card").last.click()
        expect(page.get_by_role("dialog").get_by_role("alert")).to_be_in_viewport(ratio=1)
        page.keyboard.press("Escape")
        page.reload()
        expect(contact).to_have_text("Not current")
        expect(page.locator(".card")).to_have_count(30)

        extender.kill()
        expect(contact).to_have_text("No contact")
        extender.start(wait=False)
        expect(contact).to_have_text("Not current")
        expect(page.locator(".card")).to_have_count(30)
        page.reload()
        expect(warning).to_contain_text("no figures to show")
        expect(page.get_by_text("Is the plugin running?")).to_have_count(0)

        proxy.heal()
        expect(contact).to_have_text("Live")
        expect(page.locator(".card")).to_have_count(30)
