"""What a sweep measures, and where: its plan, its set-ups and its nodes."""

import os
import secrets
from collections.abc import Mapping

from gemmeter import formatting
from gemmeter.commands.fleet.folder import FleetSweep, Setup, slug
from gemmeter.commands.fleet.hostlist import NODE_NAME
from gemmeter.commands.fleet.options import SweepOptions
from gemmeter.commands.fleet.schedulers.interface import Node, Scheduler, SchedulerError
from gemmeter.devices import nvml
from gemmeter.devices.backend import backend_of
from gemmeter.devices.readings import or_none
from gemmeter.measure.planning import make_plan
from gemmeter.measure.request import Request
from gemmeter.measure.runner import Runner
from gemmeter.parsing.shapes import ShapeRow
from gemmeter.records.environment import Device
from gemmeter.records.errors import InputError
from gemmeter.records.plan import VENDOR, Case, Plan
from gemmeter.render.console import say
from gemmeter.stats.standards import streaming_product

MAX_SETUP_NAME = 60
GPU_HEAT_S = 30


def design(
    options: SweepOptions, scheduler: Scheduler, dry_run: bool
) -> tuple[FleetSweep, list[Node]]:
    """Look up the nodes and plan the sweep. Nothing is written, so bad input leaves no trace."""
    if refused := options.scheduler_flags.intersection(scheduler.own_flags):
        raise InputError(
            f"the scheduler option {min(refused)} cannot be given: gemmeter pins one job to each "
            "node, and follows it by its name and its log"
        )
    setups = _setups(options.setup or [], options.setups or {})
    cluster, nodes = _look_up(scheduler, options, dry_run)
    if options.on == "local":
        nodes = [node._replace(gpus=_local_gpus(options)) for node in nodes]
        on_gpus = nodes[0].gpus != 0
    else:
        nodes, on_gpus = _choose_devices(nodes, options)
    plan = fleet_plan(options, on_gpus)
    heat_s = usual_heating_s(plan) if options.heat is None else options.heat
    if heat_s >= options.time_limit:
        raise InputError(f"--time-limit must be longer than the {heat_s:g} s of --heat")
    sweep = FleetSweep(
        id=secrets.token_hex(4),
        scheduler=options.on,
        cluster=cluster,
        plan=plan,
        heat_s=heat_s,
        setups=setups,
        label=options.label,
        note=options.note,
    )
    return sweep, nodes


def fleet_plan(request: Request, on_gpus: bool) -> Plan:
    """Make the one plan that all devices run. Each GPU is shown to its own process as cuda:0."""
    backend = backend_of("cuda:0" if on_gpus else "cpu")
    reads_memory = on_gpus and not request.plan_choices() - {"energy"}
    shapes = request.shapes or tuple(ShapeRow(size, size, size) for size in backend.filling_sizes)
    types_are_open = request.kernels in ((), (VENDOR,)) and not any(s.dtype for s in shapes)
    request = request.replace(
        shapes=shapes,
        kernels=request.kernels or (VENDOR,),
        dtypes=request.dtypes or (backend.core_dtypes if types_are_open else ()),
    )
    plan = make_plan(request, Device(id=backend.id, name=""))
    if reads_memory:  # Square products hardly feel slow memory.
        streamed = streaming_product(2 * max(backend.filling_sizes))
        plan.cases.append(Case(**dict(streamed), kernel=VENDOR, device=backend.id))
    return plan


def usual_heating_s(plan: Plan) -> float:
    """GPUs are heated by default, unless the plan leaves out the sustained windows."""
    return GPU_HEAT_S if plan.on_gpu and plan.energy_cases else 0


def _setups(shared: list[str], named: Mapping[str, list[str]]) -> list[Setup]:
    by_slug: dict[str, str] = {}
    for name in named:
        if not name.strip() or not name.isprintable() or len(name) > MAX_SETUP_NAME:
            raise InputError(
                f"{name!r} cannot name a set-up: give one line of 1 to {MAX_SETUP_NAME} characters"
            )
        if (twin := by_slug.setdefault(slug(name), name)) != name:
            raise InputError(f"the set-ups {twin!r} and {name!r} would share their files' names")
    setups = [Setup(name=name, lines=[*shared, *own]) for name, own in named.items()]
    return setups or [Setup(lines=shared)]


