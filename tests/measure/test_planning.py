import pytest
from fakes.sweeps import CPU, GPU, machine, run_of

from gemmeter.measure.planning import default_sizes, make_plan, quick_plan, run_plan
from gemmeter.measure.repeat import like_plan, require_same_machine
from gemmeter.measure.request import Request
from gemmeter.records.environment import Device
from gemmeter.records.errors import InputError
from gemmeter.stats.peaks import peak_tflops

ORIN_NANO = Device(
    id="cuda:0",
    name="Orin",
    capability=(8, 7),
    memory_bytes=7 << 30,
    peak_tflops=peak_tflops("Orin", (8, 7), 8, 1020),
)


def plan_for(device=GPU, **options):
    return make_plan(Request(**options), device)


def pairs(cases):
    return {(case.kernel, case.dtype) for case in cases}


def test_the_default_sweep_fits_the_device():
    assert default_sizes(GPU)[-1] == 16384
    assert default_sizes(GPU.model_copy(update={"memory_bytes": 5 << 30}))[-1] == 8192
    assert default_sizes(ORIN_NANO) == [64, 128, 256, 512, 1024, 2048, 4096]
    assert default_sizes(CPU) == [64, 128, 256, 512, 1024, 2048]


@pytest.mark.parametrize(("device", "side"), [(GPU, 16384), (ORIN_NANO, 8192)])
def test_the_default_run_reads_the_memory_as_the_quick_one_does(device, side):
    first, *sweep = run_plan(Request(), device).cases
    assert (first.kernel, first.dtype, first.m, first.n) == ("vendor", "fp16", 16, side)
    assert first == quick_plan(device).cases[0]
    assert sweep == plan_for(device).cases


@pytest.mark.parametrize(
    "options",
    [{"sizes": 512}, {"dtypes": "fp16"}, {"kernels": "vendor"}, {"layouts": "rc"}, {"batch": 2}],
)
def test_a_run_of_chosen_products_has_no_others(options):
    assert run_plan(Request(**options), GPU) == plan_for(**options)


def test_a_cpus_default_run_is_its_sweep():
    assert run_plan(Request(), CPU) == plan_for(CPU)


def test_the_default_sweep_has_no_pair_that_cannot_run():
    assert pairs(plan_for(CPU).cases) == {
        ("naive", "fp32"),
        ("tiled", "fp32"),
        ("vendor", "fp32"),
        ("vendor", "fp64"),
    }
    on_orin = pairs(plan_for(ORIN_NANO).cases)
    assert {("split", "fp32"), ("tensor", "int8"), ("vendor", "fp16-fp32")} <= on_orin
    assert not on_orin & {("vendor", "fp8"), ("split", "bf16"), ("tensor", "fp32")}


def test_a_pair_asked_for_by_name_keeps_its_row():
    asked = plan_for(kernels="split", dtypes="fp32,bf16", sizes=64)
    assert pairs(asked.cases) == {("split", "fp32"), ("split", "bf16")}
    assert pairs(asked.energy_cases) == {("split", "fp32")}
    assert pairs(plan_for(CPU, kernels="tensor", sizes=64).cases) == {("tensor", "fp32")}
    assert pairs(plan_for(dtypes="bf16", sizes=64).cases) == {
        ("vendor", "bf16"),
        ("tensor", "bf16"),
    }


def test_only_8_bit_types_get_a_second_layout_unasked():
    def layouts(**options):
        cases = plan_for(kernels="vendor", dtypes="fp16,int8", sizes=64, **options).cases
        return [(case.dtype, case.layout) for case in cases]

    assert layouts() == [("fp16", "rr"), ("int8", "rr"), ("int8", "rc")]
    assert layouts(layouts="cr") == [("fp16", "cr"), ("int8", "cr")]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, True),
        ({"with_cpu": False}, False),
        ({"sizes": 64}, False),
        ({"sizes": 64, "dtypes": "bf16", "with_cpu": True}, True),
    ],
)
def test_cpu_rows_stand_beside_the_default_sweep_or_when_asked(options, expected):
    on_cpu = pairs(case for case in plan_for(**options).cases if case.device == "cpu")
    assert on_cpu == ({("naive", "fp32"), ("vendor", "fp32")} if expected else set())


def test_the_cpus_rows_stop_early_unless_they_are_asked_for():
    def largest(**options):
        return max(case.m for case in plan_for(**options).cases if case.device == "cpu")

    assert (largest(), largest(with_cpu=True)) == (2048, 16384)


