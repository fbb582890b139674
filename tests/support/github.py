"""A strict fake of GitHub's releases, on loopback: drafts hidden by tag, renamed assets, starters, paging."""

import hashlib
import itertools
import re
import threading
from contextlib import contextmanager
from urllib.parse import quote

from flask import Flask, Response, abort, jsonify, request
from werkzeug.serving import WSGIRequestHandler, make_server

TOKEN = "ghs_secret0123456789"
_REPOSITORY = "/repos/acme/demo"


class Github:
    """`faults` holds what goes wrong with the next uploads: "starter", "lost", "limit", "bare limit" or None."""

    def __init__(self):
        self.releases, self.assets, self.faults, self.writes = {}, {}, [], []
        self.immutable, self.digests, self.lists_drafts, self.page_size = False, True, True, 100
        self.tags, self.commits_with_other_workflows = set(), set()
        self.url, self._ids = "", itertools.count(1)
        self.app = app = Flask(__name__)
        app.before_request(self._authorise)
        app.get(f"{_REPOSITORY}/releases")(self._list)
        app.post(f"{_REPOSITORY}/releases")(self._create)
        app.get(f"{_REPOSITORY}/releases/tags/<path:tag>")(self._by_tag)
        app.route(f"{_REPOSITORY}/releases/<int:number>", methods=["GET", "PATCH", "DELETE"])(self._release)
        app.get(f"{_REPOSITORY}/releases/<int:number>/assets")(self._list_assets)
        app.route(f"{_REPOSITORY}/releases/assets/<int:number>", methods=["GET", "DELETE"])(self._asset)
        app.get(f"{_REPOSITORY}/git/ref/tags/<path:tag>")(self._tag)
        app.post("/uploads/<int:number>")(self._upload)
        app.get("/download/<tag>/<name>")(self._download)

    def names(self):
        return sorted(asset["name"] for asset in self.assets.values())

    def _authorise(self):
        given = request.headers.get("Authorization")
        if given not in (None, f"Bearer {TOKEN}") or (request.method != "GET" and not given):
            return jsonify(message=f"Bad credentials: {given}"), 401
        self.writes += [request.method] * (request.method != "GET")
        return None

    def _page(self, items):
        size, page = min(int(request.args.get("per_page", 30)), self.page_size), int(request.args.get("page", 1))
        reply = jsonify(items[size * (page - 1) : size * page])
        if len(items) > size * page:
            reply.headers["Link"] = f'<{request.base_url}?per_page={size}&page={page + 1}>; rel="next"'
        return reply

    def _list(self):
        drafts = self.lists_drafts and "Authorization" in request.headers
        return self._page([r for r in reversed(self.releases.values()) if drafts or not r["draft"]])

    def _published(self, tag):
        return next((r for r in self.releases.values() if r["tag_name"] == tag and not r["draft"]), None)

    def _by_tag(self, tag):
        return self._published(tag) or abort(404)

    def _tag(self, tag):
        if tag not in self.tags and not self._published(tag):
            abort(404)
        return {"ref": f"refs/tags/{tag}"}

    def _create(self):
        fields, number = dict(request.json), next(self._ids)
        if fields.get("target_commitish") in self.commits_with_other_workflows:
            return jsonify(message="Resource not accessible by integration"), 403
        assert fields["draft"], "an immutable release would take no assets"
        body = "Generated notes" if fields.pop("generate_release_notes", False) else None
        upload_url = f"{self.url}/uploads/{number}{{?name,label}}"
        self.releases[number] = {"id": number, "body": body, "immutable": False, "upload_url": upload_url, **fields}
        return self.releases[number], 201

    def _release(self, number):
        release = self.releases.get(number) or abort(404)
        if request.method == "DELETE":
            del self.releases[number]
            self.assets = {key: asset for key, asset in self.assets.items() if asset["release"] != number}
            return "", 204
        if request.method == "PATCH":
            if release["draft"] and request.json.get("draft") is False and self._published(release["tag_name"]):
                return jsonify(errors=[{"code": "already_exists", "field": "tag_name"}]), 422
            release |= request.json
            release["immutable"] = self.immutable and not release["draft"]
        return release

    def _shown(self, asset):
        release, data = self.releases[asset["release"]], asset["data"]
        tag = "untagged-1" if release["draft"] else release["tag_name"]
        return {key: asset[key] for key in ("id", "name", "state")} | {
            "size": len(data),
            "digest": f"sha256:{hashlib.sha256(data).hexdigest()}" if self.digests else None,
            "browser_download_url": f"{self.url}/download/{tag}/{quote(asset['name'])}",
        }

    def _list_assets(self, number):
        return self._page([self._shown(asset) for asset in self.assets.values() if asset["release"] == number])

    def _asset(self, number):
        asset = self.assets.get(number) or abort(404)
        if request.method == "DELETE":
            del self.assets[number]
            return "", 204
        return asset["data"] if request.headers["Accept"] == "application/octet-stream" else self._shown(asset)

    def _upload(self, number):
        name, data = re.sub(r"[^A-Za-z0-9_+@-]", ".", request.args["name"]), request.get_data()
        if request.content_length != len(data) or self.releases[number]["immutable"]:
            return jsonify(message="Validation Failed"), 422
        if any((asset["release"], asset["name"]) == (number, name) for asset in self.assets.values()):
            return jsonify(errors=[{"code": "already_exists", "field": "name"}]), 422
        if (fault := self.faults.pop(0) if self.faults else None) == "limit":
            return Response("secondary rate limit", 403, {"Retry-After": "1"})
        if fault == "bare limit":
            message = "You have exceeded a secondary rate limit. Please wait a few minutes."
            return jsonify(message=message), 403, {"X-RateLimit-Remaining": "900"}
        asset = {"id": next(self._ids), "release": number, "name": name, "state": "uploaded", "data": data}
        self.assets[asset["id"]] = asset | ({"state": "starter", "data": b""} if fault == "starter" else {})
        return ("Bad Gateway", 502) if fault else (self._shown(asset), 201)

    def _download(self, tag, name):
        release = self._published(tag) or abort(404)
        found = [a["data"] for a in self.assets.values() if (a["release"], a["name"]) == (release["id"], name)]
        return Response(found[0], mimetype="application/octet-stream") if found else abort(404)


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


@contextmanager
def fake_github():
    github = Github()
    server = make_server("127.0.0.1", 0, github.app, request_handler=_Quiet)
    github.url = f"http://127.0.0.1:{server.port}"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield github
    finally:
        server.shutdown()
