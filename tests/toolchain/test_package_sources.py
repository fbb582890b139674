"""Build requirements come from where tool.uv.sources and pip's settings say. All indexes are on loopback."""

import os
import socket
import sys
from pathlib import Path

import pytest
from support.files import write_files, write_wheel
from support.projects import output_of, tiny
from support.servers import serving

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.versions import Python
from gpuwheel.hosts.local import LocalHost
from gpuwheel.net.network import adopt_synonyms
from gpuwheel.net.uv import Uv
from gpuwheel.sources.uv_sources import read_uv_sources
from gpuwheel.toolchain.python.venv import Venv
from gpuwheel.toolchain.tools import Interpreter

# With a backend of its own, a package builds without any index.
BACKEND = """
import pathlib, shutil

def build_wheel(folder, *_, **__):
    (wheel,) = pathlib.Path().glob("*.whl")
    shutil.copy(wheel, folder)
    return wheel.name
"""


def package(folder, name, version):
    write_wheel(folder, f"{name}-{version}-py3-none-any.whl")
    pyproject = f"""
        project = {{ name = "{name}", version = "{version}" }}
        build-system = {{ requires = [], build-backend = "backend", backend-path = ["."] }}
    """
    return write_files(folder, {"pyproject.toml": pyproject, "backend.py": BACKEND})


@pytest.fixture
def site(tmp_path):
    """A server with the indexes `public`, `mirror` and `private`."""
    offered = {"public": "a-1 b-1 c-1 d-1 e-1 f-1 g-1", "mirror": "a-2", "private": "a-3 e-3 g-3 only-3"}
    for index, releases in offered.items():
        for release in releases.split():
            write_wheel(tmp_path / "site" / index / release.partition("-")[0], f"{release}-py3-none-any.whl")
    with serving(tmp_path / "site") as server:
        yield server.url


@pytest.fixture
def environ(tmp_path, monkeypatch):
    """The variables of a user who has no settings for pip or uv yet."""
    variables = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home"), "UV_HTTP_RETRIES": "0"}
    monkeypatch.setattr(os, "environ", variables | {"XDG_CONFIG_DIRS": str(tmp_path / "etc")})
    return os.environ


def installed(tmp_path, requirements, environ, **options):
    python = Interpreter(Python(sys.version_info.minor), Path(sys.executable), Path(), ())
    venv = Venv.create(Uv(LocalHost(), tmp_path / "cache"), tmp_path / "venv", python)
    venv.install(requirements.split(), (), environ, **options)
    return " ".join(venv.pins())


def test_each_kind_of_uv_source(tmp_path, site, environ):
    root = tmp_path / "root"
    package(root / "packages/any name", "a", "5")
    package(root / "tools/b", "b", "5")
    repository = package(tmp_path / "repository/sub", "c", "5").parent
    for words in ("init -q", "add .", "-c user.name=t -c user.email=t@example.org commit -qm one", "tag v5"):
        output_of("git", *words.split(), cwd=repository)
    write_wheel(tmp_path / "site", "d-5-py3-none-any.whl")
    workspace = f"""
        [tool.uv]
        workspace.members = ["packages/*"]
        index = [{{ name = "ours", url = "{site}/private" }}]
        sources.b = {{ path = "tools/b", editable = true }}
        sources.e = {{ path = "overridden" }}
    """
    member = f"""
        project = {{ name = "ext", version = "1" }}
        [tool.uv.sources]
        A = {{ workspace = true }}
        c = {{ git = "{repository.as_uri()}", tag = "v5", subdirectory = "sub" }}
        d = [
          {{ url = "{site}/d-5-py3-none-any.whl", marker = "sys_platform == '{sys.platform}'" }},
          {{ path = "elsewhere", marker = "sys_platform == 'other'" }},
        ]
        e = {{ index = "ours" }}
        f = {{ path = "../../tools/b", extra = "only-there" }}
        unused = {{ path = "nowhere" }}
    """
    write_files(root, {"pyproject.toml": workspace, "packages/ext/pyproject.toml": member})
    sources = read_uv_sources(root / "packages/ext", root, "abcdefg")
    environ["UV_DEFAULT_INDEX"] = f"{site}/public"
    assert installed(tmp_path, "a>=1 b c d e f g", environ, sources=sources) == "a==5 b==5 c==5 d==5 e==3 f==1 g==1"
    (pin,) = Venv(None, tmp_path / "venv").commits()
    commit = output_of("git", "rev-parse", "HEAD", cwd=repository)
    assert sources.at_commits([pin]).by_package["c"] == [
        {"git": repository.as_uri(), "subdirectory": "sub", "rev": commit}
    ]


