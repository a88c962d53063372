"""The page in Chromium, served from a ledger."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from extender.core.holds import Restriction
from extender.core.selector import Selector
from extender.kube.snapshot import Scope
from tests.doubles.browser import chromium, serving, visiting
from tests.doubles.pictured import NOW, World, busy_day, gang_of, scattered, withholding

MARKUP = "<img src=x><b>bold</b>&amp;"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    with ExitStack() as stack:

        def visit(world, fragment="", **options):
            url = stack.enter_context(serving(world.ledger, lambda: NOW, "/behind/a/proxy"))
            page = stack.enter_context(visiting(browser, url, **options))
            if fragment:
                page.goto(url + fragment)
            return page

        yield visit


@pytest.mark.report(40)
def test_scattered_gpus_are_plain_to_see_and_the_page_follows_the_fleet(visit):
    world = scattered()
    page = visit(world)
    fours = page.locator(".figure", has_text="Free sets of 4")
    expect(fours).to_contain_text("4 free, none usable")
    expect(page.locator(".figure", has_text="Stranded").locator("strong")).to_have_text("4")
    expect(page.locator("#waiting")).to_contain_text("default/big")
    page.locator(".card").nth(1).focus()
    world.ledger.forget_pod("uid-b-2", NOW)
    expect(fours.locator("strong")).to_have_text("1")
    expect(page.locator(".card").nth(1)).to_be_focused()


def test_the_keyboard_alone_finds_a_pods_node_and_opens_it(visit):
    page = visit(busy_day(12))
    page.keyboard.press("/")
    page.keyboard.type("Embed-52")
    expect(page.locator(".card strong")).to_have_text(["hgx-5"])
    for _ in range(5):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("search/embed-52 (terminating)")
    expect(page.get_by_role("dialog")).to_contain_text("held for search/urgent")
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page.locator(".card")).to_be_focused()


def test_holds_changes_gangs_and_domains_are_listed_and_fit_a_phone(visit):
    page = visit(busy_day(12), viewport={"width": 360, "height": 700})
    expect(page.locator("#holds")).to_contain_text("Terminating: speech/tune-50")
    expect(page.locator("#restrictions")).to_contain_text("NVLink interfaces")
    expect(page.locator("#gangs")).to_contain_text("2 of 3 pods")
    expect(page.locator("#domains")).to_contain_text("rack-2")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_text_from_the_cluster_stays_text(visit):
    world = World()
    world.node("a", domain=MARKUP)
    world.ledger.add_restriction(
        "a", Restriction(source=MARKUP, blocked=MARKUP, withheld=(("1", MARKUP),))
    )
    world.hold("a", "0123", MARKUP, MARKUP)
    world.member("p", 4, MARKUP, 1, says=MARKUP)
    page = visit(world, "#node=a")
    for part in ("cards", "waiting", "holds", "restrictions", "gangs", "domains", "detail"):
        expect(page.locator(f"#{part}")).to_contain_text(MARKUP)
    assert page.locator("b, main img, dialog img").count() == 0
    page.keyboard.press("Escape")
    page.locator("#waiting").get_by_role("link").click()
    expect(page.locator(".answer")).to_contain_text(MARKUP)
    assert page.locator("b, dialog img").count() == 0


def test_a_large_fleet_is_a_map_and_a_page_of_nodes_with_trouble_first(visit):
    page = visit(busy_day(5000))
    expect(page.locator("#pager span")).to_have_text("1 to 36 of 5,000")
    expect(page.locator(".card").first).to_contain_text("closed: blocked")
    page.get_by_role("button", name="Needs attention 51").click()
    page.get_by_role("button", name="Next").click()
    expect(page.locator(".card")).to_have_count(15)
    page.locator("#domains").get_by_role("button", name="Show more").click()
    expect(page.locator("#domains li")).to_have_count(36)
    page.get_by_role("button", name="All 5,000").click()
    page.locator("canvas").click(position={"x": 2, "y": 2})
    expect(page.locator("#detail-title")).to_have_text("hgx-1")


def test_states_differ_without_colour_and_the_theme_follows_the_system(visit):
    page = visit(busy_day(12))
    looks = page.locator("#legend .gpu").evaluate_all(
        """(gpus) => gpus.map((gpu) => {
            const style = getComputedStyle(gpu), mark = getComputedStyle(gpu, "::after").content;
            return [mark, style.backgroundImage !== "none", style.backgroundColor === style.color];
        })"""
    )
    assert len(set(map(tuple, looks))) == len(looks) == 7
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 247)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 24)")


def test_an_empty_fleet_and_an_unknown_node_say_so(visit):
    page = visit(World(), "#node=nowhere")
    expect(page.locator("#cards")).to_contain_text("Is the plugin running?")
    expect(page.get_by_role("dialog")).to_contain_text("no such node")


@pytest.mark.report(66)
def test_nodes_whose_few_free_gpus_are_stranded_count_as_fragmented(visit):
    world = scattered()
    world.node("full")
    world.running("whole", "full", "01234567")
    page = visit(world, "#show=fragmented")
    expect(page.locator(".card strong")).to_have_text(["a", "b", "c"])
    world.ledger.forget_pod("uid-big", NOW)
    expect(page.locator(".card")).to_have_count(0)


@pytest.mark.report(67)
def test_a_gangs_name_finds_its_pods_and_marks_them_on_their_nodes(visit):
    world = scattered()
    world.running("worker-0", "b", "67", annotations=gang_of("Llama", 3))
    world.member("worker-1", 2, "Llama", 3)
    world.member("worker-2", 2, "Llama", 3, schedulingGates=[{"name": "a.io/queue"}])
    page = visit(world)
    page.locator("#gangs").get_by_role("link", name="default/Llama").click()
    expect(page.locator(".card strong")).to_have_text(["b"])
    expect(page.locator("#waiting strong")).to_have_text(["default/worker-1"])
    expect(page.locator("#gated strong")).to_have_text(["default/worker-2"])
    expect(page.locator(".card mark")).to_have_text(["default/worker-0"])
    expect(page.locator(".card .gpu.found")).to_have_count(2)
    page.locator(".card").click()
    expect(page.locator("tr.found td:first-child")).to_have_text(["6", "7"])


@pytest.mark.report(67)
def test_nodes_that_are_not_drawn_can_be_found(visit):
    world = World(Scope(Selector.parse("!legacy")))
    world.node("hgx-1")
    world.node("new-1", {})
    world.node("old-1", labels={"legacy": "yes"})
    page = visit(world, "#q=-1")
    notes = ["idle, 8 GPUs free", "no topology", "not managed"]
    expect(page.locator(".card .note")).to_have_text(notes)
    page.get_by_role("link", name="1 node with no topology").click()
    expect(page.locator(".card strong")).to_have_text(["new-1"])
    page.locator(".card").click()
    expect(page.get_by_role("dialog")).to_contain_text("run the fabricfit plugin")


@pytest.mark.report(67)
def test_a_withheld_chip_in_use_is_in_the_totals(visit):
    world = World()
    world.node("b", annotations=withholding("0=Xid 79"))
    world.running("p", "b", "01")
    page = visit(world)
    expect(page.locator(".supply")).to_contain_text("1 withheld, still in use")
    expect(page.locator("#legend")).to_contain_text("withheld, still in use")


@pytest.mark.report(67)
def test_a_node_with_an_unavailable_partition_is_not_idle(visit):
    world = World()
    status = {"version": 1, "unavailable": {"0": "a trunk link is down"}}
    world.node("a", domain="x", annotations={"fabricfit.io/status": status})
    page = visit(world)
    expect(page.locator(".card .note")).to_have_text("1 partition unavailable, 8 free")
    expect(page.locator("#filters")).to_contain_text("Needs attention 1")
    expect(page.locator("#filters")).to_contain_text("Idle 0")
    expect(page.locator("#domains")).to_contain_text("0 of 1 node idle")


@pytest.mark.report(66)
def test_a_waiting_pod_leads_to_the_nodes_and_pods_in_its_way(visit):
    world = scattered()
    page = visit(world)
    page.locator("#waiting").get_by_role("link", name="default/big").click()
    view = page.get_by_role("dialog")
    expect(view.locator(".remedy").first).to_contain_text("of b: end or move default/b-2")
    view.get_by_role("link", name="default/b-2").click()
    expect(view).to_contain_text("it has GPUs 4,5 of b")
    world.ledger.forget_pod("uid-b-2", NOW)
    expect(view).to_contain_text("no such pod")


@pytest.mark.report(66)
def test_a_gang_leads_to_its_nearest_domain_and_that_fits_a_phone(visit):
    world = busy_day(12)
    for number in range(4):
        world.member(f"llama-70b-pretrain-worker-{number}-x7k2p", 8, "llama", 4)
    page = visit(world, viewport={"width": 390, "height": 700})
    gang = page.locator("#gangs li", has_text="default/llama")
    expect(gang).to_contain_text("needs room for 4 pods at once in one domain")
    gang.get_by_role("link", name="Explain").click()
    view = page.get_by_role("dialog")
    expect(view).to_contain_text("The gang needs 4 sets of 8 GPUs in one domain.")
    expect(view).to_contain_text("The nearest sets, in rack-2")
    expect(view.locator("li", has=page.get_by_role("link", name="hgx-"))).to_have_count(4)
    assert view.evaluate("(view) => view.scrollWidth <= view.clientWidth")


@pytest.mark.report(67)
@pytest.mark.report(68)
def test_the_url_holds_the_search_the_filter_and_the_view_and_the_history_does_not_grow(visit):
    page = visit(busy_day(12))
    length = page.evaluate("history.length")
    page.locator("#search").fill("rack-1")
    page.get_by_role("button", name="Needs attention").click()
    for node in ("hgx-5", "hgx-3"):
        page.keyboard.press("Escape")
        page.locator(".card", has_text=node).click()
        expect(page.locator("#detail-title")).to_have_text(node)
    assert page.evaluate("history.length") == length
    page.reload()
    expect(page.get_by_role("dialog")).to_contain_text("Xid 79")
    expect(page.locator("#search")).to_have_value("rack-1")
    expect(page.locator(".card strong")).to_have_text(["hgx-3", "hgx-5"])


@pytest.mark.report(68)
def test_what_is_unfolded_or_focused_stays_with_its_pod_as_the_list_changes(visit):
    world = World()
    world.node("a")
    world.running("whole", "a", "01234567")
    for number in range(9):
        world.pod(f"p{number}", 4, age=100 - number, says=f"verdict {number}")
    page = visit(world)
    page.locator("#waiting summary").nth(2).click()
    world.ledger.forget_pod("uid-p0", NOW)
    expect(page.locator("#waiting strong").first).to_have_text("default/p1")
    expect(page.locator("#waiting details[open]")).to_have_text(["The scheduler saysverdict 2"])
    expect(page.locator("#waiting details[open] summary")).to_be_focused()
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("#waiting li", has_text="default/p7")).to_be_focused()


@pytest.mark.report(68)
def test_on_a_phone_a_nodes_view_keeps_a_pods_name_on_one_line(visit):
    world = World()
    world.node("a")
    world.running("llama-70b-finetune-worker-12-x7k2p", "a", "01", namespace="research")
    page = visit(world, "#node=a", viewport={"width": 390, "height": 700})
    assert page.get_by_text("research/llama").first.bounding_box()["height"] < 25
    assert page.get_by_role("dialog").evaluate("(view) => view.scrollWidth <= view.clientWidth")
