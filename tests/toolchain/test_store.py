import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.hosts.local import LocalHost
from gpuwheel.toolchain.store import ToolStore


def provide(root, install, size=0):
    return ToolStore(root, LocalHost()).provide("gcc 13", ["gcc=13"], install, size)


def test_concurrent_runs_fetch_a_tool_once(tmp_path):
    installs = []

    def install(folder):
        installs.append(folder)
        time.sleep(0.2)
        return ["gcc=13.1=0"]

    with ThreadPoolExecutor() as pool:
        tools = set(pool.map(lambda _: provide(tmp_path, install), range(4)))
    assert [(tool.folder, tool.pins) for tool in tools] == [(*installs, ("gcc=13.1=0",))]


def test_an_interrupted_fetch_starts_over(tmp_path):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        provide(tmp_path, interrupted)
    assert not (provide(tmp_path, lambda _: []).folder / "half").exists()


def test_a_tool_that_was_moved_is_fetched_again(tmp_path):
    provide(tmp_path / "old", lambda _: ["first"])
    assert provide((tmp_path / "old").rename(tmp_path / "new"), lambda _: ["second"]).pins == ("second",)


def test_disk_space_is_checked_before_the_download(tmp_path):
    with pytest.raises(GpuwheelError, match=r"gcc 13 needs about .* GB are free"):
        provide(tmp_path, pytest.fail, 10**18)


def test_a_moved_tool_that_cannot_be_installed_again_says_where_it_belongs(tmp_path, monkeypatch):
    provide(tmp_path / "old", lambda _: ["first"])
    monkeypatch.setattr("gpuwheel.toolchain.store.is_writable", lambda _: False)
    with pytest.raises(GpuwheelError, match=f"gcc 13 was installed in {tmp_path / 'old'}, and works only there"):
        provide((tmp_path / "old").rename(tmp_path / "new"), pytest.fail)
