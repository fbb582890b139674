"""What happens when the store is wrong."""

import pytest

from gpuwheel.compiler.cache.store import Entry, entries
from gpuwheel.compiler.graph.blob import Blob

pytestmark = pytest.mark.compiler

KERNEL = {"k.cu": "#include <Python.h>\n__global__ void k(int* x) { *x = 1; }"}
NVCC = "nvcc $PYINC -c k.cu -o k.o"


def stored(workshop):
    return [path for _, path in entries(workshop.root / "cache" / "steps")]


def test_truncated_entries_are_compiled_again(workshop):
    first = workshop.run(KERNEL, NVCC)
    for path in stored(workshop):
        path.write_bytes(path.read_bytes()[:-1])
    second = workshop.run(KERNEL, NVCC)
    assert (second.ran, second.digest()) == (first.ran, first.digest())


def test_verifying_finds_a_wrong_preprocessed_text(workshop):
    workshop.run({"k.cpp": "int one;"}, "sleep 0.2; g++ -c k.cpp")
    for path in stored(workshop):
        entry = Entry.decode(key := path.parent.name + path.name, path.read_bytes())
        if "text" in entry.files:
            path.write_bytes(Entry({**entry.files, "text": Blob.of(b"int other;")}).encode(key))
    output = workshop.run({"k.cpp": "int one;"}, "g++ -c k.cpp", mode="verify", status=1).output
    assert "its preprocessed text was reused, but comes out differently" in output


def test_verifying_finds_a_planted_result_and_mends_the_store(workshop):
    right = workshop.run(KERNEL, NVCC).digest()
    assert workshop.run(KERNEL, NVCC, mode="verify").digest() == right
    for path in stored(workshop):
        key = path.parent.name + path.name
        if "unit.o" in Entry.decode(key, path.read_bytes()).files:
            path.write_bytes(Entry({"unit.o": Blob.of(b"planted")}).encode(key))
    assert workshop.run(KERNEL, NVCC).digest() != right
    output = workshop.run(KERNEL, NVCC, mode="verify", status=1).output
    assert "k.cu: host was reused (same input), but compiles to another .o file" in output
    assert workshop.run(KERNEL, NVCC).digest() == right
