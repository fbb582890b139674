"""What happens when the store is wrong."""

import pytest

from gpuwheel.compiler.cache.store import CacheEntry, entries
from gpuwheel.compiler.graph.blob import Blob

pytestmark = pytest.mark.compiler

KERNEL = {"k.cu": "#include <Python.h>\n__global__ void k(int* x) { *x = 1; }"}
NVCC = "nvcc $PYINC -c k.cu -o k.o"


def stored(harness):
    return [path for _, path in entries(harness.root / "cache" / "steps")]


def test_truncated_entries_are_compiled_again(harness):
    first = harness.run(KERNEL, NVCC)
    for path in stored(harness):
        path.write_bytes(path.read_bytes()[:-1])
    second = harness.run(KERNEL, NVCC)
    assert (second.ran, second.digest()) == (first.ran, first.digest())


def test_verifying_finds_a_wrong_preprocessed_text(harness):
    harness.run({"k.cpp": "int one;"}, "sleep 0.2; g++ -c k.cpp")
    for path in stored(harness):
        entry = CacheEntry.decode(key := path.parent.name + path.name, path.read_bytes())
        if "text" in entry.files:
            path.write_bytes(CacheEntry({**entry.files, "text": Blob.of(b"int other;")}).encode(key))
    output = harness.run({"k.cpp": "int one;"}, "g++ -c k.cpp", mode="verify", status=1).output
    assert "its preprocessed text was reused, but comes out differently" in output


def test_verifying_finds_a_planted_result_and_mends_the_store(harness):
    right = harness.run(KERNEL, NVCC).digest()
    assert harness.run(KERNEL, NVCC, mode="verify").digest() == right
    for path in stored(harness):
        key = path.parent.name + path.name
        if "unit.o" in CacheEntry.decode(key, path.read_bytes()).files:
            path.write_bytes(CacheEntry({"unit.o": Blob.of(b"planted")}).encode(key))
    assert harness.run(KERNEL, NVCC).digest() != right
    output = harness.run(KERNEL, NVCC, mode="verify", status=1).output
    assert "k.cu: host was reused (same input), but compiles to another .o file" in output
    assert harness.run(KERNEL, NVCC).digest() == right
