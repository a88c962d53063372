"""The page and the gauges, served by the real extender under the real scheduler."""

import httpx
from playwright.sync_api import expect

from extender.lab import free_port
from tests.doubles.browser import chromium, visiting


def test_the_page_follows_the_cluster_and_says_when_the_extender_is_away(lab):
    address = f"127.0.0.1:{free_port()}"
    lab.add_node("hgx-1")
    extender, _ = lab.start_fabricfit({"read_only_listen": address})
    with chromium() as browser, visiting(browser, f"http://{address}/") as page:
        expect(page.locator(".card")).to_contain_text("idle, 8 GPUs free")

        lab.create_pod("train", 4)
        lab.wait_bound("train")
        lab.create_pod("whole", 8)
        lab.annotate_node("hgx-1", {"fabricfit.io/withhold": "7=Xid 79"})
        expect(page.locator("#waiting")).to_contain_text("default/whole")
        page.locator(".card").click()
        expect(page.get_by_role("dialog")).to_contain_text("default/train")
        expect(page.get_by_role("dialog")).to_contain_text("withheld: Xid 79")
        page.keyboard.press("Escape")
        metrics = httpx.get(f"http://{address}/metrics").text
        assert 'fabricfit_unplaceable_gpus{resource="nvidia.com/pgpu"} 8.0' in metrics

        extender.kill()
        expect(page.get_by_role("alert")).to_contain_text("Lost contact")
        lab.force_delete("whole")
        extender.start()
        expect(page.get_by_role("alert")).to_be_hidden()
        expect(page.locator("#waiting")).to_contain_text("None.")
