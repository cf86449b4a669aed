"""Serves local folders on loopback as the hub serves data set repositories."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

COMMIT = "c" * 40


@contextmanager
def serving(handler):
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


class QuietHandler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


def hub_handler(root, downloads, refusals=()):
    """`refusals` are statuses to answer the next requests with."""
    refusals = list(refusals)

    class Handler(QuietHandler):
        def do_GET(self):
            if refusals and "/datasets/" in self.path:
                return self.answer(refusals.pop(0))
            api, name, rest = re.fullmatch(
                r"(/api)?/datasets/([^/]+/[^/]+)(.*)", unquote(urlparse(self.path).path)
            ).groups()
            if not (root / name).is_dir():
                return self.answer(404, X_Error_Code="RepoNotFound")
            files = {str(file.relative_to(root / name)): file for file in (root / name).rglob("*") if file.is_file()}
            if api and rest.startswith("/tree"):
                tree = [
                    {"type": "file", "path": path, "size": file.stat().st_size, "oid": COMMIT}
                    for path, file in files.items()
                ]
                return self.answer(200, json.dumps(tree).encode())
            if api:
                info = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": path} for path in files]}
                return self.answer(200, json.dumps(info).encode())
            path = rest.split("/", 3)[3]
            if self.command == "GET":
                downloads.append(path)
            body = files[path].read_bytes()
            return self.answer(200, body, ETag=f'"{hashlib.sha1(body).hexdigest()}"', X_Repo_Commit=COMMIT)

        do_HEAD = do_GET

    return Handler
