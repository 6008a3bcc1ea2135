"""Real Chromium, watched for console errors and for requests that leave the site."""

import shutil
import socket
from contextlib import contextmanager
from threading import Thread

import uvicorn
from playwright.sync_api import expect, sync_playwright

from parfocal.api.app import create_app
from parfocal.api.connections import LimitedConnection
from tests.support.servers import wait_until

PATIENCE_MS = 90_000

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    "--no-proxy-server",
]


@contextmanager
def serving(archive):
    """The address of the application, run in a thread of this process."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(
            create_app(archive),
            http=LimitedConnection,
            ws="none",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=2,
        )
        server = uvicorn.Server(config)
        thread = Thread(target=server.run, args=([listener],), daemon=True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            wait_until(lambda: server.started, what="the server")
            yield url
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def chromium():
    """Playwright allows one of these at a time in a thread."""
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        # Without one on PATH, Playwright looks for its own download.
        executable = shutil.which("chromium") or shutil.which("chromium-browser")
        with playwright.chromium.launch(executable_path=executable, args=_OFFLINE) as browser:
            yield browser


@contextmanager
def watched_page(browser, url, key=None, **options):
    """Signed in with `key`. What is expected goes in `page.expected_errors` and `page.expected_origins`."""
    options = {"viewport": {"width": 1280, "height": 760}, "reduced_motion": "reduce", **options}
    with browser.new_context(base_url=url, **options) as context:
        context.set_default_timeout(PATIENCE_MS)
        if key:
            assert context.request.post("/sign-in", data={"key": key}).ok
        page, errors, requests = context.new_page(), [], []
        page.expected_errors, page.expected_origins = [], []
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        context.on("request", lambda request: requests.append(request.url))
        try:
            yield page
        except Exception as error:
            error.add_note(f"Console errors: {errors}")
            raise
    origins = (f"{url}/", f"blob:{url}/", "data:", *page.expected_origins)
    assert [each for each in requests if not each.startswith(origins)] == []
    assert [each for each in errors if not any(part in each for part in page.expected_errors)] == [], errors


@contextmanager
def browser_page(url, key=None, **options):
    with chromium() as browser, watched_page(browser, url, key, **options) as page:
        yield page
