"""Each private name still does what gemmeter needs of it, and no other module uses one."""

import ast
import gc
import re
import sys
import threading
import weakref
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from torch.autograd import forward_ad

from gemmeter import compat

SOURCE = Path(compat.__file__).parent
aten = torch.ops.aten

# These belong to named tuples, the standard library and transformers.
OTHERS_PRIVATE_NAMES = {"_asdict", "_replace", "_fields", "_make", "_exit", "_from_config"}
TRITON_INTERNALS = re.compile(r"triton\.(runtime|compiler|backends)\b")


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_uses(source, our_names):
    """List the private names and Triton internals that some code takes from other packages."""
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            paths = [prefix + alias.name for alias in node.names]
        elif isinstance(node, ast.Attribute):
            paths = [ast.unparse(node)]
            is_ours = node.attr in our_names or ast.unparse(node.value) == "self"
            if is_private(node.attr) and not is_ours and node.attr not in OTHERS_PRIVATE_NAMES:
                found += paths
        else:
            paths = [node.value] if isinstance(getattr(node, "value", None), str) else []
        for path in paths:
            is_theirs = re.fullmatch(r"(torch|triton)(\.\w+)+", path)
            if is_theirs and (
                TRITON_INTERNALS.match(path) or any(map(is_private, path.split(".")))
            ):
                found.append(path)
    return found


def names_defined_in(source):
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            names.add(getattr(node, "attr", None) or getattr(node, "id", ""))
    return names


def test_no_other_module_uses_a_private_name():
    files = [path for path in SOURCE.rglob("*.py") if path != Path(compat.__file__)]
    sources = {str(path.relative_to(SOURCE)): path.read_text() for path in files}
    uses = {name: private_uses(text, names_defined_in(text)) for name, text in sources.items()}
    assert "cli.py" in uses
    assert {name: found for name, found in uses.items() if found} == {}


@pytest.mark.parametrize(
    "line",
    [
        "torch._C._is_tracing()",
        "from torch.utils import _pytree",
        "import torch._dynamo",
        "from triton.runtime.jit import mangle_type",
        "operator._schema",
        "sys.modules.get('torch._dynamo')",
    ],
)
def test_the_search_finds_each_way_to_reach_a_private_name(line):
    assert private_uses(line, set())


def test_every_name_has_a_test_here():
    names = set()
    for node in ast.parse(Path(compat.__file__).read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.ImportFrom):
            names |= {alias.name for alias in node.names if alias.asname == alias.name}
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names |= names_defined_in(ast.unparse(node))
    tested = set(re.findall(r"\bcompat\.(\w+)", Path(__file__).read_text()))
    assert "raw_stream" in names
    assert {name for name in names - tested if name and not is_private(name)} == set()


