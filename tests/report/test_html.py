"""The HTML page, in a real browser."""

import copy

import pytest

import tfrepair
from tests.report.browser import Browser
from tests.report.hostile import KINDS
from tests.support.mini import FRAMEWORK, OP, embedding_op, mini_tensorflow
from tests.support.toolchain import Toolchain

pytestmark = pytest.mark.slow
NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    started = Browser(tmp_path_factory.mktemp("profile"))
    yield started
    started.close()


def show(browser, document, folder):
    """The page must load nothing but itself, and break no rule of its own policy."""
    page = folder / "report.html"
    tfrepair.save_report(document, page)
    browser.open(page)
    browser.value(NEXT_FRAME)
    requests = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    assert [url for url in requests if not url.startswith("data:")] == [page.as_uri()]
    assert not browser.seen("Log.entryAdded", "Runtime.exceptionThrown")


def test_the_verdict_is_first_and_the_picture_shows_the_repair(browser, tmp_path):
    mini = mini_tensorflow()
    op = embedding_op(tmp_path / "_op.so", Toolchain(), "exported")
    wheel = mini.wheel(tmp_path, {OP: op})
    show(browser, tfrepair.fix(wheel, tensorflow=mini.site, wheel_dir=tmp_path / "out"), tmp_path)
    assert "repaired 1 library" in browser.texts("h1 + .verdict.good")[0]
    assert browser.texts("figcaption") == ["Before", "After"]
    before, after = "figure:first-child", "figure:last-child"
    assert browser.texts(f"{before} path.mixed") and not browser.texts(f"{before} path.sound")
    assert browser.texts(f"{after} path.sound") and not browser.texts(f"{after} path.mixed")
    assert FRAMEWORK in browser.texts(f"{after} .tensorflow:not(.unused) text")
    assert browser.texts(f"{before} .wheel:not(.unused)") == browser.texts(f"{after} .wheel.unused")
    assert all(heading.startswith("fixed: ") for heading in browser.texts("h3")[:2])
    assert "What users see" in browser.value("document.querySelector('details pre').textContent")
    for width in (360, 1400):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.call("Emulation.setDeviceMetricsOverride", **size)
        assert browser.value("document.documentElement.scrollWidth") <= width
    browser.screenshot(tmp_path / "report.png")


@pytest.mark.parametrize("kind", KINDS)
def test_hostile_names_stay_text(kind, hostile, browser, tmp_path):
    show(browser, hostile[kind], tmp_path)
    assert not browser.texts("img, a, iframe") and len(browser.texts("script")) <= 2
    assert "<img src=x onerror=alert(1)>" in browser.value("document.body.innerText")
    if kind != "symbol":
        browser.type("#search", "alert(2)")
        assert "</script><script>alert(2)" in browser.texts("#rows")[0]


def test_a_hundred_thousand_names_are_searched_with_a_screenful_drawn(hostile, browser, tmp_path):
    document = copy.deepcopy(hostile["fix"])
    names = [f"_ZN6google8protobuf10Name{number:06}Ev" for number in range(100_000)]
    document["wheels"][0]["changes"][0]["protected"] = names
    show(browser, document, tmp_path)
    browser.value(
        "{ const list = document.getElementById('list');"
        " list.selectedIndex = list.length - 1; list.dispatchEvent(new Event('change')); }"
    )
    assert browser.texts("#count") == ["100,000 of 100,000"]
    browser.value(f"document.getElementById('window').scrollTop = 1e9; {NEXT_FRAME}")
    rows = browser.texts("#rows > div > div")
    assert len(rows) < 20 and rows[-1] == "google::protobuf::Name099999()"

    browser.type("#search", "PROTOBUF::name04321")
    assert browser.texts("#count") == ["10 of 100,000"]
    browser.type("#search", names[777])
    assert browser.texts("#rows > div > div") == ["google::protobuf::Name000777()"]
