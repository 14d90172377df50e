import random
from itertools import cycle
from statistics import median

import pytest
import torch
from fakes.rivals import CPU
from fakes.virtual_time import VirtualClock

from gemmeter.measure.operation import Gemm
from gemmeter.measure.sampling import Policy, take_turns
from gemmeter.measure.timers import WallTimer
from gemmeter.records.problem import Problem
from gemmeter.stats.intervals import paired_speedup


class Scripted:
    """A timer whose call takes `seconds(now)`."""

    def __init__(self, clock, seconds, count=1):
        self.clock, self.seconds, self.count = clock, seconds, count
        self.call_s, self.busy_s = seconds(0), 0

    def sample(self):
        call_s = self.seconds(self.clock.now_s())
        self.clock.sleep(call_s * self.count)
        self.busy_s += call_s * self.count
        return call_s


def timed(*scripts, count=1, **policy):
    clock = VirtualClock()
    return take_turns([Scripted(clock, s, count) for s in scripts], Policy(**policy), clock), clock


def test_a_steady_kernel_ends_early_with_a_tight_interval():
    [timing], clock = timed(lambda _: 1e-3, least_warmup_s=0)
    assert (timing.stop, timing.settled, timing.drift) == ("tight", True, 0)
    assert clock.now_s() < 0.03


def test_a_pair_is_sampled_back_to_back_until_its_ratio_is_tight():
    clock, chance, speed = VirtualClock(), random.Random(0), [1]

    class Evicting(Scripted):
        def get_ready(self):
            clock.sleep(0.01)
            speed[0] = chance.uniform(1, 2)

    timers = [Evicting(clock, lambda _, s=s: s * speed[0]) for s in (1e-3, 3e-3, 1.01e-3, 3e-3)]
    timings = take_turns(timers, Policy(cap_s=5), clock, pairs=[(0, 2), (1, 3)])
    assert [(len(each.samples_s), each.stop) for each in timings] == [(12, "tight")] * 4
    assert paired_speedup(timings[0].samples_s, timings[2].samples_s).low == pytest.approx(1.01)


def test_a_slow_first_200_ms_stays_out_of_the_samples():
    [timing], _ = timed(lambda now: 1.3e-3 if now < 0.2 else 1e-3)
    assert set(timing.samples_s) == {1e-3}
    assert timing.settled


def test_warm_up_lasts_while_the_time_is_falling():
    [timing], _ = timed(lambda now: 1e-3 * max(1, 2 - now / 0.7))
    assert set(timing.samples_s) == {1e-3}


def test_a_time_that_keeps_falling_is_marked_unsettled():
    [timing], clock = timed(lambda now: 1e-2 / (1 + now))
    assert not timing.settled
    assert clock.now_s() < 1.3


def test_a_device_that_heats_up_reports_its_drift():
    [timing], _ = timed(lambda now: 1e-3 * (1 + now), count=10)
    assert not timing.settled
    assert timing.drift > 0.08


def test_a_tiny_noisy_kernel_stops_at_the_cap_and_says_so():
    noise = random.Random(0)
    [timing], clock = timed(lambda _: noise.gauss(5e-6, 5e-7), count=256)
    assert timing.stop == "time cap"
    assert median(timing.samples_s) == pytest.approx(5e-6, rel=0.03)
    assert clock.now_s() < 0.6


def test_rivals_share_a_drifting_device_fairly():
    (fast, slow), _ = timed(lambda now: 1e-3 * (1 + now), lambda now: 2e-3 * (1 + now))
    assert paired_speedup(fast.samples_s, slow.samples_s).value == pytest.approx(2, rel=0.003)


def test_no_rival_always_goes_first():
    clock, turns = VirtualClock(), []
    take_turns([Scripted(clock, lambda _: 1e-3) for _ in "ab"], clock=clock, on_turn=turns.append)
    assert set(turns[::2]) == {0, 1}


def test_a_slow_rival_gets_three_samples_and_does_not_cut_the_others_short():
    (fast, slow), clock = timed(lambda _: 1e-3, lambda _: 0.3, least_warmup_s=0)
    assert (len(fast.samples_s), len(slow.samples_s)) == (12, 3)
    assert clock.now_s() < 1


def scattered(call_s):
    shares = cycle([1.1, 0.97, 1, 1.01, 1])
    return lambda _: call_s * next(shares)


@pytest.mark.parametrize(
    ("call_s", "overtime_s", "samples"), [(0.1, 1.4, 7), (0.3, 1.4, 5), (2, 1.4, 3), (0.1, 0, 3)]
)
def test_a_long_call_that_scatters_gets_overtime_with_its_rivals(call_s, overtime_s, samples):
    timings, _ = timed(scattered(call_s), lambda _: call_s, overtime_s=overtime_s)
    assert [len(each.samples_s) for each in timings] == [samples, samples]


def test_a_steady_long_call_gets_no_overtime_for_a_short_rival_that_scatters():
    (short, long), _ = timed(scattered(1e-3), lambda _: 0.1, overtime_s=1.4)
    assert (len(short.samples_s) > 12, len(long.samples_s)) == (True, 3)


def test_a_burst_leaves_the_device_idle_for_most_of_the_time():
    clock = VirtualClock()
    timer = Scripted(clock, lambda _: 1e-3)
    take_turns([timer], Policy(rest_ratio=2), clock)
    assert timer.busy_s == pytest.approx(clock.now_s() / 3)


def test_a_cap_shorter_than_a_sample_still_lets_the_time_settle():
    [timing], _ = timed(lambda _: 1e-3, least_warmup_s=0, warmup_cap_s=1e-6, cap_s=1e-6)
    assert (timing.settled, len(timing.samples_s)) == (True, 3)


def test_eviction_is_not_timed():
    clock = VirtualClock()
    calls, evict = [lambda: clock.sleep(4e-6)], lambda: clock.sleep(54e-6)
    assert WallTimer(calls, 1, 4e-6, "cpu", evict, clock).sample() == pytest.approx(4e-6)
    assert clock.now_s() == pytest.approx(58e-6)


@pytest.mark.parametrize("allocates", [False, True])
@pytest.mark.parametrize(("cache", "buffers"), [("warm", 1), ("cold", 22)])
def test_cold_calls_go_round_more_data_than_the_cache_holds(cache, buffers, allocates):
    seen = set()

    def product(a, b, out):
        seen.add((a.data_ptr(), b.data_ptr(), a.stride(), b.stride()))
        return a @ b if allocates else torch.mm(a, b, out=out)

    gemm = Gemm(Problem(m=32, n=32, k=32, layout="rc", dtype="fp32"), CPU, cache=cache)
    timer = gemm.timer(product, gemm.output(), call_s=1e-6)
    assert timer.load(1) == 256
    assert len(seen) == len({c.data_ptr() for c in timer.results}) == buffers
    assert {call[2:] for call in seen} == {((32, 1), (1, 32))}
