#!/usr/bin/env bash
# Measure the reference results again on an idle machine, and publish them.
#   remake.sh gpu   on an H100 or H200: about 20 minutes
#   remake.sh cpu   on two cores: about 40 minutes
set -euo pipefail
cd "$(dirname "$0")/.."
export COLUMNS=100

if [ "$1" = gpu ]; then
    # This first run compiles the kernels, and chooses cuBLAS's algorithms.
    gemmeter run --no-energy >/dev/null
    python benchmarks/main_job.py results default quick
    python benchmarks/matmul.py results/matmul
    for name in structured calls whole_programs timer energy command_energy model; do
        python "benchmarks/$name.py" results
    done
    for part in ladder sm80 native; do
        python benchmarks/architectures.py results/architectures $part
    done
    sweeps=$(mktemp -d)
    for n in 1 2 3 4 5 6 7 8; do gemmeter run --no-energy --out "$sweeps/$n.json" >/dev/null; done
    python benchmarks/gate.py fresh-sweeps "$sweeps"/*.json
    python benchmarks/gate_trials.py against results/gate
    python benchmarks/gate_trials.py ab results/gate
    gemmeter soak --duration 60s --out results/soak.json --overwrite
    python benchmarks/check.py results/check || true # A missed target is published too.
    python benchmarks/targets.py
else
    python benchmarks/main_job.py results/cpu cpu
    python benchmarks/commands.py results/cpu
    taskset -c 0,1 python benchmarks/gate_trials.py busy results/gate
    python benchmarks/fleet.py results/cpu
    python benchmarks/check.py results/cpu --suite --device cpu
fi
python benchmarks/publish.py
