"""A web server on the loopback address, which also answers as the Hugging Face Hub does for one data set."""

import hashlib
import http.server
import json
import re
from urllib.parse import parse_qs, unquote, urlsplit

REPOSITORY = "datasets/me/pets"
SIGNATURE = "dummy-signature"

_LARGE = 2000  # bytes. The Hub keeps larger files in another place, and redirects to it


class Server(http.server.ThreadingHTTPServer):
    """It serves `folder`. Each request first takes one of the `faults`: a status, "drop" or "cut"."""

    request_queue_size = 128

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.faults, self.sent_bytes, self.serves_ranges, self.refuses_signed = [], 0, True, False


class _Handler(http.server.BaseHTTPRequestHandler):
    fault = None

    def do_GET(self):
        self.fault = self.server.faults.pop(0) if self.server.faults else None
        url = urlsplit(self.path)
        path = unquote(url.path)
        if isinstance(self.fault, int):
            self._send(self.fault, headers={"Retry-After": "7"} if self.fault == 429 else {})
        elif self.fault == "drop":
            self.close_connection = True
        elif SIGNATURE in url.query and self.server.refuses_signed:
            self._send(403)
        elif path.startswith("/signed/"):
            self._send(302, headers={"Location": f"{self.server.url}{path[7:]}?Signature={SIGNATURE}"})
        elif match := re.fullmatch(f"/api/{REPOSITORY}/tree/main/?(.*)", path):
            self._list(self.server.folder / match[1], parse_qs(url.query)["recursive"][0].lower() == "true")
        elif match := re.fullmatch(f"/api/{REPOSITORY}(/revision/main)?", path):
            self._send(200, json.dumps({"id": "me/pets", "sha": "0" * 40}).encode())
        elif match := re.fullmatch(f"/{REPOSITORY}/resolve/main/(.*)", path):
            self._resolve(self.server.folder / match[1])
        else:
            self._file(self.server.folder / path[1:])

    do_HEAD = do_GET

    def do_POST(self):
        """The Hub's `paths-info`."""
        names = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
        paths = [self.server.folder / name for name in names]
        self._send(200, json.dumps([self._entry(path) for path in paths if path.exists()]).encode())

    def _list(self, folder, deep):
        if not folder.is_dir():
            return self._send(404, headers={"X-Error-Code": "EntryNotFound"})
        return self._send(
            200, json.dumps([self._entry(path) for path in folder.glob("**/*" if deep else "*")]).encode()
        )

    def _entry(self, path):
        entry = {"path": str(path.relative_to(self.server.folder)), "type": "directory", "oid": "0" * 40}
        if path.is_file():
            content = path.read_bytes()
            entry |= {"type": "file", "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
            if len(content) > _LARGE:
                entry["lfs"] = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
        return entry

    def _resolve(self, file):
        if not (large := self._entry(file).get("lfs")):
            return self._file(file)
        place = f"http://localhost:{self.server.server_port}/{file.relative_to(self.server.folder)}"
        headers = {"X-Linked-Etag": f'"{large["oid"]}"', "X-Linked-Size": large["size"], "X-Repo-Commit": "0" * 40}
        return self._send(302, headers={"Location": f"{place}?Signature={SIGNATURE}", **headers})

    def _file(self, file):
        if not file.is_file():
            return self._send(404)
        content, status = file.read_bytes(), 200
        if (span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))) and self.server.serves_ranges:
            content, status = content[int(span[1]) : int(span[2]) + 1], 206
        self.server.sent_bytes += len(content) * (self.command == "GET")
        return self._send(status, content, {"ETag": f'"{self._entry(file)["oid"]}"', "X-Repo-Commit": "0" * 40})

    def _send(self, status, content=b"", headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content[: len(content) // 2] if self.fault == "cut" else content)

    def log_message(self, *_):
        pass
