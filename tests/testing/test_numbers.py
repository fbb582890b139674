import math
import re

import pytest

from gpuwheel.testing.numbers import Mismatch, compare, from_json, from_output


def test_nested_json_and_output_give_named_numbers():
    assert from_json('{"loss": [1, 2.5], "norm": {"fc": 3}}') == {"loss[0]": 1, "loss[1]": 2.5, "norm.fc": 3}
    pattern = re.compile(r"loss (?P<loss>\S+)|norm (\S+)")
    assert from_output("loss 0x1p-1\nnorm 2\nloss -1e3", pattern) == {"loss[0]": 0.5, "group2[0]": 2, "loss[1]": -1000}


@pytest.mark.parametrize("text", ["", "{}", "[]", '{"a": NaN}', '{"a": null}', '{"a": "1"}', "[true]"])
def test_json_that_never_passes(text):
    with pytest.raises(Mismatch):
        from_json(text)


@pytest.mark.parametrize("output", ["", "loss nan norm 1", "loss x norm 1", "loss 1"])
def test_output_that_never_passes(output):
    with pytest.raises(Mismatch):
        from_output(output, re.compile(r"loss (\S+)|norm (\S+)"))


@pytest.mark.parametrize(
    ("found", "expected", "tolerance", "message"),
    [
        ({"a": 1, "b": 2, "c": 3}, {"a": 1, "b": 3, "c": 4}, None, "b is 2, but 3 in it"),
        ({"a": -0.0}, {"a": 0.0}, None, "a is -0.0"),
        ({"a": 2**60 + 1}, {"a": 2**60}, None, "a is"),
        ({"a": 1}, {"a": 1, "b": 1}, (1, 1), "b is missing"),
        ({"a": 1, "b": 1}, {"a": 1}, (1, 1), "b is not in it"),
        ({"a": 1}, {"a": math.inf}, (1, 0), "a is 1, but inf"),
        ({"a": 10.2}, {"a": 10}, (0.01, 0.05), "off by 0.2; 0.15 is allowed"),
    ],
)
def test_the_first_difference_is_named(found, expected, tolerance, message):
    with pytest.raises(Mismatch, match=re.escape(message)):
        compare(found, expected, "it", tolerance)