def test_energy_is_planned_once_for_each_kernel_and_type():
    plan = plan_for()
    left_out = {("tensor", "tf32"), ("tensor", "fp16-fp32")}
    assert pairs(plan.energy_cases) == pairs(plan.cases) - left_out
    assert len(plan.energy_cases) == len(pairs(plan.energy_cases))
    assert left_out <= pairs(plan_for(sizes="4096").energy_cases)
    assert set(plan.energy_cases) <= {case for case in plan.cases if case.device == "cuda:0"}
    assert min(case.m for case in plan.energy_cases) >= 4096
    assert plan_for(energy=False).energy_cases == []


def test_shapes_go_from_small_to_large_and_only_once():
    cases = plan_for(kernels="tiled", sizes="128,64,128", shapes="64x64x64,1x2x3").cases
    assert [case.m for case in cases] == [1, 64, 128]


def test_a_shapes_file_sets_its_own_rows_and_weights(tmp_path):
    path = tmp_path / "shapes.csv"
    path.write_text("m,n,k,batch,layout,dtype,count\n1,2,3,4,cc,bf16,5\n1,2,3,4,cc,bf16,2\n9,9,9\n")
    plan = plan_for(shapes_file=path, kernels="vendor", dtypes="bf16,fp32", batch=2)
    assert [(c.m, c.batch, c.layout, c.dtype) for c in plan.cases] == [
        (1, 4, "cc", "bf16"),
        (9, 2, "rr", "bf16"),
        (9, 2, "rr", "fp32"),
    ]
    assert [(weight.m, weight.count) for weight in plan.weights] == [(1, 7)]


@pytest.mark.slow
def test_too_many_rows_are_refused():
    with pytest.raises(InputError, match="at most 50,000 rows"):
        plan_for(sizes=range(1, 5000))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"device": "cuda:x"}, "--device"),
        ({"kernels": "fast"}, "no kernel named 'fast'"),
        ({"kernels": "absent.py:f"}, "absent.py"),
        ({"dtypes": "fp12"}, "no type named 'fp12'"),
        ({"sizes": "0"}, "whole number"),
        ({"sizes": "1,024"}, "not 1,024"),
        ({"sizes": "64 128"}, "commas"),
        ({"sizes": "2x3x4"}, "--shapes"),
        ({"sizes": ""}, "--sizes is empty"),
        ({"sizes": range(1, 10**12)}, "at most"),
        ({"sizes": 10**30}, "whole number"),
        ({"batch": 0}, "--batch"),
        ({"seed": -1}, "--seed"),
        ({"inputs": "noise"}, "--inputs"),
        ({"size": 64}, "no option named 'size'"),
    ],
)
def test_a_bad_option_is_named(options, cause):
    with pytest.raises(InputError, match=cause):
        Request(**options)


def test_text_and_python_values_ask_for_the_same():
    values = {"kernels": ["vendor"], "sizes": (8, 16), "shapes": [(1, 2, 3)], "energy": False}
    text = {"kernels": " Vendor ,", "sizes": "8, 16", "shapes": "1x2x3", "energy": False}
    assert plan_for(**values) == plan_for(**text)
    assert (
        " ".join(Request(**values).arguments())
        == "--kernels vendor --sizes 8,16 --shapes 1x2x3 --no-energy"
    )


def test_like_repeats_a_plan_and_may_move_it():
    earlier = run_of(plan=plan_for(kernels="vendor", dtypes="fp32", cache="warm", seed=3))
    assert like_plan(earlier, Request()) == earlier.plan
    moved = like_plan(earlier, Request(device="cpu", energy=False, seed=0))
    assert (moved.device, moved.cache, moved.seed, moved.energy_cases) == ("cpu", "warm", 0, [])
    assert moved.cases == [
        case.model_copy(update={"device": "cpu"})
        for case in earlier.plan.cases
        if (case.kernel, case.device) != ("vendor", "cpu")
    ]
    with pytest.raises(InputError, match="--like and --against repeat"):
        like_plan(earlier, Request(sizes=64))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"device_uuid": "GPU-2"}, "UUID was GPU-1 and is now GPU-2"),
        ({"versions": {"torch": "2.12.0"}}, "torch was 2.11.0"),
        ({"power_mode": "15W"}, "power mode"),
    ],
)
def test_a_run_is_resumed_only_on_the_machine_that_it_describes(changes, cause):
    require_same_machine(machine(), machine(host="another-container"))
    with pytest.raises(InputError, match=cause):
        require_same_machine(machine(), machine(**changes))
