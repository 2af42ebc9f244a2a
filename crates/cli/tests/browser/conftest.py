"""A server, a mock hub and headless Chromium. Run these tests with `cargo xtask test browser`."""

import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import sync_playwright
from support import BINARY, CONFIG, Calculator


class Hub(BaseHTTPRequestHandler):
    """Holds acme/net, and acme/private for those who have the token. It knows of no acme/slow until it is let go."""

    let_go = threading.Event()

    def do_GET(self):
        if "/slow/" in self.path:
            self.let_go.wait(60)
        models = ["net", "private"] if self.headers["Authorization"] == "Bearer hf_given" else ["net"]
        found = self.path in [f"/acme/{model}/resolve/main/config.json" for model in models]
        self.send_response(200 if found else 404)
        self.end_headers()
        self.wfile.write(CONFIG.encode() if found else b"")


@pytest.fixture
def let_the_hub_go():
    return Hub.let_go.set


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    hub = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=hub.serve_forever, daemon=True).start()
    cache = str(tmp_path_factory.mktemp("cache"))
    kept = {name: value for name, value in os.environ.items() if name in ("PATH", "SYSTEMROOT")}
    kept["HF_TOKEN"] = "hf_given"
    return {**kept, "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": cache, "BATCHFIT_CACHE_DIR": cache}


@pytest.fixture
def batchfit(environment, tmp_path):
    """Runs the command in the test's folder, and returns what it printed."""

    def run(*words):
        ran = subprocess.run([BINARY, *words], env=environment, cwd=tmp_path, capture_output=True, encoding="utf-8")
        assert ran.returncode in (0, 1), ran.stderr
        return json.loads(ran.stdout) if "--json" in words else ran.stdout

    return run


@pytest.fixture(scope="session")
def link(environment):
    """What the server prints, with its key."""
    command = [BINARY, "serve", "--port", "0"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()
        server.terminate()


@pytest.fixture(scope="session")
def url(link):
    return link.partition("key/")[0]


@pytest.fixture(scope="session")
def tab():
    """One for all tests: a new one takes longer than most of them."""
    chromium = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    assert chromium, "install Chromium, or name it in $CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"]).new_page()


@pytest.fixture
def page(tab, url):
    """Fails its test if a script throws, the browser refuses something, or anything is loaded from elsewhere."""
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda message: "status of 413" in message.text or problems.append(message.text),
        "request": lambda request: request.url.startswith((url, "file:")) or problems.append(request.url),
    }
    tab.goto("about:blank")
    tab.set_viewport_size({"width": 1240, "height": 800})
    tab.emulate_media(color_scheme="light")
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert problems == []


@pytest.fixture
def calculator(page, url):
    return Calculator(page, url)
