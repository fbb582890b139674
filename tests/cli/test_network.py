"""Without a network, with --offline, and through mirrors and proxies. Every address here is on loopback."""

import shutil
import socket
from pathlib import Path

import pytest
from support.files import write_files
from support.projects import PROJECTS, tiny
from support.servers import serving

from gpuwheel.core.files import sha256_of
from gpuwheel.net.network import adopt_synonyms

PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "https_proxy", "http_proxy", "all_proxy")


@pytest.fixture
def unplugged():
    """Everything goes through a proxy that refuses."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://user:secret@127.0.0.1:{closed.getsockname()[1]}"
        yield dict.fromkeys(PROXIES, proxy) | {"NO_PROXY": "", "no_proxy": "", "UV_HTTP_RETRIES": "0"}


def only_error(ran):
    (error,) = (line for line in ran.stderr.splitlines() if line.startswith("error:"))
    assert len(ran.stderr.partition(error)[2].partition("\n\n")[0].splitlines()) <= 3
    assert "secret" not in ran.stderr
    return error


@pytest.mark.parametrize("source", ["demo==1.0", "git+http://127.0.0.1:1/demo.git", "."])
def test_no_network_is_one_error_however_many_cells(gpuwheel, unplugged, tmp_path, source):
    tiny(gpuwheel.folder)
    env = unplugged | {"GPUWHEEL_TOOLS_DIR": str(tmp_path / "tools")}
    ran = gpuwheel("build", source, "--python=3.12,3.13", "--cuda=13.0", env=env, status=1)
    assert "failed, since the network cannot be reached: " in only_error(ran)
    assert not list(tmp_path.glob("tools/cuda-*"))


@pytest.mark.parametrize("source", ["demo==1.0", "git+http://127.0.0.1:1/demo.git", "."])
def test_offline_names_what_is_not_cached(gpuwheel, unplugged, tmp_path, source):
    tiny(gpuwheel.folder)
    env = unplugged | {"GPUWHEEL_TOOLS_DIR": str(tmp_path / "tools")}
    assert "cached" in only_error(gpuwheel("build", source, "--offline", env=env, status=1))


@pytest.mark.compiler
def test_offline_builds_the_same_wheel_from_what_is_cached(gpuwheel, unplugged, tmp_path):
    shutil.copytree(PROJECTS / "tiny", tmp_path / "tiny-1.0")
    sdist = shutil.make_archive(tmp_path / "site" / "tiny-1.0", "gztar", tmp_path, "tiny-1.0")
    with serving(tmp_path / "site") as site:
        build = ("build", f"{site.url}/tiny-1.0.tar.gz#sha256={sha256_of(Path(sdist))}", "--json")
        (first,) = gpuwheel(*build).json["wheels"]
    (second,) = gpuwheel(*build, "--offline", "--out=again", env=unplugged).json["wheels"]
    assert second["sha256"] == first["sha256"]


def test_mirrors_come_from_the_variables_of_pip_and_conda(gpuwheel, tmp_path, monkeypatch):
    for name in ("UV_INDEX_URL", "UV_DEFAULT_INDEX"):
        monkeypatch.delenv(name, raising=False)
    tiny(gpuwheel.folder)
    with serving(write_files(tmp_path / "empty", {})) as mirror:
        env = {
            "PIP_INDEX_URL": f"{mirror.url}/simple",
            "CONDA_CHANNEL_ALIAS": f"{mirror.url}/conda",
            "UV_NO_CONFIG": "1",
        }
        env["GPUWHEEL_TOOLS_DIR"] = str(tmp_path / "tools")
        gpuwheel("plan", "demo", env=env, status=2)
        gpuwheel("build", "--config", write_files(tmp_path, {"cpu.toml": "cpu = true"}) / "cpu.toml", env=env, status=1)
    assert {path.split("/")[2] for path, _ in mirror.requests} == {"demo", "conda-forge"}


def test_a_certificate_for_pip_serves_every_tool_unless_they_have_their_own():
    adopt_synonyms(environ := {"REQUESTS_CA_BUNDLE": "company.pem"})
    assert environ["SSL_CERT_FILE"] == "company.pem"
    adopt_synonyms(environ := {"SSL_CERT_FILE": "own.pem", "PIP_CERT": "company.pem"})
    assert environ["SSL_CERT_FILE"] == "own.pem"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("http_proxy", "socks5://127.0.0.1:{port}", "cannot download demo.tar.gz from 127.0.0.1: "),
        ("http_proxy", "ftp://user:secret@127.0.0.1:{port}", "is no http(s):// or socks5:// address"),
        ("SSL_CERT_FILE", "/nowhere", "cannot read the certificates of SSL_CERT_FILE"),
    ],
)
def test_a_proxy_or_certificate_that_does_not_serve(gpuwheel, unplugged, name, value, message):
    env = unplugged | {name: value.format(port=(port := unplugged["http_proxy"].rpartition(":")[2]))}
    assert message in only_error(gpuwheel("plan", f"http://127.0.0.1:{port}/demo.tar.gz", env=env, status=2))


def test_a_missing_git_is_one_error(gpuwheel, tmp_path):
    ran = gpuwheel("plan", "git+file:///demo.git", env={"PATH": str(tmp_path)}, status=1)
    assert only_error(ran) == "error: cannot run git: No such file or directory"
