"""A stand-in for Ray's dashboards, which KubeRay reaches as its HTTP proxy. Every application runs."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ANSWER = b'{"applications": {"app": {"status": "RUNNING"}}, "status": "RUNNING"}'


class _Dashboard(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(_ANSWER)

    do_PUT = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def running_dashboard():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Dashboard) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
