import pytest
from support.files import write_files

from gpuwheel.compiler.cache.store import CacheEntry, Store, steps_folder
from gpuwheel.core.files import digest_of
from gpuwheel.core.units import parse_duration
from gpuwheel.hosts.local import LocalHost
from gpuwheel.toolchain.store import ToolStore


def test_info_and_prune(gpuwheel):
    tools = write_files(gpuwheel.folder / "tools", {"mine.txt": "not gpuwheel's"})
    ToolStore(tools, LocalHost()).provide("gcc", 1, lambda folder: write_files(folder, {"gcc": b"x" * 5000}) and [], 0)
    store = Store(steps_folder(gpuwheel.folder / "cache"), 1 << 20, print)
    for number in range(10):
        store.put(digest_of(number), CacheEntry(messages="x" * 900))

    def cache(*arguments):
        return gpuwheel("cache", *arguments, "--json", env={"GPUWHEEL_TOOLS_DIR": str(tools)}).json

    assert cache("info")["steps"]["entries"] == 10
    cache("prune", "--cache-size=4K")
    info = cache("info")
    assert info["steps"]["entries"] == 4
    assert info["tools"]["bytes"] > 5000
    assert cache("prune", "--all", "--tools")["freed"] > info["steps"]["bytes"] + 5000
    assert [path.name for path in tools.glob("[!.]*")] == ["mine.txt"]


@pytest.mark.parametrize(("text", "seconds"), [("5h45m", 20700), ("90 min", 5400), ("1.5H", 5400), ("30", 30)])
def test_times_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--time-limit=5h45", "a time such as"),
        ("--memory=7", "a size such as"),
        ("--no-cache --verify-cache", "nothing for --verify-cache"),
        ("--shared-cache-write", "needs --shared-cache"),
        ("--locked=missing.json", "cannot read missing.json"),
    ],
)
def test_a_bad_flag_is_refused_before_any_work(gpuwheel, flags, message):
    ran = gpuwheel("build", "--cuda=13.0", "--json", *flags.split(), status=2)
    assert message in ran.stderr
    assert message in ran.json["error"]


def test_a_bad_size_names_the_variable_that_gave_it(gpuwheel):
    said = gpuwheel("cache", "info", env={"GPUWHEEL_CACHE_SIZE": "lots"}, status=2).stderr
    assert "GPUWHEEL_CACHE_SIZE takes a size" in said
