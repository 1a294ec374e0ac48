import logging
import shutil
import threading
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from mothlab.web.app import create_app
from mothlab.web.name_search import load_taxonomy_index
from tests.support.mosquitto import TIMEOUT_S


@pytest.fixture(scope="package")
def browser():
    load_taxonomy_index()
    expect.set_options(timeout=TIMEOUT_S * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_page(browser, store):
    """Open a path in a new Chromium context. A script error, a CSP violation or a foreign request fails the test."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, create_app(store.directory), threaded=True)
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}).start()
    url, errors = f"http://127.0.0.1:{server.port}", []

    def open_page(path, *, is_phone=False, mock_clock=False):
        phone = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True} if is_phone else {}
        page = stack.enter_context(browser.new_context(base_url=url, **phone)).new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Policy" in message.text and errors.append(message.text))
        page.on("request", lambda request: request.url.startswith(url) or errors.append(request.url))
        page.on("response", lambda response: response.status < 500 or errors.append(response.url))
        if mock_clock:
            page.clock.install()
        page.goto(path)
        if path.startswith("/review"):
            expect(page.locator("#taxon-list button").first).to_be_attached()
        return page

    with ExitStack() as stack:
        stack.callback(server.shutdown)
        yield open_page
    assert errors == []


@pytest.fixture
def client(store):
    return create_app(store.directory).test_client()
