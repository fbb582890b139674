"""Serves a folder on loopback."""

import re
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Range"]))
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault:
            self._fail(fault)
            return
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        path = Path(self.translate_path(self.path))
        if not (wanted and self.server.sends_ranges and path.is_file()):
            super().do_GET()
            return
        whole = path.read_bytes()
        part = whole[int(wanted[1]) : int(wanted[2]) + 1]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {wanted[1]}-{int(wanted[1]) + len(part) - 1}/{len(whole)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        self.wfile.write(part)

    def do_POST(self):
        # Unless the body is read first, a client that is still sending sees a broken pipe and not the answer.
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_error(501, "Unsupported method")

    def _fail(self, fault):
        if fault != "cut":
            self.send_error(fault)
            return
        self.send_response(206 if self.headers["Range"] else 200)
        self.send_header("Content-Length", "1000")
        self.end_headers()
        self.wfile.write(b"the start of a longer file")

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder, *, ranges=True):
    """Yields the server, with its `url`, and in `requests` the path and range of each GET so far.

    `faults` holds what goes wrong with the next requests: a status, "cut" or None.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        server.url, server.requests, server.sends_ranges = f"http://127.0.0.1:{server.server_port}", [], ranges
        server.faults = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
