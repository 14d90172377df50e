"""Comparing software set-ups. Each device is its own control, so its quirks cancel."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, geometric_mean, stdev

from gemmeter.commands.fleet.analysis.causes import version_changes
from gemmeter.commands.fleet.analysis.summary import GroupKey, Summary, Work
from gemmeter.commands.fleet.ranking import SetupComparison
from gemmeter.records.base import Estimate
from gemmeter.stats import changes
from gemmeter.stats.changes import Observation
from gemmeter.stats.grouping import grouped
from gemmeter.stats.intervals import median_estimate
from gemmeter.stats.ratios import judge_ratio

# Pairing is far more exact than ranking, so a smaller difference can be told.
MARGIN, TIE_WITHIN = 0.02, 0.04


def compare_setups(members: Mapping[GroupKey, Sequence[Summary]]) -> list[SetupComparison]:
    """Compare each named set-up with the alphabetically first that the same devices ran."""
    by_group: dict[GroupKey, dict[str, Sequence[Summary]]] = defaultdict(dict)
    for key, devices in members.items():
        if key.setup is not None:
            by_group[key._replace(setup=None)][key.setup] = devices
    comparisons = []
    for key, by_name in by_group.items():
        base, *others = sorted(by_name)
        controls = {device.identity: device for device in by_name[base]}
        for name in others:
            pairs = [(controls[d.identity], d) for d in by_name[name] if d.identity in controls]
            for work, ratios in _ratios(pairs).items():
                if len(ratios) > 1:
                    estimate = median_estimate(list(map(geometric_mean, ratios)))
                else:
                    estimate = _on_one_device(ratios[0], _usual_spread(key, work))
                verdict = judge_ratio(estimate, MARGIN, TIE_WITHIN)
                comparisons.append(
                    SetupComparison(
                        device_name=key.device_name,
                        base=base,
                        setup=name,
                        work=str(work),
                        devices=len(ratios),
                        speed_ratio=estimate.value,
                        interval=estimate,
                        verdict="unclear" if verdict == "cannot tell" else verdict,
                        changes=version_changes(pairs[0][0].versions, pairs[0][1].versions),
                    )
                )
    return comparisons


def _ratios(pairs: Sequence[tuple[Summary, Summary]]) -> dict[Work, list[list[float]]]:
    """For each class of work and each device, list the ratios of its rows' speeds."""
    ratios = defaultdict(list)
    for control, device in pairs:
        before, after = control.speeds, device.speeds
        shared = grouped((row for row in after if row in before), lambda row: row.work)
        for work, rows in shared.items():
            ratios[work].append([after[row] / before[row] for row in rows])
    return ratios


def _on_one_device(ratios: Sequence[float], usual_spread: float) -> Estimate:
    """Allow for the rows' disagreement, and for the noise between runs, which they may share."""
    logs = [math.log(ratio) for ratio in ratios]
    error = stdev(logs) / math.sqrt(len(logs)) if len(logs) > 1 else 0.0
    series = changes.Series([Observation(0)], [Observation(fmean(logs), error, error)])
    [shift] = changes.estimate_shifts([series], usual_spread)
    value, low, high = map(math.exp, (shift.value, shift.low(), shift.high()))
    return Estimate(value=value, low=low, high=high)


def _usual_spread(key: GroupKey, work: Work) -> float:
    if not key.on_gpu:
        return changes.HOST_SPREAD
    return changes.SUSTAINED_SPREAD if work.sustained else changes.GPU_SPREAD
