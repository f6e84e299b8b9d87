"""The saved timeline and the notebook views, in Chromium."""

import os
import shutil

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.wait import WebDriverWait

import fissile as fs
from support.profiles import SOURCE, THREAD, made_up

pytestmark = pytest.mark.slow

FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking "
    "disable-component-update disable-sync disable-dev-shm-usage window-size=1200,900"
)
PIXEL = """
const [canvas, across, down] = arguments;
return [...canvas.getContext("2d").getImageData(canvas.width * across, down, 1, 1).data];
"""


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("`python3 dev.py test` installs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in FLAGS.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield started


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a profile, and gives a way to find its elements. The console must stay clean."""

    def visit(profile):
        profile.save(tmp_path / "profile.html")
        browser.get((tmp_path / "profile.html").as_uri())
        return lambda selector: browser.find_elements("css selector", selector)

    yield visit
    assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []


def pointing_at_the_kernel(browser, canvas):
    return ActionChains(browser).move_to_element_with_offset(canvas, canvas.size["width"] // 4, 12)


def test_each_stream_has_a_lane_with_its_spans_drawn(browser, visit, tmp_path):
    find = visit(made_up(tmp_path))
    labels = [label.text for label in find(".lane:not(.ruler) > div")]
    assert labels == [f"cpu{THREAD}", "gpu:0stream 1", "gpu:0stream 1 (2)", "tasksworker 2"]
    cpu = find("canvas")[1]
    opaque = [browser.execute_script(PIXEL, cpu, x, 46)[3] == 255 for x in (0.3, 0.45, 0.55, 0.95)]
    assert opaque == [False, False, True, True]
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_the_table_and_the_tip_show_the_users_text_as_it_is(browser, visit, tmp_path):
    find = visit(made_up(tmp_path))
    pointing_at_the_kernel(browser, find("canvas")[1]).perform()
    for shown in (find("#tip")[0].text, find("tr[data-row]")[0].text):
        for part in ["fold #1", "50.0 ms", "20.0 GB/s", "in <lanes>", "<u>a & 'b'.py:1", SOURCE]:
            assert part in shown
    assert not find("u, i, lanes")


def test_zooming_moving_and_choosing(browser, visit, tmp_path):
    find = visit(made_up(tmp_path))
    [view], cpu = find("#view"), find("canvas")[1]

    def kernel_fills_the_middle():
        return browser.execute_script(PIXEL, cpu, 0.4, 46)[3] == 255

    assert view.text == "102 ms in view"
    find("#in")[0].click()
    assert (view.text, kernel_fills_the_middle()) == ("51.0 ms in view", False)
    ActionChains(browser).drag_and_drop_by_offset(cpu, -300, 0).perform()
    assert kernel_fills_the_middle()
    find("#lanes")[0].send_keys("0", Keys.ARROW_RIGHT)
    assert (view.text, kernel_fills_the_middle()) == ("102 ms in view", False)
    ActionChains(browser).scroll_from_origin(ScrollOrigin.from_element(cpu), 0, -400).perform()
    WebDriverWait(browser, 20).until(lambda _: view.text == "25.5 ms in view")
    find("#all")[0].click()
    pointing_at_the_kernel(browser, cpu).double_click().perform()
    assert view.text == "55.0 ms in view"
    find("tr[data-row]")[1].click()
    assert view.text == "33.0 ms in view" and "upload" in find(".chosen")[0].text


def test_a_real_cpu_profile_and_an_empty_one(visit):
    with fs.profile() as profile:
        fs.jit(lambda x: fs.sum(x * 3), on="cpu")(np.ones(1000))
    find = visit(profile)
    assert [device.text for device in find(".lane:not(.ruler) b")] == ["host", "cpu"]
    assert "fs.sum(x * 3)" in find("tr[data-row]")[0].text
    assert "Nothing was compiled or run" in visit(fs.profile())(".remark")[0].text


def test_notebook_views_of_the_cpu(browser, tmp_path):
    below = fs.jit(lambda i, b: fs.where(i<b, i, 0), on="cpu")  # fmt: skip
    explained = fs.explain(below, np.ones(3), 2.0)
    cells = explained._repr_html_() + made_up(tmp_path)._repr_html_()
    (tmp_path / "cells.html").write_text(f"<meta charset=utf-8>{cells}", encoding="utf-8")
    browser.get((tmp_path / "cells.html").as_uri())
    shown = browser.find_element("tag name", "body").text
    for part in ["fs.where(i<b, i, 0)", "it is a result", "program(i: f64[?], b: f64)", SOURCE]:
        assert part in shown
