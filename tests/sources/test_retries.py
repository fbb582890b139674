"""Downloads from a server that fails now and then."""

import pytest
from support.servers import serving

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.net import http


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(http, "FIRST_PAUSE", 0.001)
    (tmp_path / "file").write_bytes(b"whole")
    with serving(tmp_path) as server:
        yield server


def test_a_download_starts_again(tmp_path, server):
    server.faults = [503, 429, "cut"]
    http.download(f"{server.url}/file", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == b"whole"


def test_a_page_is_read_again(server):
    server.faults = ["cut", 502]
    assert http.read_page(f"{server.url}/file")[1] == b"whole"


def test_each_part_of_a_remote_file_is_asked_for_again(server):
    server.faults = [500, None, "cut"]
    with http.open_remote(f"{server.url}/file") as file:
        assert file.read() == b"whole"


@pytest.mark.parametrize(("status", "attempts"), [(503, 4), (404, 1), (401, 1)])
def test_a_lasting_failure_is_reported_and_leaves_no_file(tmp_path, server, status, attempts):
    server.faults = [status] * 10
    with pytest.raises(GpuwheelError, match=f"cannot download file: HTTP {status}"):
        http.download(f"{server.url}/file", tmp_path / "copy")
    assert len(server.requests) == attempts
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
