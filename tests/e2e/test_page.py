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
