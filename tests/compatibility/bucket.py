"""A folder that answers on loopback as an S3 bucket would, as far as the shared store's uploads and downloads need."""

import os
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

from ratchet.tasks.sharing.shared_store import SharedStore


class _Objects(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_HEAD(self):
        # The bucket itself, which would be redirected to its listing.
        self.path += "/" * (self.path.count("/") == 1)
        super().do_HEAD()

    def do_PUT(self):
        path = Path(self.translate_path(self.path))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def shared_store_in(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Objects, directory=folder.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        variables = dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "unchecked")
        variables["AWS_ENDPOINT_URL_S3"] = f"http://127.0.0.1:{server.server_port}"
        try:
            # boto3's default session would keep these keys for later tests.
            with mock.patch.dict(os.environ, variables), mock.patch("boto3.DEFAULT_SESSION", None):
                yield SharedStore(f"s3://{folder.name}")
        finally:
            server.shutdown()
