import json
import os
import shutil
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from types import SimpleNamespace

import httpx
import pytest
from websockets.sync.client import connect


class Browser:
    """A Chromium tab, controlled through the DevTools protocol."""

    def __init__(self, socket, wait_until):
        self._socket = socket
        self._wait_until = wait_until
        self._ids = count()

    def send(self, method, **parameters):
        self._socket.send(
            json.dumps({"id": (request_id := next(self._ids)), "method": method, "params": parameters})
        )
        while (reply := json.loads(self._socket.recv())).get("id") != request_id:
            pass
        return reply.get("result", {})

    def evaluate(self, script):
        result = self.send("Runtime.evaluate", expression=script, returnByValue=True)
        return None if "exceptionDetails" in result else result.get("result", {}).get("value")

    def wait_for(self, script):
        return self._wait_until(lambda: self.evaluate(script))

    def visit(self, url, expected_text):
        """Open `url` and return the page's text once it contains `expected_text`."""
        self.send("Page.navigate", url=url)
        self.wait_for(f"document.body.innerText.includes({json.dumps(expected_text)})")
        return self.evaluate("document.body.innerText")


@pytest.fixture
def webhook_receiver():
    """An HTTP server on loopback at `url`, which appends the JSON body of each POST to `payloads`."""
    payloads = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.headers["Content-Type"] == "application/json"
            payloads.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}/secret-token", payloads=payloads)
        server.shutdown()


@pytest.fixture
def open_browser(start_program, tmp_path):
    def start_browser():
        executable = (
            shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
        )
        if executable is None:
            pytest.skip("Chromium is not on PATH.")
        flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
        flags += [
            "--disable-component-update",
            "--disable-sync",
            "--no-proxy-server",
            "--window-size=1400,980",
        ]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-port=0"]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []
        browser = start_program(executable, *flags, f"--user-data-dir={tmp_path / 'profile'}", "about:blank")
        port_file = tmp_path / "profile" / "DevToolsActivePort"
        port = browser.wait_until(lambda: port_file.exists() and port_file.read_text().split())[0]
        tab = httpx.put(f"http://127.0.0.1:{port}/json/new", trust_env=False, timeout=60).json()
        socket = stack.enter_context(connect(tab["webSocketDebuggerUrl"], proxy=None, max_size=None))
        return Browser(socket, browser.wait_until)

    with ExitStack() as stack:
        yield start_browser
