"""The target for PyPI and the servers that speak its protocol. uv does the uploads."""

import glob
import html
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from urllib.parse import urldefrag, urlsplit

from packaging.utils import canonicalize_name

from gpuwheel import ci_service
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import CommandError, GpuwheelError, UsageError
from gpuwheel.net.links import links_on
from gpuwheel.net.uv import Uv
from gpuwheel.net.web import Service, hide, read_token
from gpuwheel.publish.artifact import Artifact, Values
from gpuwheel.publish.targets.base import Target, TargetContext
from gpuwheel.publish.targets.listing import Listing
from gpuwheel.settings.targets import TargetSettings

# uv can also get an identity for trusted publishing by itself on the services that set these.
_TRUSTED_CI = ("GITLAB_CI", "BUILDKITE", "CIRCLECI")
# This maps words in the server's refusal to the fix.
_FIXES = {
    "14 days": (
        "PyPI takes no new file for a release that is older than 14 days. Publish a new version."
    ),
    "previously used": (
        "PyPI never takes a deleted file's name again. Raise the version or `build-number`."
    ),
    "too large": "Ask PyPI to raise the project's limit, or drop architectures.",
    "403 forbidden": "Check that the token, password or trusted publisher is for this project.",
}


def default_index(uv: Uv) -> str:
    """Return the index that goes with uv's default upload address, ignoring any local mirror."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    options = ["--no-config", "--offline", "--no-header", "--emit-index-url"]
    arguments = ["pip", "compile", *options, "empty.in"]
    printed = uv.run(arguments, "asking uv for PyPI's address", files={"empty.in": []}, env=env)
    match = re.search(r"--index-url (\S+)", printed)
    if not match:
        raise GpuwheelError("uv does not say where PyPI is", "Set `url` and `index-url`.")
    return match[1]


def _without_markup(output: str) -> str:
    """Reduce the HTML page that a server has answered with to the text of its body."""
    page = re.search(r"(?is)<(?:!doctype\s+)?html.*<body[^>]*>(.*)</body>.*</html>", output)
    if not page:
        return output
    text = html.unescape(re.sub(r"<[^>]*>", " ", page[1]))
    return output[: page.start()] + " ".join(text.split()) + output[page.end() :]


def open_target(table: TargetSettings, context: TargetContext) -> Target:
    return PypiTarget(table, context.uv)


class PypiTarget:
    """A `Target` on a package server. It logs in with a token, or with the CI job's identity."""

    def __init__(self, settings: TargetSettings, uv: Uv) -> None:
        self.title = settings.url.text if settings.url else "PyPI"
        self._settings = settings
        self._uv = uv
        self._variable = settings.token_variable or "UV_PUBLISH_TOKEN"
        self._login = self._read_login()
        self._secret = self._login[1] if self._login else None
        fix = f"Check `index-url` and ${self._variable}."
        self._service = Service(self.title, self._secret, fix)
        self._projects: dict[str, dict[str, str]] = {}
        self._listings: dict[str, Listing] = {}

    def _read_login(self) -> tuple[str, str] | None:
        """Return the user name and password that the variables give, if they give any."""
        token = read_token(self._variable)
        if token:
            return "__token__", token
        password = os.environ.get("UV_PUBLISH_PASSWORD")
        if password and not self._settings.token_variable:
            return os.environ.get("UV_PUBLISH_USERNAME", "__token__"), password
        return None

    @cached_property
    def _index(self) -> str:
        return (self._settings.index_url or default_index(self._uv)).rstrip("/")

    def _login_for(self, url: str) -> tuple[str, str] | None:
        """Return the login for reading `url`. A private server needs it, and no other sees it."""
        address, own = urlsplit(url), urlsplit(self.title)
        if (address.scheme, address.netloc) == (own.scheme, own.netloc):
            return self._login
        return None

    def _files(self, project: str) -> dict[str, str]:
        """Return the address of each of the project's files on the server, by name."""
        project = canonicalize_name(project)
        if project not in self._projects:
            url = f"{self._index}/{project}/"
            headers = {"Accept": "text/html"}
            reply = self._service.get(url, headers=headers, auth=self._login_for(url))
            links = links_on(reply.text, str(reply.url)) if reply else ()
            self._projects[project] = {link.file: link.url for link in links}
        return self._projects[project]

    def place(self, artifact: Artifact) -> str:
        return f"{self.title.rstrip('/')}/{artifact.name}"

    def listing(self, project: str, cell: Cell | None, values: Values) -> Listing:
        if not project:
            raise UsageError(
                f"--missing needs the project's name to ask {self.title}",
                "Give it in pyproject.toml.",
            )
        if project not in self._listings:
            self._listings[project] = Listing(self._files(project))
        return self._listings[project]

    def stored_sha256(self, artifact: Artifact) -> str | None:
        project = artifact.recorded_wheel.wheel.name.distribution
        link = self._files(project).get(artifact.name)
        if link is None:
            return None
        url, fragment = urldefrag(link)
        listed = fragment.partition("sha256=")[2]
        return listed or self._service.sha256(url, auth=self._login_for(url))

    def obstacles(self, new: Sequence[Artifact]) -> Iterator[GpuwheelError]:
        yield from ()  # No API tells of PyPI's deadline, or of a project's quota.

    def require_access(self) -> None:
        if self._login or ci_service.identity_provider() or any(map(os.environ.get, _TRUSTED_CI)):
            return
        variables = f"${self._variable}"
        if self._settings.url and not self._settings.token_variable:
            variables += ", or $UV_PUBLISH_USERNAME and $UV_PUBLISH_PASSWORD"
        raise UsageError(
            f"there is no token for {self.title}",
            f"Set {variables}, or use trusted publishing from a CI job with `id-token: write`.",
        )

    def send(self, artifacts: Sequence[Artifact], sent: Callable[[Artifact], None]) -> None:
        # The sdist goes last: alone, it would make every installer compile.
        for artifact in sorted(artifacts, key=lambda artifact: not artifact.is_wheel):
            if self.stored_sha256(artifact) is None:
                self._upload(artifact)
                sent(artifact)

    def _upload(self, artifact: Artifact) -> None:
        """Upload one file. uv retries by itself.

        Each file gets its own call of uv, since a trusted publisher's token lasts only 15 minutes.
        """
        env = {
            name: value for name, value in os.environ.items() if not name.startswith("UV_PUBLISH_")
        }
        env["UV_NO_WRAP"] = "1"  # Its error is searched for words, and for the secret.
        arguments = ["publish", "--no-config"]
        if self._login:
            env["UV_PUBLISH_USERNAME"], env["UV_PUBLISH_PASSWORD"] = self._login
            arguments.append("--trusted-publishing=never")
        else:
            arguments.append("--trusted-publishing=always")
        if self._settings.url:
            arguments.append(f"--publish-url={self._settings.url.text}")
        try:
            with artifact.checked() as copy:
                arguments.append(glob.escape(str(copy)))
                self._uv.run(arguments, "the upload", env=env, uploads=True)
        except CommandError as error:
            # The file may be there anyway, if only the answer was lost or another run was first.
            self._projects.clear()
            if self.stored_sha256(artifact) != artifact.sha256:
                raise self._upload_error(artifact, error.output) from None

    def _upload_error(self, artifact: Artifact, output: str) -> GpuwheelError:
        """Return the error for a failed upload, given what uv printed."""
        _, has_error_line, after = output.partition("error:")
        reason = after if has_error_line else output
        reason = hide(_without_markup(reason).strip(), [self._secret])
        message = f"{self.title} did not take {artifact.name}\n{reason}"
        for words, fix in _FIXES.items():
            if words in reason.lower():
                return GpuwheelError(message, fix)
        return GpuwheelError(message)
