import hashlib
import os
import random
import socket
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwheel.compiler.cache.remote_cache import open_remote_cache
from gpuwheel.compiler.cache.store import CacheEntry, Store, entries, prune
from gpuwheel.compiler.graph.blob import Blob
from gpuwheel.core.errors import UsageError
from gpuwheel.core.files import digest_of

KEY = digest_of("a step")
ENTRY = CacheEntry({"unit.o": Blob.of(b"code" * 1000), "unit.ptx": Blob.of(b"")}, "a warning")


def store_in(folder, shared=None, *, write=False, limit=1 << 30):
    warnings = []
    remote_cache = shared and open_remote_cache(str(shared), writable=write)
    return Store(folder, limit, warnings.append, remote_cache, write_shared=write), warnings


def test_an_entry_comes_back_whole_and_is_compressed(tmp_path):
    store, _ = store_in(tmp_path)
    store.put(KEY, ENTRY)
    assert store.get(KEY) == ENTRY
    assert store.get(KEY).files["unit.o"].read() == b"code" * 1000
    assert entries(tmp_path)[0][0].st_size < 1000


@given(st.data())
def test_any_damage_is_a_miss(data):
    whole = ENTRY.encode(KEY)
    position = data.draw(st.integers(0, len(whole) - 1))
    flipped = whole[:position] + bytes([whole[position] ^ data.draw(st.integers(1, 255))]) + whole[position + 1 :]
    assert CacheEntry.decode(KEY, flipped) is None
    assert CacheEntry.decode(KEY, whole[:position]) is None


def test_an_entry_under_another_name_is_a_miss():
    assert CacheEntry.decode(digest_of("another step"), ENTRY.encode(KEY)) is None


def test_the_least_recently_used_go_first_and_other_files_stay(tmp_path):
    store, _ = store_in(tmp_path)
    keys = [digest_of(number) for number in range(3)]
    for key in keys:
        store.put(key, ENTRY)
    for age, key in enumerate(reversed(keys)):
        os.utime(tmp_path / key[:2] / key[2:], (1000 - age, 1000 - age))
    (notes := tmp_path / keys[1][:2] / "notes.txt").write_text("someone else's")
    store.get(keys[0])
    prune(tmp_path, 2 * len(ENTRY.encode(KEY)))
    assert [bool(store.get(key)) for key in keys] == [True, False, True]
    assert notes.exists()


def test_stays_near_its_limit_while_many_write(tmp_path):
    def fill(seed):
        store, _ = store_in(tmp_path, limit=100_000)
        for number in range(100):
            entry = CacheEntry({"unit.o": Blob.of(random.Random(number).randbytes(5000))})
            store.put(digest_of(number), entry)
            assert store.get(digest_of(number)) in (entry, None)

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(4)))
    assert 50_000 < sum(status.st_size for status, _ in entries(tmp_path)) < 150_000


def test_a_store_that_cannot_be_written_is_a_warning(tmp_path):
    (tmp_path / "file").touch()
    store, warnings = store_in(tmp_path / "file")
    store.put(KEY, ENTRY)
    assert store.get(KEY) is None
    assert "cannot write to the cache" in warnings[0]


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path):
    if request.param == "folder":
        (tmp_path / "shared").mkdir()
        return tmp_path / "shared"
    return f"s3://{request.getfixturevalue('bucket')}/team/cache"


def test_machines_share_only_what_was_written_on_purpose(tmp_path, place):
    store_in(tmp_path / "reader", place)[0].put(KEY, ENTRY)
    assert store_in(tmp_path / "second", place)[0].get(KEY) is None
    store_in(tmp_path / "writer", place, write=True)[0].put(KEY, ENTRY)
    third, warnings = store_in(tmp_path / "third", place)
    assert third.get(KEY) == ENTRY
    assert third.get_local(KEY) == ENTRY
    assert warnings == []


def test_a_damaged_shared_entry_is_a_miss(tmp_path, bucket):
    boto3.client("s3").put_object(Bucket=bucket, Key=f"{KEY[:2]}/{KEY[2:]}", Body=ENTRY.encode(KEY)[:-1])
    assert store_in(tmp_path, f"s3://{bucket}")[0].get(KEY) is None


@pytest.mark.parametrize("place", ["not/mounted/here", "s3://bucket"])
def test_an_unreachable_shared_store_is_one_warning(tmp_path, monkeypatch, place):
    monkeypatch.chdir(tmp_path)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        store, warnings = store_in(tmp_path / "local", place, write=True)
        assert store.get(KEY) is None
        store.put(KEY, ENTRY)
    assert store.get(KEY) == ENTRY
    assert len(warnings) == 1
    assert "without the shared cache" in warnings[0]


def test_other_kinds_of_address_are_refused():
    with pytest.raises(UsageError, match="a folder or s3://"):
        open_remote_cache("gs://bucket", writable=False)


def test_an_entry_remembers_its_cost_and_one_from_before_costs_were_kept_still_reads():
    assert CacheEntry.decode("key", CacheEntry(cpu_seconds=2.5).encode("key")).cpu_seconds == 2.5
    body = b'{"files": [], "messages": "a warning"}\n'
    old = CacheEntry.decode("key", hashlib.sha256(b"key" + body).digest() + body)
    assert (old.messages, old.cpu_seconds) == ("a warning", 0)
