import pytest
from packaging.requirements import Requirement
from support.files import write_files

from gpuwheel.core.errors import UsageError
from gpuwheel.sources.location import Folder, Git, Sdist, SdistUrl, parse_location


@pytest.fixture
def base(tmp_path):
    return write_files(tmp_path, dict.fromkeys(["my demo/setup.py", "demo-1.tar.gz", "a.whl", "a.toml"], ""))


@pytest.mark.parametrize(
    ("text", "location"),
    [
        ("torchsort==0.1.10", Requirement("torchsort==0.1.10")),
        ("torchsort", Requirement("torchsort")),
        ("https://example.org/a-1.tar.gz#sha256=0", SdistUrl("https://example.org/a-1.tar.gz#sha256=0")),
        ("git+https://example.org/a.git", Git("https://example.org/a.git")),
        ("git+ssh://git@example.org/a@release/1", Git("ssh://git@example.org/a", "release/1")),
        ("a @ git+https://example.org/a@v1#subdirectory=b/c", Git("https://example.org/a", "v1", "b/c")),
    ],
)
def test_remote_forms(base, text, location):
    assert parse_location(text, base) == location


def test_local_forms(base):
    assert parse_location("my demo/", base) == Folder(base / "my demo")
    assert parse_location(f"demo @ {(base / 'my demo').as_uri()}", base) == Folder(base / "my demo")
    assert parse_location("demo-1.tar.gz", base) == Sdist(base / "demo-1.tar.gz")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("./absent", "does not exist"),
        ("absent-1.tar.gz", "does not exist"),
        ("~no-such-user/demo", "does not exist"),
        pytest.param("./" + "x" * 300, "does not exist", id="long"),
        ("a.whl", "is not a project"),
        ("a.toml", "is not a project"),
        ("https://example.org/owner/repository", "not the address of an sdist"),
        ("http://127.0.0.1:port/a.tar.gz", "not a valid address"),
        ("http://[::1/a.tar.gz", "not a valid address"),
        ("git+example.org:a.git", "not a git address"),
        ("git+https://example.org/a@--option", "not a git address"),
    ],
)
def test_bad_input_is_refused(base, text, message):
    with pytest.raises(UsageError, match=message):
        parse_location(text, base)
