"""A package index on loopback, whose next answers a test can spoil."""

import http.server
import os
import threading
from contextlib import contextmanager
from functools import partial

import pytest


class _Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if answers := self.server.answers.get(self.path):
            status, headers, body = answers.pop(0)
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


class Index(http.server.ThreadingHTTPServer):
    def __init__(self, folder, tls=None):
        super().__init__(("127.0.0.1", 0), partial(_Handler, directory=folder))
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.folder = folder
        self.requests = []
        self.answers = {}  # by path: (status, headers, body) for its next requests

    def add(self, filename, data):
        path = self.folder / filename.partition("-")[0].replace("_", "-") / filename
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path


@contextmanager
def serving(folder, tls=None):
    with Index(folder, tls) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def pip_config(tmp_path, monkeypatch):
    """Hides this machine's pip settings."""
    monkeypatch.setattr(
        "kbuild.builder.sources.pip_settings._config_files", lambda: [tmp_path / "pip.conf"]
    )
    for name in list(os.environ):
        if name.startswith("PIP_") or name.endswith("_CA_BUNDLE"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "pip.conf"


@pytest.fixture
def empty_index(tmp_path, pip_config):
    """The index that pip.conf names."""
    with serving(tmp_path / "index") as server:
        pip_config.write_text(f"[global]\nindex-url = {server.url}\n")
        yield server