def continued(old: FleetSweep, new: FleetSweep, in_use: set[str | None], place: str) -> FleetSweep:
    """Add new set-ups to a folder's sweep, refusing changes to those with results or live jobs."""
    advice = "repeat the command that made it, or give another --out"
    if old.scheduler != new.scheduler or (old.cluster and new.cluster not in (None, old.cluster)):
        raise InputError(f"{place} holds a sweep of {old.cluster or old.scheduler}: {advice}")
    if old.heat_s != new.heat_s or not old.plan.measures_as(new.plan):
        raise InputError(f"{place} holds a sweep with another plan: {advice}")
    setups = {setup.name: setup for setup in old.setups}
    for setup in new.setups:
        if setup.name in in_use and setups.get(setup.name) != setup:
            which = f"the set-up {setup.name!r}" if setup.name else "the set-up"
            raise InputError(f"{place} holds a sweep in which {which} has other lines: {advice}")
        setups[setup.name] = setup
    if None in setups and len(setups) > 1:
        had = "named set-ups" if old.setups[0].name else "no named set-ups"
        raise InputError(f"{place} holds a sweep with {had}: {advice}")
    return old.model_copy(update={"setups": list(setups.values())})


def _look_up(
    scheduler: Scheduler, options: SweepOptions, dry_run: bool
) -> tuple[str | None, list[Node]]:
    """Ask the scheduler for the cluster's name, and for the named nodes or the partition's."""
    names, partition = options.nodes, options.partition
    try:
        listed, cluster = scheduler.nodes(options), scheduler.cluster()
    except SchedulerError:
        if not (dry_run and names):
            raise
        listed, cluster = None, None
    if listed is None:
        if names is None:
            raise SchedulerError(
                "the scheduler's commands are not on the PATH, so the partition's nodes cannot be "
                "listed: run this on a login node, or give --nodes"
            )
        say(
            "The scheduler could not list its nodes, so their state and GPUs are unknown.", "yellow"
        )
        return cluster, [Node(name) for name in names]
    place = f"the partition {partition}" if partition else "the cluster"
    known = {node.name: node for node in listed if NODE_NAME.fullmatch(node.name)}
    if not known:
        raise InputError(f"the scheduler lists no node in {place}")
    if unknown := [name for name in names or () if name not in known]:
        raise InputError(f"{place} has no node named {formatting.listing(unknown)}")
    return cluster, [known[name] for name in names or known]


def _choose_devices(nodes: list[Node], options: SweepOptions) -> tuple[list[Node], bool]:
    """Give the nodes that take part, and whether their GPUs are measured instead of their CPUs."""
    if options.gpus_per_node:
        nodes = [node._replace(gpus=options.gpus_per_node) for node in nodes]
    lists_gpus = any(node.gpus != 0 for node in nodes)
    if not (options.may_use_gpus and (options.device or lists_gpus)):
        return [node._replace(gpus=0) for node in nodes], False
    if not lists_gpus:  # The scheduler does not manage GPUs, so each node counts its own.
        return nodes, True
    if not options.nodes:
        # A node that is down may list none, and must not drop out unseen.
        return [node for node in nodes if node.gpus != 0 or node.unavailable], True
    lacking = "the scheduler lists no GPU on it"
    return [
        node._replace(unavailable=node.unavailable or lacking) if node.gpus == 0 else node
        for node in nodes
    ], True


def _local_gpus(options: SweepOptions) -> int | None:
    """Count the GPUs that this machine should show: 0 to measure its CPU, or None if unknown."""
    if not options.may_use_gpus:
        return 0
    # The driver is asked first, since it still counts a GPU that PyTorch can no longer use.
    driven = [] if "CUDA_VISIBLE_DEVICES" in os.environ else or_none(nvml.gpu_names) or []
    if not driven and not options.gpus_per_node:
        with Runner() as runner:
            if not runner.probe(options.device).gpu_count:
                return 0
    return options.gpus_per_node or len(driven) or None
