"""Real Chromium, kept to loopback."""

import json
import os
import queue
import signal
import subprocess
import tempfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

# With these it looks up no name, and talks only to the test's server.
CHROMIUM_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--no-proxy-server", "--enable-logging=stderr"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(("--no-sandbox",) if os.geteuid() == 0 else ()),
)


def posted_by(site, page, base=SimpleHTTPRequestHandler):
    """Serves a folder, opens one of its pages, and gives the JSON that the page posts."""
    posts = queue.Queue()

    class Handler(base):
        def do_POST(self):
            posts.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with (
        ThreadingHTTPServer(("127.0.0.1", 0), lambda *request: Handler(*request, directory=site)) as server,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/{page}"
        command = ["chromium", *CHROMIUM_FLAGS, f"--user-data-dir={profile}", address]
        with subprocess.Popen(command, start_new_session=True) as browser:
            try:
                return posts.get(timeout=90)
            finally:
                os.killpg(browser.pid, signal.SIGKILL)
                server.shutdown()
