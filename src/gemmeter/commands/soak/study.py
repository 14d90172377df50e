"""Hold one load for a long time, and see what heat and power limits make of it."""

from gemmeter import formatting
from gemmeter.commands.soak.analysis import summarise
from gemmeter.commands.soak.options import SoakOptions
from gemmeter.kernels.registry import LADDER
from gemmeter.measure.job import untimed
from gemmeter.measure.planning import make_plan
from gemmeter.measure.request import Request
from gemmeter.measure.study import Study
from gemmeter.measure.worker import WorkerError
from gemmeter.parsing.options import takes
from gemmeter.records.environment import Device
from gemmeter.records.errors import InputError
from gemmeter.records.plan import VENDOR, Plan
from gemmeter.records.run import Run
from gemmeter.records.soak import Soak


@takes(SoakOptions)
def soak(options: SoakOptions) -> Run:
    """Hold one product for `duration`, in seconds or as "10min". The answer is in `.soak`.

    The options name one kernel, type and shape. By default it is `vendor`, in fp16 on a GPU and
    fp32 on a CPU, at a large size that suits the device.
    """
    with Study("soak", options) as study:
        run = study.new_run(_plan(options, study.probe(options.device)))
        study.runner.measure(run)
        [row] = run.results
        if row.status == "skipped":
            raise InputError(f"cannot soak {row.kernel} {row.dtype}: {row.reason}")
        fault = None if row.status == "ok" else f"{row.status} before the load: {row.reason}"
        run.soak = Soak(planned_s=options.duration, burst_tflops=row.tflops, fault=fault)
        study.save()
        if fault is None:
            _hold(study, run.soak)
        run.complete = True
    return run


def _plan(request: Request, device: Device) -> Plan:
    [kernel] = request.kernels or (VENDOR,)
    entry = LADDER["cuda"].get(kernel)
    has_type = request.dtypes or any(shape.dtype for shape in request.shapes)
    if not has_type and entry:  # Tensor cores draw the most. A user's kernel names its own type.
        is_narrow = device.is_gpu and "fp16" in entry.dtypes
        request = request.replace(dtypes=("fp16" if is_narrow else "fp32",))
    # A warm cache, as in the load itself, or a small shape's burst rate would be no yardstick.
    request = request.replace(kernels=(kernel,), cache="warm", with_cpu=False, energy=True)
    plan = make_plan(request, device)
    case = (plan.energy_cases or plan.cases)[0]
    return plan.model_copy(
        update={"cases": [case], "energy_cases": [], "weights": [], "passes": []}
    )


def _hold(study: Study, record: Soak) -> None:
    run, runner = study.run, study.runner
    [row] = run.results
    device = run.environment.devices[row.device]
    task = ("gemmeter.commands.soak.load:hold", row, run.plan, device, record)
    shown_s, (unit, scale) = 0.0, formatting.rate_unit(device.is_gpu)
    try:
        with study.progress(round(record.planned_s)) as bar:
            for record in runner.worker.stream(*task, runner.kernels.get(row.kernel), runner.clock):
                summarise(record)
                run.soak, run.environment.power_source = record, record.source
                held_s = record.points[-1].time_s if record.points else 0.0
                study.checkpoint(bar, held_s - shown_s)
                shown_s = held_s
                if record.points:
                    rate = formatting.number(scale * record.points[-1].tflops)
                    bar.describe(f"seconds, at {rate} {unit}")
    except WorkerError as error:
        record.fault = str(error)
        summarise(record)
        run.results = [untimed(row.case, "failed", f"during the soak: {error}")]
    else:
        if record.fault:
            run.results = [untimed(row.case, "wrong", f"during the soak: {record.fault}")]
