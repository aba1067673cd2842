"""The built manual in a browser. After `mkdocs build`, run with DIFFIDENT_SITE set to the site's folder."""

import functools
import http.server
import os
import threading
from pathlib import Path

import browsers
import pytest

SITE = os.environ.get("DIFFIDENT_SITE")
pytestmark = pytest.mark.skipif(not SITE, reason="needs the built manual, named by DIFFIDENT_SITE")


@pytest.fixture(scope="module")
def address():
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=SITE)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module", params=browsers.NAMES)
def browser(request, tmp_path_factory):
    with browsers.launched(request.param, tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.mark.parametrize(
    ("query", "page"),
    [
        ("--max-error", "promise"),
        ("--reasons", "hand-offs"),
        ("max_error", "promise"),
        ("predict_set", "hand-offs"),
        ("regression", "small-model"),
        ("abstain", "small-model"),
        ("selective prediction", "glossary"),
        ("conformal", "hand-offs"),
    ],
)
def test_a_search_finds_its_page(browser, address, query, page):
    browser.open(address)
    browser.type(".md-search__input", query)
    links = "[...document.querySelectorAll('.md-search-result__item > a')].map(each => each.pathname)"
    browsers.wait_for(lambda: any(page in link for link in list(dict.fromkeys(browser.evaluate(links)))[:5]), 20)


def test_every_table_is_whole_on_a_laptop_and_nothing_is_loaded_from_elsewhere(browser, address):
    overflows = """[...document.querySelectorAll("table")].map(
        each => each.getBoundingClientRect().right - each.closest("article").getBoundingClientRect().right)"""
    pages = [path.parent.relative_to(SITE).as_posix() for path in Path(SITE).rglob("index.html")]
    found = {}
    for page in pages:
        browser.open(f"{address}{page}/", 1280)
        found[page] = browser.evaluate(overflows)
        loaded = browser.evaluate("performance.getEntriesByType('resource').map(each => each.name)")
        assert all(each.startswith(address) for each in loaded)
    assert sum(map(len, found.values())) > 40
    assert {page: widths for page, widths in found.items() if max(widths, default=0) > 1} == {}