class Listening(compat.TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.heard = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.heard.append(func)
        return func(*args, **(kwargs or {}))


def test_a_dispatch_mode_hears_operators_and_is_counted():
    a = torch.ones(2, 2)
    with Listening() as mode:
        assert compat.active_dispatch_modes() == 1
        a @ a
    assert compat.active_dispatch_modes() == 0
    assert mode.heard == [aten.mm.default] and isinstance(mode.heard[0], compat.OpOverload)


def test_an_operator_has_a_schema_and_says_whether_it_is_composite():
    schema = compat.schema_of(aten.addmm_.default)
    assert (schema.name, schema.is_mutable) == ("aten::addmm_", True)
    composite = compat.DispatchKey.CompositeImplicitAutograd
    assert aten.linear.default.has_kernel_for_dispatch_key(composite)
    assert not aten.mm.default.has_kernel_for_dispatch_key(composite)


def test_a_step_comes_before_an_operators_kernel_until_it_is_ended():
    names = ["aten::neg", "aten::neg.out", "aten::negative", "aten::empty.memory_format"]
    assert set(names) <= set(compat.operator_names())
    heard = []

    def wrap(name, proceed):
        return lambda keys, *args, **kwargs: heard.append(name) or proceed(keys, *args, **kwargs)

    a = torch.ones(2, 2)
    end = compat.intercept(names, wrap)
    try:
        assert torch.negative(a, out=torch.empty(2, 2)).eq(-1).all()
        assert a.neg().eq(-1).all()
    finally:
        end()
    a.neg()
    assert heard == ["aten::neg"] * 2


def test_the_code_of_other_threads_is_named():
    found = set()
    other = threading.Thread(target=lambda: found.update(compat.modules_in_other_threads()))
    other.start()
    other.join()
    assert __name__ in found and __name__ not in compat.modules_in_other_threads()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_watchers_reach_a_backward_pass_but_no_other_thread(device):
    found = []
    doubled = torch.ones(2, device=device, requires_grad=True) * 2
    doubled.register_hook(lambda _: found.append(compat.watchers()))
    other = threading.Thread(target=lambda: found.append(compat.watchers()))
    compat.set_watchers(("watcher",))
    try:
        doubled.sum().backward()
        other.start()
        other.join()
    finally:
        compat.set_watchers(())
    assert (found, compat.watchers()) == ([("watcher",), ()], ())


def test_watchers_live_exactly_as_long_as_they_are_set():
    watcher = threading.Event()
    alive = weakref.ref(watcher)
    compat.set_watchers((watcher,))
    del watcher
    was_alive = alive() is not None
    compat.set_watchers(())
    assert (was_alive, alive()) == (True, None)


def test_a_tensor_that_the_compiler_traces_with_is_fake():
    with torch._subclasses.FakeTensorMode():
        assert isinstance(torch.ones(2), compat.FakeTensor)


def test_nested_arguments_are_flattened_and_mapped():
    arguments = ([1, "a"], {"key": 2})
    assert compat.tree_leaves(arguments) == [1, "a", 2]
    assert compat.tree_map_only(int, lambda x: -x, arguments) == ([-1, "a"], {"key": -2})


def test_the_int8_product_sums_in_int32():
    a = torch.full((32, 32), 100, dtype=torch.int8)
    assert torch.equal(compat.int_mm(a, a), torch.full((32, 32), 320_000, dtype=torch.int32))


@pytest.mark.gpu
def test_the_fp8_product_applies_both_scales():
    if torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs a GPU with FP8")
    a = torch.ones(32, 32, device="cuda").to(torch.float8_e4m3fn)
    scale = torch.tensor(2.0, device="cuda")
    c = compat.scaled_mm(a, a.T, scale, scale, out_dtype=torch.bfloat16)
    assert c.dtype == torch.bfloat16 and c.eq(128).all()


def test_the_grouped_product_takes_one_weight_for_each_group():
    rows, weights = (
        torch.empty(shape, dtype=torch.bfloat16, device="meta") for shape in ((48, 16), (3, 16, 32))
    )
    ends = torch.empty(3, dtype=torch.int32, device="meta")
    assert compat.grouped_mm(rows, weights, ends).shape == (48, 32)


def test_fused_attention_is_one_operator_on_the_meta_device():
    query, value = (torch.empty(2, 4, length, 16, device="meta") for length in (8, 24))
    with Listening() as mode:
        result = compat.efficient_attention(query, value, value, None, True)[0]
    assert result.shape == query.shape and len(mode.heard) == 1


def test_an_unsafe_view_shares_memory_but_is_no_view_to_autograd():
    a = torch.ones(6)
    reshaped = compat.unsafe_view(a, (2, 3))
    assert reshaped.shape == (2, 3) and reshaped._base is None
    assert compat.shares_storage(a, reshaped) and compat.shares_storage(a[:2], a[4:])
    assert not compat.shares_storage(a, a.clone())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tracing_and_transforms_are_noticed():
    def states_under(run):
        states = []

        def function(x):
            states.append((compat.is_jit_tracing(), compat.is_under_transform()))
            return x + 1

        run(function, torch.ones(2))
        return states[0]

    assert states_under(lambda function, x: function(x)) == (False, False)
    if hasattr(torch.jit, "trace"):  # PyTorch 2.16 no longer has it.
        assert states_under(torch.jit.trace) == (True, False)
    assert states_under(lambda function, x: torch.vmap(function)(x)) == (False, True)
    with forward_ad.dual_level():
        assert compat.is_under_transform()


def test_tf32_follows_pytorchs_setting():
    assert compat.HAS_FP32_PRECISION or torch.__version__ < "2.9"
    assert not compat.tf32_allowed()
    torch.set_float32_matmul_precision("high")
    try:
        assert compat.tf32_allowed()
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_a_native_cpu_type_needs_onednn(dtype, monkeypatch):
    assert compat.cpu_has_native(dtype) in (True, False)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    assert not compat.cpu_has_native(dtype)


def test_the_backward_pass_runs_the_node_that_the_forward_pass_numbered():
    running = []
    doubled = torch.ones(2, requires_grad=True) * 2
    number = compat.newest_autograd_node()
    doubled.grad_fn.register_prehook(lambda _: running.append(compat.running_autograd_node()))
    doubled.sum().backward()
    assert running == [number] and compat.running_autograd_node() is None


@pytest.mark.slow
def test_compiling_goes_on_for_many_shapes_once_the_limit_is_lifted():
    @torch.compile(backend="eager", dynamic=False)
    def is_compiled(x):
        return x + torch.compiler.is_compiling()

    with torch._dynamo.config.patch(recompile_limit=1, accumulated_recompile_limit=1):
        compat.lift_recompile_limit()
        assert all(is_compiled(torch.zeros(size)).all() for size in (2, 3, 4))


@pytest.mark.slow
def test_a_function_is_compiled_under_the_mode_that_allows_it():
    class Passing(compat.ModeThatAllowsCompiling):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))

    is_compiled = torch.compile(lambda x: x + torch.compiler.is_compiling(), backend="eager")
    with Passing():
        compiled = bool(is_compiled(torch.zeros(1)))
    assert compiled != compat.dispatch_modes_spoil_compiling()


