"""Builds the demo page's pipelines, and serves it with the two headers that let a page share memory with workers."""

import subprocess
import sys
import tempfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from shutil import copy

HERE = Path(__file__).parent


class IsolatingHandler(SimpleHTTPRequestHandler):
    def end_headers(self) -> None:
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()


def build_site(site: Path) -> None:
    subprocess.run([sys.executable, "-m", "farm", "build", HERE, "-o", site], check=True)
    (built,) = site.glob("wasm-*")
    built.rename(site / "built")
    copy(HERE / "index.html", site)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        build_site(Path(folder))
        server = ThreadingHTTPServer(("127.0.0.1", 0), lambda *request: IsolatingHandler(*request, directory=folder))
        print(f"Open http://127.0.0.1:{server.server_port}/ and stop this with Ctrl-C.", flush=True)
        try:
            server.serve_forever()
        except KeyboardInterrupt:
            server.server_close()
