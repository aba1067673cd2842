"""The report as a reader sees it, in Chromium and in Firefox."""

import copy
import subprocess

import browsers
import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.neighbors import NearestCentroid

from diffident import ConfidenceModule, ConfidentClassifier, summarize, write_report
from diffident.guarantee.looks import Looks
from diffident.report import slider

NAMES = np.array([f"balance_not_updated_after_{kind}_transfer_{at}" for kind in ("bank", "card") for at in range(35)])


def rows(n_rows, seed):
    rng, centers = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(len(NAMES), 5))
    codes = rng.integers(len(NAMES), size=n_rows)
    return pd.DataFrame(centers[codes] + rng.normal(0, 0.3, (n_rows, 5)), columns=[*"abcde"]), NAMES[codes]


@pytest.fixture(scope="module")
def model():
    frozen, module = FrozenEstimator(NearestCentroid().fit(*rows(2000, 1))), ConfidenceModule(learner="score")
    model = ConfidentClassifier(frozen, module=module, random_state=0).fit(*rows(1000, 2))
    model.certify(*rows(2000, 3), max_error=0.03)
    return model


@pytest.fixture(scope="module")
def address(model, tmp_path_factory):
    summary = summarize(model, rows(2000, 3)[0]) | {"target": "queue", "sources": [{"name": "q.csv", "n_rows": 2000}]}
    write_report(summary, path := tmp_path_factory.mktemp("page") / "report.html")
    return path.as_uri()


@pytest.fixture(scope="module", params=browsers.NAMES)
def browser(request, tmp_path_factory):
    with browsers.launched(request.param, tmp_path_factory.mktemp("profile")) as browser:
        yield browser


def texts(browser, selector):
    return browser.evaluate(f"[...document.querySelectorAll('{selector}')].map(each => each.textContent)")


def test_the_slider_offers_what_certifying_gives(model):
    offered = {step.level: step.share for step in slider.steps(summarize(model))}
    assert offered[0.03] == model.certificate_.coverage
    for level in (0.01, 0.02, 0.04, 0.05):
        again = copy.deepcopy(model)
        again.module_.looks_ = Looks()
        assert offered[level] == pytest.approx(again.certify(*rows(2000, 3), max_error=level).coverage, abs=0.03)


def test_the_slider_states_the_hand_offs_and_is_in_step_after_back(browser, address, model):
    browser.open(address)
    shares = [f"{share:.1%}" for share in (model.certificate_.coverage, 1 - model.certificate_.coverage)]
    assert texts(browser, "label b") == ["3%", *shares]
    assert texts(browser, "header small") == ["diffident fit · q.csv · target 'queue'"]
    browser.press_right("#level")
    assert texts(browser, "#level-text") == ["4%"]
    browser.open("about:blank")
    browser.back()
    at_thumb = "JSON.parse(level.dataset.steps)[level.value].texts.level"
    browsers.wait_for(lambda: texts(browser, "#level-text") == [browser.evaluate(at_thumb)] == ["4%"], 10)


@pytest.mark.parametrize("width", [360, 700, 1280])
def test_no_column_is_hidden_and_the_worst_class_is_first(browser, address, width):
    browser.open(address, width)
    overflows = "[...document.querySelectorAll('html, .scroll')].map(each => each.scrollWidth - each.clientWidth)"
    assert not any(browser.evaluate(overflows))
    wrong = [float(cell.partition("(")[2][:-2] or 0) for cell in texts(browser, "#classes-table td:last-child")]
    assert len(wrong) == len(NAMES)
    assert wrong == sorted(wrong, reverse=True) != wrong[::-1]


def test_page_and_charts_are_dark_on_a_dark_screen(browser, address):
    def brightness(selector, name):
        colour = browser.evaluate(f"getComputedStyle(document.querySelector('{selector}')).{name}")
        return np.mean([int(part) for part in colour[4:-1].split(",")])

    browser.open(address)
    assert brightness("section", "backgroundColor") < 50
    assert min(brightness("td", "color"), brightness(".chart text", "fill")) > 160


def test_headings_repeat_on_every_printed_page_of_a_table(browser, address):
    browser.open(address)
    command = [browsers.program("pdftotext"), "-layout", "-", "-"]
    pages = subprocess.run(command, input=browser.pdf(), capture_output=True, check=True).stdout.decode().split("\f")
    with_classes = [page for page in pages if "%)" in page and "balance_not" in page]
    assert len(with_classes) > 1
    assert all("among answered" in page for page in with_classes)
