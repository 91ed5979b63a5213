"""A reverse proxy that serves a gateway under a path, and can hang or stop."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx


@contextmanager
def prefixing(upstream, prefix):
    """Yields its `url`, `stop()`, and the event `flowing`, without which it holds every request."""
    flowing = threading.Event()
    flowing.set()

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            flowing.wait()
            if not self.path.startswith(f"{prefix}/"):
                return self.send_error(404)
            reply = client.request(self.command, self.path[len(prefix) :], content=body, headers=self.headers.items())
            with suppress(ConnectionError):
                self.send_response(reply.status_code)
                for name, value in reply.headers.items():
                    if name != "transfer-encoding":
                        self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.content)

        do_GET = do_POST = forward

        def log_message(self, *args):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    def stop():
        flowing.set()
        server.shutdown()
        server.server_close()

    with httpx.Client(base_url=upstream) as client, Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", flowing=flowing, stop=stop)
        finally:
            stop()