def test_an_old_pytorchs_modes_spoil_compiling_only_once_dynamo_is_imported(monkeypatch):
    monkeypatch.setattr(compat, "TorchDispatchMode", object)
    monkeypatch.setitem(sys.modules, "torch._dynamo", None)
    assert compat.dispatch_modes_spoil_compiling()
    monkeypatch.delitem(sys.modules, "torch._dynamo")
    assert not compat.dispatch_modes_spoil_compiling()


@pytest.mark.gpu
def test_spinning_keeps_the_current_stream_busy():
    compat.spin_gpu(1)
    torch.cuda.synchronize()
    compat.spin_gpu(400_000_000)
    assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()


@pytest.mark.gpu
def test_the_raw_stream_is_the_current_one():
    with torch.cuda.stream(stream := torch.cuda.Stream(0)):
        assert compat.raw_stream(0) == stream.cuda_stream
    assert compat.raw_stream(0) != stream.cuda_stream


@pytest.mark.gpu
def test_a_new_thread_gets_the_gpu_and_then_its_own_back():
    last, seen = torch.cuda.device_count() - 1, []
    torch.cuda.init()

    def work():
        previous = compat.enter_gpu(last)
        seen.append(torch.cuda.current_device())
        compat.leave_gpu(previous)
        seen.append(torch.cuda.current_device())

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert seen == [last, 0]


def compile_store(sm):
    """Compile a kernel that stores a number times a constant."""
    triton = pytest.importorskip("triton")
    import triton.language as tl

    def store(out, value, TIMES: tl.constexpr):
        tl.store(out, value * TIMES)

    types = {"out": "*i32", "value": "i32", "TIMES": "constexpr"}
    hints = {(0,): [["tt.divisibility", 16]]}
    return compat.compile_triton(triton.jit(store), types, {"TIMES": 3}, hints, sm, {})


def test_triton_names_the_types_of_arguments():
    pytest.importorskip("triton")
    arguments = (torch.empty(1, dtype=torch.float16), 7, 2**40)
    assert list(map(compat.triton_type_of, arguments)) == ["*fp16", "i32", "i64"]


def test_a_thread_may_hash_a_kernel_while_the_collector_interrupts_anothers_parse():
    triton = pytest.importorskip("triton")

    def kernel(x):
        return (x + 1) * (x + 2) * (x + 3) * (x + 4)

    compat.make_triton_parse_in_turns()
    first, second = triton.jit(kernel), triton.jit(kernel)
    other, calls = threading.Thread(target=hash, args=(second,)), []

    def interrupt(*_):
        if sys._getframe(1).f_code is ast.parse.__code__:
            calls.append(None)
            if len(calls) == 10:
                other.start()
                other.join(0.2)

    thresholds = gc.get_threshold()
    gc.callbacks.append(interrupt)
    gc.set_threshold(1, 10**6, 10**6)
    try:
        key = hash(first)
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(interrupt)
    assert key == hash(second)


