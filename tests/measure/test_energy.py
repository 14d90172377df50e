import subprocess
import sys
import threading
from types import SimpleNamespace

import pynvml
import pytest
from fakes.jetson import CPU, ORIN, Machine, OrinNano
from fakes.nvml import FakeGpu, install
from fakes.virtual_time import VirtualClock

from gemmeter.commands.soak.log import SoakLog
from gemmeter.devices.clock import Clock
from gemmeter.devices.sensors import linux
from gemmeter.measure.energy import Meter
from gemmeter.records.result import Result
from gemmeter.records.soak import Soak


def row(time_s):
    shape = dict.fromkeys("mnk", 1000)
    return Result(
        **shape, kernel="vendor", device="cuda:0", dtype="fp16", status="ok", time_s=time_s
    )


def measured(monkeypatch, product_s=2e-3, load=None, **traits):
    gpu = install(monkeypatch, FakeGpu(**traits))
    result = row(product_s)
    Meter(gpu.device, gpu).measure(result, load(gpu) if load else gpu.load(product_s))
    return result


@pytest.mark.parametrize("product_s", [5e-6, 2e-3, 0.07, 2.5])
def test_a_counter_that_ticks_every_100_ms_gives_the_true_joules(monkeypatch, product_s):
    result = measured(monkeypatch, product_s)
    energy = result.energy
    for estimate, truth in (
        (energy.energy_j, 600 * product_s),
        (energy.power_w, 600),
        (energy.gflop_per_j, 2 / (600 * product_s)),
        (energy.sustained_tflops, 2e-3 / product_s),
    ):
        assert estimate.value == pytest.approx(truth, rel=0.003)
        assert estimate.low <= estimate.value <= estimate.high < 1.02 * truth
    assert (result.energy_j, result.power_w) == (energy.energy_j.value, energy.power_w.value)
    assert energy.idle_power_w == pytest.approx(100, rel=0.005)
    assert (energy.scope, energy.method, result.warnings) == ("gpu", "counter", [])


def test_the_sustained_rate_counts_and_not_the_burst_that_was_timed(monkeypatch):
    energy = measured(monkeypatch, 1e-3, load=lambda gpu: gpu.load(1.5e-3)).energy
    assert energy.energy_j.value == pytest.approx(0.9, rel=0.003)