@pytest.mark.parametrize(
    ("source", "said"),
    [("workspace = true", "whose root is not in"), ("path = '../a'", "../a, which is not")],
)
def test_a_local_package_that_is_absent_is_not_looked_up_on_the_index(tmp_path, source, said):
    root = write_files(tmp_path / "root", {"pyproject.toml": f"tool.uv.sources.a = {{ {source} }}"})
    with pytest.raises(GpuwheelError, match=said):
        read_uv_sources(root, root, ["a"])
    write_files(root, {"PKG-INFO": ""})  # An sdist is meant to be built from the index.
    assert read_uv_sources(root, root, ["a"]).by_package == {}


@pytest.mark.compiler
def test_a_build_takes_a_member_of_its_workspace(gpuwheel, tmp_path):
    project = tiny(tmp_path / "project")
    package(project / "packages/helper", "not_on_any_index", "5")
    text = (project / "pyproject.toml").read_text().replace('"setuptools"]', '"setuptools", "not-on-any-index"]')
    text += '[tool.uv]\nworkspace.members = ["packages/*"]\nsources.not-on-any-index.workspace = true'
    write_files(project, {"pyproject.toml": text})
    (wheel,) = gpuwheel("build", project, "--json").json["wheels"]
    assert "not_on_any_index==5" in Path(wheel["record"]).read_text()
    (again,) = gpuwheel("build", project, "--json", "--locked", wheel["record"]).json["wheels"]
    assert again["sha256"] == wheel["sha256"]


USER = "home/.config/pip/pip.conf"
MIRROR = "[global]\nindex-url = {site}/mirror\n"
PUBLIC = "[global]\nindex-url = {site}/public\n"


@pytest.mark.parametrize(
    ("files", "variables", "wanted", "expected"),
    [
        ({USER: MIRROR}, {}, "a", "a==2"),
        ({"etc/pip/pip.conf": PUBLIC, "home/.pip/pip.conf": MIRROR}, {}, "a", "a==2"),
        ({USER: PUBLIC + "[install]\nindex_url: {site}/mirror"}, {}, "a", "a==2"),
        ({USER: PUBLIC, "other.ini": MIRROR}, {"PIP_CONFIG_FILE": "{top}/other.ini"}, "a", "a==2"),
        ({USER: PUBLIC}, {"PIP_INDEX_URL": "{site}/mirror"}, "a", "a==2"),
        ({USER: MIRROR + "extra-index-url =\n  file:///nowhere\n  {site}/private"}, {}, "a<3 only", "a==2 only==3"),
        ({USER: MIRROR + "no-index = true\nfind-links = {top}/site/public/a"}, {}, "a", "a==1"),
        # uv's own settings win.
        ({USER: MIRROR + "extra-index-url = {site}/private"}, {"UV_DEFAULT_INDEX": "{site}/public"}, "a", "a==1"),
        (
            {USER: MIRROR, "home/.config/uv/uv.toml": "[[index]]\nurl = '{site}/public'\ndefault=true"},
            {},
            "a",
            "a==1",
        ),
    ],
)
def test_pips_settings_choose_the_index(tmp_path, site, environ, files, variables, wanted, expected):
    write_files(tmp_path, {name: text.format(site=site, top=tmp_path) for name, text in files.items()})
    environ |= {name: text.format(site=site, top=tmp_path) for name, text in variables.items()}
    adopt_synonyms(environ)
    assert installed(tmp_path, wanted, environ) == expected


