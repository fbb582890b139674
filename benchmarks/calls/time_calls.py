"""Prints the seconds of repeated compiler calls.

All but the first of each are answered from the cache.
"""

import json
import subprocess
import time
from pathlib import Path


def seconds(*argv: str) -> float:
    start = time.perf_counter()
    subprocess.run(argv, check=True)
    return time.perf_counter() - start


Path("host.cpp").write_text(
    "#include <vector>\nint size(const std::vector<int>& v) { return v.size(); }\n"
)
Path("kernel.cu").write_text("__global__ void twice(float* x) { *x *= 2; }\n")
time.sleep(0.1)  # a file that has only just been written is not trusted to stay as it is
calls = {"g++": "host.cpp", "nvcc": "kernel.cu"}
print(
    json.dumps(
        {tool: [seconds(tool, "-c", file) for _ in range(21)][1:] for tool, file in calls.items()}
    )
)
