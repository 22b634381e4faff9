"""Reaching what `daemon.http` serves: with plain requests, and with a real browser."""

import contextlib
import http.client
import re
import shutil
import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.support.wire import PATIENCE

HTTP = {"http": "127.0.0.1:0"}
_NO_OTHER_TRAFFIC = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


def origin(daemon):
    return re.findall(r"https?://[\w.]+:\d+", daemon.log())[-1]


def fetch(url, headers=None, method="GET", ca=None):
    scheme, host, path, query, _ = urlsplit(url)
    if scheme == "https":
        connection = http.client.HTTPSConnection(host, timeout=PATIENCE, context=ssl.create_default_context(cafile=ca))
    else:
        connection = http.client.HTTPConnection(host, timeout=PATIENCE)
    with contextlib.closing(connection):
        connection.request(method, f"{path}?{query}", headers=headers or {})
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read().decode())


def sign_in(link, ca=None):
    """The headers that a browser would send from then on."""
    answer = fetch(link, ca=ca)
    key = re.search(r'data-key="(.+?)"', answer.text)[1]
    return {"Cookie": answer.headers["Set-Cookie"].partition(";")[0], "Makeway-Key": key}


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_NO_OTHER_TRAFFIC)
        with contextlib.closing(browser):
            yield browser