@pytest.mark.parametrize("status", [None, 410, 429, 503])
def test_only_the_extra_index_that_is_down_is_passed_over(tmp_path, site, environ, status):
    warnings = []
    with socket.socket() as closed, serving(tmp_path) as failing:
        closed.bind(("127.0.0.1", 0))
        failing.faults += [status] * 20
        down = f"127.0.0.1:{failing.server_port if status else closed.getsockname()[1]}/simple"
        extra = f"extra-index-url = {site}/private http://user:secret@{down}/"
        write_files(tmp_path, {USER: MIRROR.format(site=site) + extra})
        adopt_synonyms(environ)
        assert installed(tmp_path, "a", environ, warn=warnings.append) == "a==3"
    assert warnings == [f"going on without {down} of pip's settings, which does not answer"]


@pytest.mark.parametrize("status", [401, 403, 404, 503])
def test_only_the_page_of_links_that_is_gone_is_passed_over(tmp_path, site, environ, status):
    warnings = []
    with serving(tmp_path) as failing:
        failing.faults += [status] * 20
        down = f"127.0.0.1:{failing.server_port}/old"
        links = f"find-links = {site}/private/a/ http://user:secret@{down}/"
        write_files(tmp_path, {USER: MIRROR.format(site=site) + links})
        adopt_synonyms(environ)
        assert installed(tmp_path, "a", environ, warn=warnings.append) == "a==3"
    assert warnings == [f"going on without {down} of pip's settings, which does not answer"]


def test_a_listed_file_that_is_refused_is_not_taken_from_another_index(tmp_path, site, environ):
    write_files(tmp_path, {"site/links/index.html": '<a href="a-9-py3-none-any.whl">a</a>'})
    write_files(tmp_path, {USER: MIRROR.format(site=site) + f"find-links = {site}/links/"})
    adopt_synonyms(environ)
    with pytest.raises(GpuwheelError, match="installing the build requirements"):
        installed(tmp_path, "a", environ)


def test_the_certificate_in_pip_conf_is_added_to_the_usual_ones(tmp_path, environ):
    write_files(tmp_path, {USER: f"[global]\ncert = {tmp_path}/own.pem", "own.pem": "OUR OWN"})
    write_files(tmp_path, {"etc/pip/pip.conf": "[global]\nindex-url = twice\nindex-url = twice"})
    adopt_synonyms(environ)
    bundle = Path(environ["SSL_CERT_FILE"]).read_text()
    assert bundle.endswith("OUR OWN")
    assert bundle.count("BEGIN CERTIFICATE") > 50
    assert "UV_INDEX_URL" not in environ


@pytest.mark.parametrize("command", ["plan", "init"])
def test_an_sdist_comes_from_the_mirror_in_pip_conf(gpuwheel, tmp_path, site, command):
    write_files(tiny(tmp_path / "tiny-1.0"), {"PKG-INFO": "Metadata-Version: 2.2\nName: tiny\nVersion: 1.0\n"})
    (tmp_path / "site/mirror/tiny").mkdir()
    output_of("tar", "czf", "site/mirror/tiny/tiny-1.0.tar.gz", "tiny-1.0", cwd=tmp_path)
    env = {
        "PIP_CONFIG_FILE": str(tmp_path / "pip.conf"),
        "UV_NO_CONFIG": "1",
        "GPUWHEEL_TOOLS_DIR": str(tmp_path),
    }
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = f"127.0.0.1:{closed.getsockname()[1]}"
        write_files(tmp_path, {"pip.conf": MIRROR.format(site=site) + f"extra-index-url = http://{down}"})
        ran = gpuwheel(command, "tiny==1.0", "--python=3.12", "--cuda=13.0", env=env | {"UV_HTTP_RETRIES": "0"})
    assert {"plan": "cp312-cu130", "init": 'source = "tiny==1.0"'}[command] in ran.stdout
    assert f"going on without {down} " in ran.stderr
