import random

import histogram
import pytest


@pytest.mark.parametrize("size", [0, 1, 255, 1_000_003])
def test_it_counts_as_python_does(size):
    data = random.Random(size).randbytes(size)
    assert histogram.count(data) == [data.count(byte) for byte in range(256)]
