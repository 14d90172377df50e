"""The joules of `gemmeter power -- COMMAND`, against NVML's counter as the command itself reads it.

On an idle GPU: python benchmarks/command_energy.py FOLDER. It changes no power setting.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import gemmeter

TARGET_SHARE = 0.03
# The first execution only warms up, and so is left empty.
COMMAND = """
import os, subprocess, sys, time, pynvml
log = open(sys.argv[1], "a")
if not log.tell():
    print(file=log, flush=True)
    sys.exit()
LOAD = '''
import sys, time, torch
a = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
while time.time() < float(sys.argv[1]):
    for _ in range(20):
        a @ a
    torch.cuda.synchronize()
'''
pynvml.nvmlInit()
gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
before_mj = pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu)
subprocess.run([sys.executable, "-c", LOAD, str(time.time() + 7)], check=True)
print((pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu) - before_mj) / 1e3, file=log, flush=True)
os._exit(0)
"""


def main(folder: Path) -> None:
    with TemporaryDirectory() as scratch:
        log = Path(scratch, "counted.txt")
        command = [sys.executable, "-c", COMMAND, str(log)]
        run = gemmeter.power(command, modes="current", repeats=2, out=Path(scratch, "run.json"))
        counted_j = [float(line) for line in log.read_text().split()]
    [result] = run.workload.results
    gaps = [ours / counted - 1 for ours, counted in zip(result.samples_j, counted_j, strict=True)]
    print(*(f"{gap:+.2%}" for gap in gaps), f"(target: within {TARGET_SHARE:.0%})")
    figures = {"device": run.environment.device_name, "counted_j": counted_j, "gaps": gaps}
    (folder / "command-energy.json").write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
