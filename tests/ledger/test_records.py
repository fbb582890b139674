import json
from dataclasses import replace
from pathlib import Path

import pytest

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import UsageError
from gpuwheel.ledger.builds import newest_records, read_record, write_record
from gpuwheel.ledger.runs import read_run, write_run

FORMAT_1 = Path(__file__).with_name("build-format-1.json")


def test_a_stored_record_opens_whole(tmp_path):
    assert json.loads(write_record(tmp_path, read_record(FORMAT_1)).read_text()) == json.loads(FORMAT_1.read_text())


def test_a_stored_test_record_opens_whole(tmp_path):
    stored = FORMAT_1.with_name("test-format-1.json")
    assert json.loads(write_run(tmp_path, read_run(stored)).read_text()) == json.loads(stored.read_text())


def test_a_cell_comes_back_from_its_record():
    stored = read_record(FORMAT_1).cell
    assert Cell.from_json(stored).to_json() == stored


def test_no_record_replaces_another_and_the_newest_wins(tmp_path):
    old = read_record(FORMAT_1)
    new = replace(old, time="2999-01-01T00:00:00+00:00")
    assert write_record(tmp_path, new) != write_record(tmp_path, old)
    assert newest_records([tmp_path]) == {old.cell["id"]: new}


@pytest.mark.parametrize(("text", "message"), [("{", "not a build record"), ('{"format": 99}', "newer gpuwheel")])
def test_other_files_are_refused(tmp_path, text, message):
    (tmp_path / "record.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_record(tmp_path / "record.json")
