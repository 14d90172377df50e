"""What a job runs on its node: `python -m gemmeter.commands.fleet.node_job FOLDER STEM ATTEMPT`."""

import math
import os
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from gemmeter import formatting
from gemmeter.commands.fleet.barrier import PATIENCE_S, Rendezvous
from gemmeter.commands.fleet.folder import FleetJob, FleetSweep, Outcome, SweepFolder
from gemmeter.devices import nvml
from gemmeter.devices.readings import or_none
from gemmeter.measure.request import Saved
from gemmeter.measure.runner import Runner
from gemmeter.measure.study import Study
from gemmeter.measure.worker import Worker, WorkerError
from gemmeter.records.errors import Exit, InputError
from gemmeter.records.fleet import FleetMember
from gemmeter.records.result import SHARED_OUT
from gemmeter.records.run import Run

MASK = "CUDA_VISIBLE_DEVICES"
MIG_PREFIX = "MIG-"


class Slot(NamedTuple):
    """One GPU of the node, with its CUDA_VISIBLE_DEVICES value, or the CPU if both are None."""

    gpu_index: int | None = None
    mask: str | None = None

    def __str__(self) -> str:
        return "CPU" if self.gpu_index is None else f"GPU {self.gpu_index}"


def run_job(folder: SweepFolder, job: FleetJob) -> Outcome:
    """Run the plan on all of the node's devices at once, and write the job's outcome file."""
    sweep = folder.sweep()
    try:
        slots = find_slots(sweep)
    except (InputError, WorkerError) as error:
        slots, faults = [], [str(error)]
    else:
        short = len(slots) < (job.gpus or 0)
        faults = [f"only {len(slots)} of its {job.gpus} GPUs can be seen"] if short else []

    with tempfile.TemporaryDirectory() as scratch:
        parties = [Rendezvous(Path(scratch), str(number)) for number in range(len(slots))]
        for party in parties:
            party.join()

        def oversee(slot: Slot, party: Rendezvous) -> str | None:
            try:
                with Worker() as overseer:
                    task = (f"{__spec__.name}:measure_device", folder, sweep, job, *slot)
                    # The runner inside watches for hangs, and the job has its time limit.
                    fault = overseer.call(*task, party, len(slots), timeout_s=math.inf)
            except (InputError, WorkerError) as error:
                fault = str(error)
            finally:
                party.leave()
            return f"{slot}: {fault}" if fault else None

        with ThreadPoolExecutor(len(slots) or 1) as threads:
            faults += filter(None, threads.map(oversee, slots, parties))

    files = [folder.run_file(job, slot.gpu_index) for slot in slots]
    outcome = Outcome(files=[file.name for file in files if file.exists()], faults=faults)
    folder.save_outcome(job, outcome)
    return outcome


def find_slots(sweep: FleetSweep) -> list[Slot]:
    if not sweep.plan.on_gpu:
        return [Slot()]
    # Schedulers number GPUs as nvidia-smi does, while CUDA by default puts the fastest first. A
    # mask that a user set on their own machine keeps the meaning that it has for other programs.
    if sweep.scheduler != "local" or MASK not in os.environ:
        os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    with Worker() as worker:
        if obstacle := worker.call("gemmeter.devices.cuda:why_unavailable"):
            raise InputError(f"no GPU can be used: {obstacle}")
        count = worker.call("torch.cuda:device_count")
    slices = or_none(nvml.mig_slices) or {}
    given = os.environ[MASK].split(",") if MASK in os.environ else slices or map(str, range(count))
    masks = [each for mask in map(str.strip, given) for each in slices.get(mask) or [mask]]
    # A process sees only one MIG slice, so CUDA's count says nothing of a node that has any.
    if not any(mask.startswith(MIG_PREFIX) for mask in masks):
        masks = masks[:count]
    # Under a mask such as 3,1, counting from 0 would send somebody to pull the wrong card.
    numbered = all(mask.isdecimal() for mask in masks)
    return [Slot(int(mask) if numbered else place, mask) for place, mask in enumerate(masks)]


def measure_device(
    folder: SweepFolder,
    sweep: FleetSweep,
    job: FleetJob,
    gpu_index: int | None,
    mask: str | None,
    party: Rendezvous,
    devices_loaded: int,
) -> str | None:
    """Write one device's run file, and say what keeps it from being a whole result.

    It has a process to itself, which sees no other GPU and so cannot disturb one.
    """
    if mask is not None:
        os.environ[MASK] = mask
    path = folder.run_file(job, gpu_index)
    options = Saved(
        label=sweep.label, note=sweep.note, out=path, overwrite=job.overwrite, progress=False
    )
    runner = Runner(rendezvous=party)
    with runner, Study("run", options, runner, in_history=False) as study:
        device = study.probe(sweep.plan.device)
        study.environment.host = job.node
        if mask and mask.startswith(MIG_PREFIX):
            # CUDA may give every slice its board's UUID, and they would be ranked as one device.
            study.environment.device_uuid = mask
        run = study.new_run(sweep.plan, arguments=["--like", str(path)])
        run.fleet = FleetMember(
            sweep=sweep.id,
            scheduler=sweep.scheduler,
            cluster=sweep.shared_cluster,
            setup=job.setup,
            gpu_index=gpu_index,
            devices_loaded=devices_loaded,
            heat_s=sweep.heat_s,
        )
        study.save()
        if sweep.heat_s:
            task = ("gemmeter.commands.fleet.heating:heat", device, sweep.heat_s, party)
            runner.worker.call(*task, timeout_s=sweep.heat_s + 2 * PATIENCE_S)
        study.measure()
    return _fault_of(run)


def _fault_of(run: Run) -> str | None:
    """Say why the job needs repeating. A wrong row is no reason, since a repeat could hide it."""
    if failed := [row for row in run.results if row.status == "failed"]:
        return f"{formatting.count(len(failed), 'row')} failed: {failed[0].reason}"
    if any(row.reason == SHARED_OUT for row in run.results):
        return SHARED_OUT
    if all(row.status == "skipped" for row in run.results):
        return f"every row was skipped: {run.results[0].reason}"
    return None


def main(place: str, stem: str, attempt: str) -> Exit:
    folder = SweepFolder(Path(place))
    try:
        if not folder.sweep_file.exists():
            raise InputError(f"this node cannot see {place}: --out must be a shared folder")
        job = folder.job(stem)
        if job.attempt != int(attempt):
            raise InputError("a later job has taken this one's place")
        faults = run_job(folder, job).faults
    except InputError as error:
        faults = [str(error)]
    for fault in faults:
        print(fault, file=sys.stderr)
    return Exit.BAD_VERDICT if faults else Exit.FINE


if __name__ == "__main__":
    # LSF ends a job with SIGINT, at which Python would wait for the devices' threads.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(main(*sys.argv[1:]))