def test_a_load_that_runs_only_whole_graphs_is_counted_as_it_ran(monkeypatch):
    def in_graphs(gpu):
        return lambda count: gpu.load(1e-3)(max(count // 64, 1) * 64)

    assert measured(monkeypatch, 1e-3, in_graphs).energy_j == pytest.approx(0.6, rel=0.003)


def test_a_window_on_nvml_costs_a_second_and_a_half_and_idle_is_read_once(monkeypatch):
    gpu = install(monkeypatch, FakeGpu())
    meter = Meter(gpu.device, gpu)
    meter.measure(row(2e-3), gpu.load(2e-3))
    start_s = gpu.now_s()
    meter.measure(row(2e-3), gpu.load(2e-3))
    assert gpu.now_s() - start_s == pytest.approx(1.5, abs=0.01)


def test_the_clock_is_read_while_the_kernel_runs(monkeypatch):
    telemetry = measured(monkeypatch, throttle_bits=0x4).energy.telemetry
    assert (telemetry.clock_mhz, telemetry.throttle_reasons) == (1440, ["power cap"])


def test_two_sources_that_disagree_are_flagged_and_both_covered(monkeypatch):
    result = measured(monkeypatch, load_w=327, counter_gain=187 / 327)
    [warning] = result.warnings
    assert "counter gives 187" in warning
    assert "327.0 W" in warning
    assert result.energy.power_w.high >= 326.9


@pytest.mark.parametrize(
    "fault",
    [{"errors": {"TotalEnergyConsumption": pynvml.NVML_ERROR_NOT_READY}}, {"counter_gain": 0}],
)
def test_a_counter_that_is_not_ready_or_stuck_gives_way_to_the_power_readings(monkeypatch, fault):
    monkeypatch.setitem(
        pynvml.NVMLError._errcode_to_string, pynvml.NVML_ERROR_NOT_READY, "not ready"
    )
    result = measured(monkeypatch, **fault)
    assert result.energy.method == "integrated power"
    assert result.energy_j == pytest.approx(1.2, rel=0.003)


def test_a_sensor_that_reads_zero_gives_no_joules_rather_than_zero_joules(monkeypatch):
    result = measured(monkeypatch, idle_w=0, load_w=0)
    assert (result.energy_j, result.power_w, result.energy) == (None, None, None)
    assert "no energy used" in result.missing["energy_j"]


LAPTOP = {"idle_w": 20, "limit_w": 160, "limit_range_w": (5, 160)}


@pytest.mark.parametrize("counter_gain", [0, 1])
@pytest.mark.parametrize("load_w", [250, 593.5, 4e6])
def test_watts_that_the_board_cannot_draw_give_no_joules(monkeypatch, load_w, counter_gain):
    result = measured(monkeypatch, load_w=load_w, counter_gain=counter_gain, **LAPTOP)
    assert (result.energy_j, result.power_w, result.energy) == (None, None, None)
    assert "reads an impossible" in result.missing["energy_j"]


@pytest.mark.parametrize(
    "errors", [{}, {"TotalEnergyConsumption": pynvml.NVML_ERROR_NOT_SUPPORTED}]
)
def test_a_sensor_stuck_at_a_plausible_value_gives_no_joules(monkeypatch, errors):
    result = measured(monkeypatch, idle_w=250, load_w=250, errors=errors)
    assert (result.energy, result.power_w) == (None, None)
    assert "stuck: every reading was 250 W" in result.missing["energy_j"]


def test_stuck_power_readings_give_way_to_a_counter_that_moves(monkeypatch):
    monkeypatch.setattr(FakeGpu, "shown_w", property(lambda _: 250, lambda *_: None), raising=False)
    result = measured(monkeypatch)
    assert (result.power_w, result.warnings) == (pytest.approx(600, rel=0.003), [])


def test_an_impossible_counter_gives_way_to_the_power_readings(monkeypatch):
    result = measured(monkeypatch, counter_gain=1000)
    assert (result.power_w, result.energy.method) == (pytest.approx(600), "integrated power")


def test_one_jump_of_the_counter_is_left_out(monkeypatch):
    def jumping(gpu):
        def run(count):
            gpu.true_j += 2**18 * (1.6 < gpu.now_s() < 1.7)
            return gpu.load(2e-3)(count)

        return run

    result = measured(monkeypatch, load=jumping)
    assert (result.power_w, result.energy.method) == (pytest.approx(600, rel=0.005), "counter")


def test_a_soak_has_no_impossible_watts(monkeypatch):
    gpu = install(monkeypatch, FakeGpu(load_w=593, **LAPTOP))
    soak = Soak(planned_s=4)
    log = SoakLog(soak, Meter(gpu.device, gpu))
    with log.poller.running(with_energy=True):
        while log.elapsed_s < soak.planned_s:
            log.add_burst(gpu.load(2e-3)(10), busy_s=0.02, flops_each=1)
    assert {point.power_w for point in soak.points} == {None}
    assert "impossible" in soak.missing["power_w"]


@pytest.mark.parametrize("degrees", [0, 255, 2**32 - 1])
def test_an_impossible_temperature_costs_only_that_field(monkeypatch, degrees):
    telemetry = measured(monkeypatch, temperature_c=degrees).energy.telemetry
    assert (telemetry.temperature_c, list(telemetry.missing)) == (None, ["temperature_c"])


def test_the_timing_survives_a_sensor_that_dies_mid_window(monkeypatch):
    def dying(gpu):
        def run(count):
            if gpu.now_s() > 1.4:
                gpu.errors["*"] = pynvml.NVML_ERROR_GPU_IS_LOST
            return gpu.load(2e-3)(count)

        return run

    result = measured(monkeypatch, load=dying)
    assert (result.status, result.time_s, result.energy_j) == ("ok", 2e-3, None)
    assert "GPU is lost" in result.missing["energy_j"]


def test_each_field_fails_alone_with_its_reason(monkeypatch):
    energy = measured(monkeypatch, errors={"Temperature": pynvml.NVML_ERROR_NOT_SUPPORTED}).energy
    assert (energy.telemetry.temperature_c, energy.telemetry.clock_mhz) == (None, 1440)
    assert energy.telemetry.missing == {
        "temperature_c": "NVML's DeviceGetTemperature says: Not Supported"
    }


def test_an_idle_process_on_the_gpu_is_counted_and_does_no_harm(monkeypatch):
    result = measured(monkeypatch, pids=[2**23, 2**23 + 1])
    assert result.energy.telemetry.other_processes == 1
    assert (result.energy_j, result.warnings) == (pytest.approx(1.2, rel=0.003), [])


def test_a_partner_process_of_ours_is_not_another_process(monkeypatch):
    gpu = install(monkeypatch, FakeGpu(pids=[2**23, 2**23 + 1]))
    assert Meter(gpu.device, gpu, partners=1).sensor.other_processes() == 0


def test_no_joules_are_given_while_another_process_is_at_work(monkeypatch):
    gpu = install(monkeypatch, FakeGpu(pids=[2**23, 2**23 + 1], busy_percent=60))
    meter, during, after = Meter(gpu.device, gpu), row(2e-3), row(2e-3)
    meter.measure(during, load=None)
    assert (during.energy_j, during.time_s) == (None, 2e-3)
    assert "another process was at work" in during.missing["energy_j"]

    gpu.pids, gpu.busy_percent = gpu.pids[:1], 0
    meter.measure(after, gpu.load(2e-3))
    assert after.energy_j == pytest.approx(1.2, rel=0.003)
    assert (after.energy.idle_power_w, after.warnings) == (None, [])
    assert "another process was at work" in after.missing["idle_power_w"]


def test_no_joules_are_given_beside_a_process_that_began_its_work_later(monkeypatch):
    gpu = install(monkeypatch, FakeGpu())
    meter, result = Meter(gpu.device, gpu), row(2e-3)
    assert not meter.idle.disturbance
    gpu.pids, gpu.busy_percent = [4242, 77], 100
    meter.measure(result, gpu.load(2e-3))
    assert (result.energy, "another process" in result.missing["energy_j"]) == (None, True)


def test_our_own_last_kernel_is_not_taken_for_another_process_s_work(monkeypatch):
    gpu = install(monkeypatch, FakeGpu(busy_percent=100))
    with gpu.every(1.5, lambda: setattr(gpu, "busy_percent", 0)):
        assert not Meter(gpu.device, gpu).idle.disturbance


def test_a_busy_gpu_with_no_other_process_in_sight_gets_no_joules(monkeypatch):
    result = measured(monkeypatch, busy_percent=60)
    assert (result.energy, "another process" in result.missing["energy_j"]) == (None, True)


@pytest.mark.parametrize("phase_s", [0, 0.15, 0.3, 0.5, 0.7, 0.85])
def test_the_swing_at_a_power_cap_neither_biases_nor_widens_the_figure(monkeypatch, phase_s):
    energy_j = measured(monkeypatch, load=lambda g: g.swinging_load(2e-3, phase_s)).energy.energy_j
    assert energy_j.value == pytest.approx(1.4, rel=0.004)
    assert energy_j.high < 1.015 * energy_j.value


@pytest.mark.parametrize("phase_s", [0, 0.2, 0.5])
def test_a_soak_loses_no_part_of_the_swing_between_its_points(monkeypatch, phase_s):
    gpu = install(monkeypatch, FakeGpu())
    soak, load = Soak(planned_s=6), gpu.swinging_load(2e-3, phase_s)
    log = SoakLog(soak, Meter(gpu.device, gpu))
    with log.poller.running(with_energy=True):
        while log.elapsed_s < soak.planned_s:
            log.add_burst(load(10), busy_s=0.02, flops_each=1)
    assert [point.power_w for point in soak.points[2:]] == pytest.approx([700] * 4, rel=0.005)


def test_a_power_that_wanders_gets_a_wider_interval(monkeypatch):
    def wandering(gpu):
        def run(count):
            gpu.load_w += 5
            return gpu.load(2e-3)(count)

        return run

    power_w = measured(monkeypatch, load=wandering).energy.power_w
    assert power_w.high / power_w.value > 1.02


@pytest.mark.parametrize(("others_s", "power_w"), [(0.05, 60), (1, None)])
def test_a_cpu_gets_no_joules_beside_other_programs(tmp_path, monkeypatch, others_s, power_w):
    machine, clock = Machine(tmp_path, monkeypatch), VirtualClock()
    zone = "sys/class/powercap/intel-rapl:0"
    clock.before_poll = lambda: machine.write({"energy_uj": round(60e6 * clock.time_s)}, zone)
    machine.write({"name": "package-0", "energy_uj": 0}, zone)
    machine.write({"proc/stat": "cpu 0 0 0 0"})
    monkeypatch.setattr("gemmeter.devices.sensors.linux.program_running_s", lambda _: clock.time_s)

    def load(count):
        clock.sleep(count * 1e-3)
        machine.write({"proc/stat": f"cpu {round(100 * (1.3 + others_s))} 0 0 0"})
        return count

    result = row(1e-3)
    Meter(CPU, clock).measure(result, load)
    assert result.power_w == (power_w and pytest.approx(power_w, rel=0.01))
    assert ("other programs" in result.missing.get("energy_j", "")) == (power_w is None)


@pytest.mark.parametrize(("cores", "is_metered"), [(0.3, True), (1, False)])
def test_work_on_a_jetsons_cpu_counts_against_its_gpus_watts(
    tmp_path, monkeypatch, cores, is_metered
):
    OrinNano(tmp_path, monkeypatch)
    clock = VirtualClock()
    monkeypatch.setattr(linux, "_host_running_s", lambda: cores * clock.time_s)
    monkeypatch.setattr(linux, "program_running_s", lambda _: 0)
    monkeypatch.setattr(linux, "time", SimpleNamespace(perf_counter=clock.now_s))
    idle = Meter(ORIN, clock).idle
    assert (idle.power_w is not None, idle.disturbance is None) == (is_metered, is_metered)


def test_without_a_sensor_no_load_is_run(tmp_path, monkeypatch):
    Machine(tmp_path, monkeypatch)
    result = row(1e-3)
    Meter(CPU).measure(result, load=None)
    assert result.missing["energy_j"] == "this machine shows no RAPL energy counter"


@pytest.mark.parametrize(("product_s", "clock_mhz"), [(0.3, 1440), (1e-3, 1980)])
def test_a_watch_reads_during_the_block_or_else_right_after_it(monkeypatch, product_s, clock_mhz):
    gpu = install(monkeypatch, FakeGpu())
    with Meter(gpu.device, gpu).watch() as watch:
        gpu.load(product_s)(1)
    assert (watch.telemetry.clock_mhz, watch.telemetry.temperature_c) == (clock_mhz, 61)


def test_the_real_clock_polls_in_the_background_and_stops_on_an_error():
    polled, threads = threading.Event(), threading.active_count()
    with pytest.raises(ZeroDivisionError), Clock().every(0.001, polled.set):
        assert polled.wait(60)
        raise ZeroDivisionError
    assert threading.active_count() == threads


@pytest.mark.gpu
def test_a_real_second_process_on_the_gpu_is_noticed():
    import torch

    from gemmeter.devices.cuda import describe_gpu

    torch.ones(1, device="cuda:0")
    holder = "import torch; torch.ones(1, device='cuda:0'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holder], **pipes) as other:
        other.stdout.readline()
        seen = Meter(describe_gpu(0)).sensor.other_processes()
        other.kill()
    assert seen >= 1
