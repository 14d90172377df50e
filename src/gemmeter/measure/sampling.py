"""The one sampling loop. Kernels take turns, so that heat and power limits hit them alike."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import log
from statistics import median
from typing import Literal, Protocol

from gemmeter.devices.backend import backend_of
from gemmeter.devices.clock import Clock
from gemmeter.records.environment import Device
from gemmeter.stats.intervals import drift, half_width, median_estimate, paired_speedup

_FEWEST_SAMPLES, _FEWEST_TO_END_EARLY, _MOST_SAMPLES = 3, 12, 200
_FEWEST_WARMING = 4
"""Fewer short samples cannot show that the time is steady."""
_ENOUGH_IF_SCATTERED, _SCATTERED_SHARE = 7, 0.02
_LONGEST_REST_S = 0.04
_SELF_WARMING_S = 0.05
"""A call this long has warmed the device by the time that it has been checked."""
_STEADY_SHARE = 0.02
_PLAIN_SHARE = 0.2
"""A pair's difference is plain once it is known to within this share of itself."""


class Sampled(Protocol):
    """What the loop needs of a timer, which may live in another process."""

    count: int
    call_s: float

    def get_ready(self) -> None: ...

    def sample(self) -> float: ...


@dataclass(frozen=True)
class Policy:
    least_warmup_s: float = 0.25
    """All timers share this time. Over less, a clock that has yet to ramp up looks steady."""
    warmup_cap_s: float = 1.0
    cap_s: float = 0.2
    """The time that each timer may spend on samples, rests included."""
    tolerance: float = 0.004
    """An interval is tight when it reaches no further than this share of the median."""
    rest_ratio: float = 0.0
    """The time between two batches, over a batch's own. It keeps a burst under the power limit."""
    overtime_s: float = 0.0
    """All timers share this time past the cap, if the few samples of a long call disagree."""


def policy_for(device: Device) -> Policy:
    if backend_of(device.id).has_governor():
        return Policy(cap_s=0.4)
    # A long call reaches the power limit even after a rest, so its samples scatter.
    return Policy(rest_ratio=2, overtime_s=1.4)


@dataclass
class Timing:
    samples_s: list[float] = field(default_factory=list)
    """The samples in the order taken. Sample i of every timer comes from round i."""
    stop: Literal["tight", "time cap"] = "time cap"
    settled: bool = True
    drift: float = 0.0


def take_turns(
    timers: Sequence[Sampled],
    policy: Policy | None = None,
    clock: Clock | None = None,
    on_turn: Callable[[int], None] = lambda _: None,
    pairs: Sequence[tuple[int, int]] = (),
) -> list[Timing]:
    """Warm up until settled, then sample until every interval is tight or out of time.

    The two timers of a pair are sampled back to back, and it is their ratio that must be tight.
    """
    policy, clock = policy or Policy(), clock or Clock()
    partner_of = dict(pairs) | {second: first for first, second in pairs}
    rounds = _Rounds(timers, policy, clock, on_turn, partner_of)
    everyone = list(range(len(timers)))

    def may_warm(i: int) -> bool:
        return len(rounds.samples_s[i]) < _FEWEST_WARMING or rounds.spent_s[i] < policy.warmup_cap_s

    started_s = clock.now_s()
    warming = short = [i for i in everyone if timers[i].call_s < _SELF_WARMING_S]
    while warming:
        rounds.sample(warming)
        warming = [
            i
            for i in short
            if clock.now_s() - started_s < policy.least_warmup_s
            or (not _is_steady(rounds.samples_s[i]) and may_warm(i))
        ]
    warmed = [i not in short or _is_steady(rounds.samples_s[i]) for i in everyone]

    def is_tight(i: int) -> bool:
        if i not in partner_of:
            return half_width(median_estimate(rounds.samples_s[i])) <= policy.tolerance
        ratio = paired_speedup(*(rounds.samples_s[each] for each in sorted((i, partner_of[i]))))
        return half_width(ratio) <= max(policy.tolerance, _PLAIN_SHARE * abs(log(ratio.value)))

    def has_time(i: int) -> bool:
        count = len(rounds.samples_s[i])
        return count < _FEWEST_SAMPLES or (
            rounds.spent_s[i] < policy.cap_s and count < _MOST_SAMPLES
        )

    def earns_overtime(i: int) -> bool:
        count = len(rounds.samples_s[i])
        overtime_s = (count + 1 - _FEWEST_SAMPLES) * sum(rounds.spent_s) / count
        may_go_on = count < _ENOUGH_IF_SCATTERED and overtime_s <= policy.overtime_s
        return may_go_on and half_width(median_estimate(rounds.samples_s[i])) > _SCATTERED_SHARE

    rounds.forget()
    active = everyone
    while any(len(rounds.samples_s[i]) < _FEWEST_TO_END_EARLY or not is_tight(i) for i in active):
        rounds.sample(active)
        # The rivals stay on too, since their heat is part of what the scattered samples show.
        if not any(earns_overtime(i) for i in active if not has_time(i)):
            active = [i for i in active if has_time(i)]

    return [
        Timing(
            samples_s=samples_s,
            stop="tight" if is_tight(i) else "time cap",
            settled=warmed[i] and abs(drift(samples_s)) <= _STEADY_SHARE,
            drift=drift(samples_s),
        )
        for i, samples_s in enumerate(rounds.samples_s)
    ]


def _is_steady(samples_s: list[float]) -> bool:
    """Tell whether the latest samples are no longer faster than the ones before."""
    # A long sample is an average already, and needs no median to quieten it.
    window = max(1 if samples_s[-1] > 0.005 else 2, len(samples_s) // 4)
    if len(samples_s) < 2 * window:
        return False
    latest, earlier = samples_s[-window:], samples_s[-2 * window : -window]
    return median(latest) > median(earlier) * (1 - _STEADY_SHARE)


@dataclass
class _Rounds:
    timers: Sequence[Sampled]
    policy: Policy
    clock: Clock
    on_turn: Callable[[int], None]
    partner_of: dict[int, int]

    def __post_init__(self) -> None:
        self._random = random.Random(0)
        self.forget()

    def forget(self) -> None:
        self.samples_s: list[list[float]] = [[] for _ in self.timers]
        self.spent_s = [0.0] * len(self.timers)

    def sample(self, indices: list[int]) -> None:
        # Shuffled, so that no kernel always inherits the same neighbour's heat.
        left = self._random.sample(indices, len(indices))
        while left:
            turn = [left.pop(0)]
            if self.partner_of.get(turn[0]) in left:
                turn.append(self.partner_of[turn[0]])
                left.remove(turn[1])
            self._take(turn)

    def _take(self, turn: list[int]) -> None:
        started_s, busy_s = self.clock.now_s(), 0.0
        if len(turn) > 1:
            for i in turn:
                self.timers[i].get_ready()
        for i in turn:
            self.on_turn(i)
            self.samples_s[i].append(self.timers[i].sample())
            busy_s += self.samples_s[i][-1] * self.timers[i].count
        # The device was all but idle while the batch was being set up, so that counts as rest.
        rest_s = min(busy_s * self.policy.rest_ratio, _LONGEST_REST_S)
        if (left_s := started_s + busy_s + rest_s - self.clock.now_s()) > 0:
            self.clock.sleep(left_s)
        spent_s = (self.clock.now_s() - started_s) / len(turn)
        for i in turn:
            self.spent_s[i] += spent_s