def test_our_kernels_and_users_kernels_are_parsed_in_turns(monkeypatch):
    pytest.importorskip("triton")
    from gemmeter.kernels.gpu.compiling import CompileKey

    calls = []
    monkeypatch.setattr(compat, "make_triton_parse_in_turns", lambda: calls.append(None))
    CompileKey(None, Mock(), (), (), (), ())
    assert len(calls) == 1
    with compat.triton_launches_become(print):
        assert len(calls) == 2


def test_triton_names_its_ptxas():
    pytest.importorskip("triton")
    assert Path(compat.triton_ptxas(80)).name.startswith("ptxas")


@pytest.mark.slow
def test_triton_compiles_for_a_gpu_that_is_not_there():
    assert ".target sm_87" in compile_store(87).asm["ptx"]


@pytest.mark.slow
def test_a_failing_ptxas_prints_only_other_peoples_kernels(monkeypatch, tmp_path, capfd):
    compiler = pytest.importorskip("triton.backends.nvidia.compiler")
    (ptxas := tmp_path / "ptxas").write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exec {compat.triton_ptxas(80)} --version\nexit 255\n'
    )
    ptxas.chmod(0o755)
    monkeypatch.setenv("TRITON_PTXAS_PATH", str(ptxas))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with pytest.raises(Exception, match="PTX codegen error"):
        compile_store(80)
    compiler.print("theirs")
    assert capfd.readouterr().out == "theirs\n"


@pytest.mark.gpu
def test_raw_memory_comes_from_the_caching_allocator():
    torch.cuda.init()
    before = torch.cuda.memory_allocated()
    address = compat.allocate_on_gpu(4096, compat.raw_stream(0))
    assert torch.cuda.memory_allocated() == before + 4096
    compat.free_on_gpu(address)
    assert torch.cuda.memory_allocated() == before


@pytest.mark.parametrize("can_get_kernels", [True, False])
def test_replaced_kernels_reach_the_originals_and_are_put_back(can_get_kernels, monkeypatch):
    if not can_get_kernels:
        monkeypatch.delattr(torch.library, "get_kernel", raising=False)
    a = torch.ones(2, 2)

    def doubled(_, original):
        return lambda *arguments, **options: 2 * original(*arguments, **options)

    put_back = compat.replace_kernels(["mm", "addmm_"], "CPU", doubled)
    inside = a @ a
    put_back()
    assert (inside.sum(), (a @ a).sum()) == (16, 8)


def test_gluon_has_each_renamed_part():
    """tests/kernels/test_cross_compiled.py builds the kernels that call them."""
    pytest.importorskip("triton.experimental.gluon.language.nvidia.hopper")
    parts = {name: part.__name__ for name, part in vars(compat.gluon_names()).items()}
    assert re.search("load|global_to_shared", parts["tma_load"])
    assert re.search("store|shared_to_global", parts["tma_store"])
    assert "reinterpret" in parts["reinterpret"]


def test_an_autotuner_can_be_told_what_to_choose_and_is_left_as_found():
    triton = pytest.importorskip("triton")
    launched = []

    class Launcher:
        arg_names, fn = ("x", "TILE"), staticmethod(lambda: None)

        def run(self, x, TILE, **_):
            launched.append(TILE)

    configs = [triton.Config({"TILE": tile}) for tile in (16, 32)]
    tuner = triton.autotune(configs, key=[])(Launcher())
    before = dict(vars(tuner))
    with compat.autotuners_choose(lambda offered, launches: launches(offered[1]) and offered[1]):
        tuner.run(1, grid=(1,), warmup=False)
    assert launched == [32, 32] and tuner.cache == {}
    assert "prune_configs" not in vars(tuner) and vars(tuner).get("do_bench") is before.get(
        "do_bench"
    )


def test_triton_launches_can_be_collected_by_variant():
    triton = pytest.importorskip("triton")
    import triton.language as tl

    @triton.jit
    def kernel(x, size, TILE: tl.constexpr):
        pass

    if not isinstance(kernel, triton.JITFunction):
        pytest.skip("Triton is interpreting")
    builds = {}
    with compat.triton_launches_become(builds.setdefault):
        for size, tile in ((32, 8), (64, 8), (65, 8), (64, 9)):
            kernel[(1,)](torch.empty(1), size, TILE=tile)
    assert len(builds) == 3
