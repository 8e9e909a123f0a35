"""A Hub on the loopback interface, with a second host that it redirects to."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

NAME = "org/name"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, headers=(), body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        if NAME in self.path:  # huggingface_hub has errands of its own
            self.server.tokens.append(self.headers["Authorization"])
        self.server.answer(self, unquote(urlsplit(self.path).path))

    do_HEAD = do_GET


class Host(ThreadingHTTPServer):
    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer, self.tokens = answer, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        """A client may hang up on a reply that it refuses."""


class Hub:
    """`tamper(status, headers, body)` may change each reply of the storage host."""

    def __init__(self):
        self.commits, self.head, self.is_gated = {}, None, False
        self.tamper = lambda *reply: reply
        self.front, self.storage = Host(self._answer), Host(self._serve_bytes)

    def commit(self, files):
        self.head = _tag(b"".join([self.front.url.encode(), *files.values()]))
        self.commits[self.head] = files

    def close(self):
        for host in (self.front, self.storage):
            host.shutdown()
            host.server_close()

    def _answer(self, request, path):
        route = re.fullmatch(rf"(?:/api/models)?/{NAME}(?:/(\w+)/([^/]+)/?(.*))?", path)
        commit = route and (self.head if route[2] in (None, "main") else route[2])
        if commit not in self.commits:
            return request.reply(404, {"X-Error-Code": "RepoNotFound"})
        files = self.commits[commit]
        if route[1] == "resolve":
            return self._redirect(request, commit, route[3])
        if route[1] == "tree":
            found = [
                {"type": "file", "path": name, "size": len(data), "oid": _tag(data)}
                for name, data in files.items()
            ]
        else:
            found = {"id": NAME, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        return request.reply(200, body=json.dumps(found).encode())

    def _redirect(self, request, commit, name):
        if self.is_gated:
            return request.reply(401, {"X-Error-Code": "GatedRepo"})
        if name not in self.commits[commit]:
            return request.reply(404, {"X-Error-Code": "EntryNotFound"})
        data = self.commits[commit][name]
        headers = {
            "Location": f"{self.storage.url}/{NAME}/{commit}/{name}",
            "X-Repo-Commit": commit,
            "X-Linked-Etag": f'"{_tag(data)}"',
            "X-Linked-Size": len(data),
        }
        return request.reply(302, headers)

    def _serve_bytes(self, request, path):
        commit, name = path.removeprefix(f"/{NAME}/").split("/", 1)
        data = self.commits[commit][name]
        status, headers = 200, {"ETag": '"first"'}
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers["Range"] or ""):
            status, headers["Content-Range"] = 206, f"bytes {wanted[1]}-{wanted[2]}/{len(data)}"
            data = data[int(wanted[1]) : int(wanted[2]) + 1]
        status, headers, body = self.tamper(status, headers, data)
        request.close_connection = "Content-Length" in headers
        request.reply(status, headers, body)


def _tag(data):
    return hashlib.sha1(data).hexdigest()
