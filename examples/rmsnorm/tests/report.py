"""Usage: report.py DTYPE BATCH. Normalises fixed rows, BATCH at a time, and reports a few of the
results.
"""

import json
import os
import sys
from pathlib import Path

import torch
from rmsnorm import rms_norm

dtype, batch = getattr(torch, sys.argv[1]), int(sys.argv[2])
x = torch.arange(64 * 1000, dtype=torch.float64).sin().reshape(64, 1000).to("cuda", dtype)
weight = torch.linspace(0.5, 1.5, 1000, dtype=torch.float64).to("cuda", dtype)
y = torch.cat([rms_norm(rows, weight) for rows in x.split(batch)]).cpu().double()

numbers = {"samples": y.flatten()[1::8000].tolist(), "norm": y.norm().item()}
Path(os.environ["GPUWHEEL_NUMBERS"]).write_text(json.dumps(numbers))
