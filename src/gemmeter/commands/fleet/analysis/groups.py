"""Sorting devices into comparable groups, and joining the groups' verdicts into one ranking."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from gemmeter import formatting
from gemmeter.commands.fleet.analysis.judge import judge
from gemmeter.commands.fleet.analysis.setups import compare_setups
from gemmeter.commands.fleet.analysis.summary import Alone, GroupKey, Summary
from gemmeter.commands.fleet.ranking import (
    MIN_EFFECT,
    OUTLIER_VERDICTS,
    Group,
    MissingNode,
    RankedDevice,
    Ranking,
)
from gemmeter.stats.grouping import grouped


def rank_summaries(
    summaries: Sequence[Summary],
    missing: Sequence[MissingNode] = (),
    unreadable: Sequence[str] = (),
    min_effect: float = MIN_EFFECT,
    trust_peers: bool = False,
) -> Ranking:
    current = _latest(_at_due_limits(summaries))
    members = grouped(current, lambda device: device.key)

    groups: list[Group] = []
    devices: list[RankedDevice] = []
    for key in sorted(members, key=lambda each: (-len(members[each]), _name(each))):
        group, ranked = judge(_name(key), members[key], len(current), min_effect, trust_peers)
        groups.append(group)
        devices += ranked
    devices.sort(key=_worst_first)
    return Ranking(
        groups=groups,
        devices=devices,
        setups=compare_setups(members),
        missing=list(missing),
        unreadable=list(unreadable),
        superseded=len(summaries) - len(current),
        min_effect=min_effect,
    )


def _at_due_limits(summaries: Sequence[Summary]) -> Iterator[Summary]:
    """Move each device whose power limit may be too low into the group of the one it should have.

    In a group of their own, capped devices would be their own standard.
    """
    for alike in grouped(summaries, lambda run: run.key._replace(power_limit_w=None)).values():
        sound_w = {run.limit_w for run in alike if run.limit_w and run.limit_is_due}
        highest_w = {
            due_w: max(run.limit_w or 0 for run in same)
            for due_w, same in grouped(alike, lambda run: run.due_limit_w).items()
        }
        for run in alike:
            if not run.limit_w or run.limit_is_due:
                yield run
                continue
            high_enough = (w for w in sound_w if w >= (run.due_limit_w or run.limit_w))
            joined_w = min(high_enough, default=highest_w[run.due_limit_w])
            yield replace(run, key=run.key._replace(power_limit_w=joined_w))


def _latest(summaries: Iterable[Summary]) -> list[Summary]:
    """Merge repeated runs, to leave one summary for each device in each group."""
    oldest_first = sorted(summaries, key=lambda run: (run.complete, run.created_s))
    histories = grouped(oldest_first, lambda run: (run.identity, run.key))
    return [_merged(runs) if runs[1:] else runs[0] for runs in histories.values()]


def _merged(oldest_first: list[Summary]) -> Summary:
    """Keep the latest measurement of each row, so that a lighter retest cannot clear a device.

    A wrong result is never forgiven, since the fault may be rare.
    """
    speeds = {row_key: tflops for run in oldest_first for row_key, tflops in run.speeds.items()}
    fullest = max(reversed(oldest_first), key=lambda run: (bool(run.wrong), len(run.row_keys)))
    source = {row_key: place for place, run in enumerate(oldest_first) for row_key in run.row_keys}
    counted = [oldest_first[place] for place in sorted({*source.values(), len(oldest_first) - 1})]
    return replace(
        oldest_first[-1],
        symptoms=tuple(dict.fromkeys(symptom for run in counted for symptom in run.symptoms)),
        alone=min((run.alone for run in counted), key=_worst_alone),
        limit_w=min(filter(None, (run.limit_w for run in counted)), default=None),
        is_shared=any(run.is_shared for run in counted),
        planned=frozenset().union(*(run.planned for run in oldest_first)),
        file=fullest.file,
        wrong=fullest.wrong,
        row_keys=tuple(speeds),
        tflops=np.array(list(speeds.values())),
        readings={work: seen for run in oldest_first for work, seen in run.readings.items()},
    )


def _worst_alone(alone: Alone) -> tuple[bool, ...]:
    is_cool = alone.near_throttling is None
    return alone.verdict != "slow", alone.lowest is None, is_cool, alone.verdict != "normal"


def _name(key: GroupKey) -> str:
    parts = (
        key.device_name,
        key.cpu_model,
        key.power_limit_w and f"{key.power_limit_w} W",
        key.power_mode and f"mode {key.power_mode}",
        key.threads and formatting.count(key.threads, "thread"),
        key.setup and f"set-up {key.setup}",
        key.inputs != "normal" and f"{key.inputs} inputs",
        key.cache != "cold" and f"{key.cache} cache",
    )
    return ", ".join(str(part) for part in parts if part)


def _worst_first(device: RankedDevice) -> tuple[int, float, float]:
    order = (*OUTLIER_VERDICTS, "borderline", "ok", "unranked")
    return order.index(device.verdict), -(device.slower_by or 0), device.relative_speed or 0
