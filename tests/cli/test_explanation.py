"""What --explain prints about trimmed headers."""

from gpuwheel.cli.progress import Progress
from gpuwheel.core.events import CellEnded, HeadersTrimmed, StepFinished
from gpuwheel.pipeline.steps import StepLog

EVENTS = [
    StepFinished("cell", "/gpuwheel/src/a.cu", "host", False, "it has not run before"),
    HeadersTrimmed("cell", "/gpuwheel/src/a.cu", 1500, 1200, 8 << 20, 5 << 20, "unused operators"),
    HeadersTrimmed("cell", "/gpuwheel/src/b.cpp", 1500, 0, 8 << 20, 0, "it names torch::jit"),
]


def explained(capsys, *, explain):
    steps = StepLog(Progress(), explain=explain)
    for event in EVENTS:
        steps(event)
    steps(CellEnded("cell", "", explanation=steps.explanation("cell")))
    return capsys.readouterr().err.splitlines()


def test_a_file_says_which_headers_it_left_out_before_its_steps(capsys):
    assert explained(capsys, explain=True) == [
        "cell: a.cu",
        "    torch's headers    trimmed left out 1200 of 1500 headers, 5 MiB of 8 MiB of text: unused operators",
        "    host               ran     it has not run before",
        "cell: b.cpp",
        "    torch's headers    kept    it names torch::jit",
    ]


def test_nothing_is_said_of_headers_without_the_flag(capsys):
    assert explained(capsys, explain=False) == []
