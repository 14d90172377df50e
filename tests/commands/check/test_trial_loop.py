import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from fakes import user_kernels
from fakes.examining import CPU, examine
from fakes.user_kernels import RIGHT, WRONG
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmeter.commands.check import trials
from gemmeter.commands.check.fences import OUTPUT_FENCE, Allocations, Fenced
from gemmeter.kernels.user.loader import UserKernel
from gemmeter.measure.worker import Worker
from gemmeter.records.check import Limits
from gemmeter.records.environment import Device
from gemmeter.records.errors import InputError

SOURCE = Path(user_kernels.__file__).read_text().splitlines()

# The smallest failing MxNxK, and what the message has to say.
DETAILS = {
    "drops_k_tail": ((1, 1, 1), "stops after 256 of its 263 terms"),
    "split_k_drops_remainder": ((1, 1, 4097), "stops after 4,096 of its 4,099 terms"),
    "overwrites_running_sum": ((1, 1, 129), "k = 0-383 left out"),
    "last_k_tile_overlaps": ((1, 1, 33), "k = 231-255 counted 2 times"),
    "clamps_edge_row_too_early": ((65, 1, 1), "in row 258, columns 0-260"),
    "edge_columns_stay_zero": ((1, 33, 1), "only the last columns (from 256)"),
    "stores_column_major": ((2, 2, 1), "C is stored transposed"),
    "reads_b_column_major": ((1, 2, 2), "B is read transposed"),
    "grid_rounds_down": ((65, 1, 1), "never written, in rows 256-258"),
    "stores_whole_tiles": ((1, 1, 1), "row 271, where the last is 258"),
    "scales_a_in_place": ((1, 1, 1), "the first at A[0, 0]"),
    "cuts_operands_to_tf32": ((1, 1, 1), "11 bits where fp32 has 24: operands are cut"),
    "swaps_two_entries_of_a_large_result": ((1025, 1025, 1), "row 512, columns 511-512"),
    "caches_b_by_address": ((1, 1, 1), "B is still that of the call before"),
}


def name_of(function):
    return function.__name__


