"""A stand-in for the Hugging Face hub on loopback, which its real clients talk to."""

import hashlib
import io
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pandas as pd

_API = re.compile(r"/api/(?:models|datasets)/([^/]+/[^/]+)(?:/([\w-]+)/([^/]+)/?(.*))?")
_FILE = re.compile(r"(?:/datasets)?/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")
_GSM8K_CARD = """---
configs:
- config_name: main
  data_files:
  - {split: train, path: main/train-*}
  - {split: test, path: main/test-*}
---
"""


def folder_files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def gsm8k_files(folder):
    """The rows in `folder`, in the layout of openai/gsm8k."""
    files = {"README.md": _GSM8K_CARD.encode()}
    for split in ("train", "test"):
        rows = pd.read_json(io.StringIO((folder / f"{split}.jsonl").read_text()), lines=True)
        files[f"main/{split}-00000-of-00001.parquet"] = rows.to_parquet()
    return files


class Hub:
    def __init__(self, home):
        self.commits = {}
        self.downloads = []
        self.failures = {}
        """For a file's name, the status that each of its next downloads gets."""
        self.token = None
        """If set, files are gated behind it."""
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{self._server.server_port}",
            "HF_HOME": str(home),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",  # or `datasets` reports each load to another host
        }

    def push(self, repository, files):
        """Adds a commit on top of the last, and returns its hash."""
        history = self.commits.setdefault(repository, {})
        commit = hashlib.sha1(f"{repository}{len(history)}".encode()).hexdigest()
        history[commit] = next(reversed(history.values()), {}) | files
        return commit

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, hub = urlsplit(self.path), self.server.hub
        path = unquote(url.path)
        if api := _API.fullmatch(path):
            repository, verb, revision, name = api.groups()
        elif file := _FILE.fullmatch(path):
            (repository, revision, name), verb = file.groups(), "resolve"
        else:
            return self._refuse(404, "")
        if not (history := hub.commits.get(repository)):
            return self._refuse(404, "RepoNotFound")
        commit = next(reversed(history)) if revision in (None, "main") else revision
        if commit not in history:
            return self._refuse(404, "RevisionNotFound")
        files = history[commit]
        if verb == "resolve":
            return self._file(hub, commit, name, files.get(name))
        if verb == "tree":
            return self._json(_tree(files, name, "recursive=true" in url.query.lower()))
        if verb == "paths-info":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            return self._json([e for e in _tree(files, "", True) if e["path"] in asked])
        siblings = [{"rfilename": name} for name in files]
        return self._json({"id": repository, "sha": commit, "siblings": siblings})

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass

    def _file(self, hub, commit, name, content):
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self._refuse(401, "GatedRepo")
        if content is None:
            return self._refuse(404, "EntryNotFound")
        if self.command == "GET":
            if hub.failures.get(name):
                return self._refuse(hub.failures[name].pop(), "")
            hub.downloads.append(name)
        return self._send(200, content, {"X-Repo-Commit": commit, "ETag": f'"{_oid(content)}"'})

    def _json(self, value):
        self._send(200, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def _refuse(self, status, code):
        self._send(status, b"", {"X-Error-Code": code})

    def _send(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


def _oid(content):
    return hashlib.sha1(content).hexdigest()


def _tree(files, folder, recursive):
    entries = {
        name: {"type": "file", "path": name, "size": len(content), "oid": _oid(content)}
        for name, content in files.items()
    }
    for parent in {name.rpartition("/")[0] for name in files} - {""}:
        entries[parent] = {"type": "directory", "path": parent, "oid": _oid(parent.encode())}
    inside = [e for name, e in entries.items() if not folder or name.startswith(f"{folder}/")]
    return [e for e in inside if recursive or e["path"].rpartition("/")[0] == folder]