def sizes(trial):
    return trial.m, trial.n, trial.k


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """The trials are small, and threads would only wait for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("function", WRONG, ids=name_of)
@pytest.mark.slow
def test_a_mistake_is_caught_named_and_placed(function, monkeypatch):
    monkeypatch.setattr("gemmeter.commands.check.trial_loop._SHRINKING_S", 600)
    kind, dtype = WRONG[function]
    [fault] = examine(function, dtype).faults
    assert fault.kind == kind
    assert fault.smallest.flops <= fault.seen_at.flops
    if details := DETAILS.get(name_of(function)):
        assert sizes(fault.smallest) == details[0]
        assert details[1] in fault.message


@pytest.mark.parametrize("function", RIGHT, ids=name_of)
@pytest.mark.slow
def test_another_order_of_summing_passes_every_trial(function):
    results = examine(function)
    assert not results.faults and results.coverage.passed >= 40
    assert results.coverage.precision_bits > 20


@pytest.mark.parametrize("function", RIGHT, ids=name_of)
@pytest.mark.slow
def test_no_seed_refuses_a_right_kernel(function):
    """Each seed takes the next trial. `benchmarks/check.py --suite` gives each seed all of them."""
    every = trials.make_trials("fp32", Limits(), CPU)
    quick = [place for place, trial in enumerate(every) if trial.flops < 2**23]
    kernel = UserKernel.of(function)
    for seed in range(100):
        place = quick[seed % len(quick)]
        results = examine(kernel, seed=seed, share=slice(place, place + 1), regimes=0)
        assert (results.faults, results.coverage.passed) == ([], 1), seed


@pytest.mark.parametrize("dtype", ["fp64", "fp16", "bf16", "int8"])
def test_a_right_kernel_passes_in_other_types(dtype):
    def matmul(a, b):
        if a.dtype == torch.int8:
            return (a.double() @ b.double()).int()
        wide = torch.promote_types(a.dtype, torch.float32)
        return (a.to(wide).flip(1) @ b.to(wide).flip(0)).to(a.dtype)

    results = examine(matmul, dtype, share=slice(None, None, 2))
    assert not results.faults and results.coverage.passed > 20


@pytest.mark.slow
def test_the_picture_shows_where_the_result_is_wrong():
    [fault] = examine(user_kernels.edge_columns_stay_zero).faults
    assert set(fault.picture) == {"." * 31 + "X"}


@pytest.mark.slow
def test_a_limit_that_was_not_declared_is_suggested_and_then_honoured():
    assert "multiple_of=16" in examine(user_kernels.drops_k_tail).notes[0]

    # gemmeter: multiple_of=1x1x16
    def declared(a, b):
        return user_kernels.drops_k_tail(a, b)

    results = examine(declared)
    assert not results.faults and results.coverage.passed > 30


def test_work_left_to_a_thread_is_caught():
    faults = examine(user_kernels.leaves_a_thread_running, share=slice(4)).faults
    assert [fault.kind for fault in faults] == ["still running"]


def test_an_exception_has_the_authors_line():
    [fault] = examine(user_kernels.assumes_whole_tiles).faults
    assert "a.view(-1, 8" in SOURCE[fault.line - 1]


@pytest.mark.slow
def test_a_crash_and_a_hang_have_the_authors_line_and_spare_the_caller():
    with Worker() as worker:
        [crash] = examine(user_kernels.reads_a_null_pointer, worker=worker).faults
        [hang] = examine(user_kernels.stalls_on_odd_k, worker=worker, timeout_s=3).faults
    assert (crash.kind, sizes(crash.smallest)) == ("illegal access", (17, 17, 17))
    assert "string_at" in SOURCE[crash.line - 1]
    assert (hang.kind, sizes(hang.smallest)) == ("hang", (2, 3, 5))
    assert "sleep" in SOURCE[hang.line - 1]


@pytest.mark.slow
def test_a_kernel_whose_time_follows_the_result_and_not_k_is_spared_the_large_trials(monkeypatch):
    def a_python_step_an_entry(a, b):
        time.sleep(1e-5 * len(a) * b.shape[1])
        return a @ b

    slept_s = [0.0]
    monkeypatch.setattr(time, "sleep", slept_s.append)
    monkeypatch.setattr(time, "perf_counter", lambda: sum(slept_s))
    results = examine(a_python_step_an_entry, regimes=0)
    assert not results.faults and 0.9 < max(slept_s) <= 2.5
    assert [sizes(trial) for trial in results.left_out] == [(1155, 1029, 263)]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_what_the_machine_lacks_is_not_held_against_the_kernel():
    with pytest.raises(InputError, match="needs a GPU"):
        examine(lambda a, b: a.cuda() @ b.cuda())
    with pytest.raises(InputError, match="No module named 'no_such_package'"):
        examine(lambda a, b: __import__("no_such_package"))


@given(
    steps=st.tuples(*[st.sampled_from([1, 2, 3, 16, 48])] * 3),
    square=st.booleans(),
    max_size=st.none() | st.integers(48, 5000),
    device=st.sampled_from([CPU, Device(id="cuda:0", name="GPU", capability=(9, 0))]),
)
@settings(max_examples=15, deadline=None)
@pytest.mark.slow
def test_every_trial_is_within_the_declared_limits(steps, square, max_size, device):
    limits = Limits(multiple_of=steps, square=square, max_size=max_size)
    kernel = replace(UserKernel.of(RIGHT[0]), limits=limits)
    regimes, screened = trials.later_trials("fp32", kernel, device)
    every = trials.make_trials("fp32", limits, device) + regimes + screened
    assert every and not any(map(limits.refusal, every))


@given(
    dtype=st.sampled_from([torch.int8, torch.float16, torch.float32, torch.float64]),
    shape=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    beyond=st.integers(0, 200),
)
def test_a_fence_shows_one_stray_entry_and_nothing_inside(dtype, shape, beyond):
    fenced = Fenced(torch.empty(shape, dtype=dtype), 0, OUTPUT_FENCE)
    fenced.tensor.fill_(1)
    assert fenced.breach() is None
    place = fenced.tensor.numel() + beyond
    fenced.tensor.as_strided((1,), (1,), place).fill_(1)
    assert fenced.breach() == (1, place, place)


def test_an_autotuners_buffers_are_not_held_but_the_result_is_fenced():
    with Allocations(torch.device("cpu"), result_entries=64) as allocations:
        for _ in range(20):
            torch.empty(2**23, dtype=torch.int8)
        c = torch.empty(8, 8)
    assert len(allocations.fenced) == 3
    assert allocations.fenced[-1].tensor.data_ptr() == c.data_ptr()
