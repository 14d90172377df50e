"""The persistent, warp-specialised pipeline that both Hopper kernels run on.

One block stays on each SM and works through tile after tile:

    producer --(ring of operand tiles)--> consumers --(ring of result subtiles)--> epilogue warps

The producer is one warp that issues TMA loads. A consumer is a warpgroup that owns 64 rows of the
tile and issues wgmma instructions; each kernel brings its own. An epilogue warp stores finished
subtiles to C, by TMA if C is aligned, while its consumer is already on the next tile.

The producer takes each next tile from a counter that all blocks share, and passes it on through a
third ring. So a block that starts late, because another kernel holds its SM, just takes fewer.

Each ring slot has a `full` and an `empty` mbarrier, which flip phase once a lap. Every warp counts
the slots that it has used, and that count gives both the slot and the phase to wait for.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma

from gemmeter import compat
from gemmeter.kernels.gpu.addressing import apply_epilogue, pointers
from gemmeter.kernels.gpu.schedule import Schedule, for_chosen_moduli, k_range, locate
from gemmeter.kernels.gpu.views import Epilogue, Extent

_gluon = compat.gluon_names()
tma_load, tma_store, reinterpret = _gluon.tma_load, _gluon.tma_store, _gluon.reinterpret

ROWS = gl.constexpr(64)
"""Each consumer owns this many rows of a tile, which is the height of one wgmma instruction."""
LINE_BYTES = gl.constexpr(128)
_SWIZZLE_ROWS = gl.constexpr(8)
"""Shared memory spreads this many rows over its banks, so a warp reads no fewer at a time."""
_WORK_SLOTS = gl.constexpr(4)


class PipelineConfig(NamedTuple):
    """These settings are compiled into the pipeline."""

    consumers: int
    tile_n: int
    step: int
    stages: int
    parts: int
    """A stage holds this many tiles of each operand, which lie one after another along K."""
    subtiles: int
    """Each consumer's result ring has this many slots."""
    subtile_width: int
    a_transposed: bool
    bt_transposed: bool
    """An operand is transposed if it lies with K down its columns."""
    consumer_registers: int
    epilogue_registers: int
    epilogue_warps: int
    c_by_tma: bool
    """An aligned C is stored by TMA, and is passed as a descriptor."""
    epilogue_kind: str
    is_dynamic: bool
    """If this is false, the counter is unused, and the blocks take tiles in turn."""


class Ring(NamedTuple):
    full: gl.shared_memory_descriptor
    empty: gl.shared_memory_descriptor


class SharedStorage(NamedTuple):
    a_tiles: gl.shared_memory_descriptor
    b_tiles: gl.shared_memory_descriptor
    operands: Ring
    subtiles: gl.shared_memory_descriptor
    results: Ring
    work_tiles: gl.shared_memory_descriptor
    work: Ring


@gluon.jit
def _ring(SLOTS: gl.constexpr, READERS: gl.constexpr, USED: gl.constexpr = True) -> Ring:
    full = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(SLOTS if USED else 0):
        mbarrier.init(full.index(slot), count=1)
        mbarrier.init(empty.index(slot), count=READERS)
    return Ring(full, empty)


@gluon.jit
def _fetch(
    source: gl.base_value,
    batch: gl.tensor,
    row: gl.tensor,
    depth: gl.tensor,
    arrived: gl.shared_memory_descriptor,
    target: gl.shared_memory_descriptor,
    TRANSPOSED: gl.constexpr,
) -> None:
    if TRANSPOSED:
        tma_load(source, [batch, depth, row], arrived, target)
    else:
        tma_load(source, [batch, row, depth], arrived, target)


@gluon.jit
def _producer(
    smem: SharedStorage,
    a: gl.base_value,
    bt: gl.base_value,
    schedule: Schedule,
    counter: gl.tensor,
    CONFIG: gl.constexpr,
) -> None:
    PARTS: gl.constexpr = CONFIG.parts
    CONSUMERS: gl.constexpr = CONFIG.consumers
    BYTES: gl.constexpr = PARTS * (CONSUMERS * a.block_type.nbytes + bt.block_type.nbytes)
    used = 0
    taken = 0
    work_tile = gl.program_id(0)
    while work_tile < schedule.work_tiles:
        plane, tile_m, tile_n = locate(work_tile, schedule)
        batch, first, last = k_range(plane, schedule)
        for start in range(first, last, CONFIG.step):
            stage = used % CONFIG.stages
            # A new barrier counts as having finished phase 1, so the first lap does not wait.
            mbarrier.wait(smem.operands.empty.index(stage), (used // CONFIG.stages & 1) ^ 1)
            full = smem.operands.full.index(stage)
            mbarrier.expect(full, BYTES)
            for part in gl.static_range(PARTS):
                depth = start * CONFIG.parts + part * CONFIG.step
                slot = stage * CONFIG.parts + part
                target = smem.b_tiles.index(slot)
                _fetch(bt, batch, tile_n * CONFIG.tile_n, depth, full, target, CONFIG.bt_transposed)
                for consumer in gl.static_range(CONSUMERS):
                    row = (tile_m * CONFIG.consumers + consumer) * ROWS
                    target = smem.a_tiles.index(slot * CONFIG.consumers + consumer)
                    _fetch(a, batch, row, depth, full, target, CONFIG.a_transposed)
            used += 1
        if CONFIG.is_dynamic:
            # The counter counts the tiles that are taken after each block's first.
            work_tile = gl.num_programs(0) + gl.atomic_add(counter, 1, sem="relaxed")
            place = taken % _WORK_SLOTS
            mbarrier.wait(smem.work.empty.index(place), (taken // _WORK_SLOTS & 1) ^ 1)
            ONE_WARP: gl.constexpr = gl.BlockedLayout([1], [32], [1], [0])
            smem.work_tiles.index(place).store(gl.full([1], work_tile, gl.int32, ONE_WARP))
            mbarrier.arrive(smem.work.full.index(place))
        else:
            work_tile += gl.num_programs(0)
        taken += 1


@gluon.jit
def next_work_tile(
    smem: SharedStorage,
    work_tile: gl.tensor,
    taken: gl.tensor,
    WARPS: gl.constexpr,
    CONFIG: gl.constexpr,
) -> gl.tuple:
    """Return the tile that the producer took next, and the new count of those taken."""
    if CONFIG.is_dynamic:
        place = taken % _WORK_SLOTS
        mbarrier.wait(smem.work.full.index(place), taken // _WORK_SLOTS & 1)
        found = smem.work_tiles.index(place).load(gl.BlockedLayout([1], [32], [WARPS], [0]))
        mbarrier.arrive(smem.work.empty.index(place))
        return gl.max(found, 0), taken + 1
    else:
        return work_tile + gl.num_programs(0), taken


@gluon.jit
def await_stage(
    smem: SharedStorage, used: gl.tensor, when: gl.tensor, CONFIG: gl.constexpr
) -> None:
    full = smem.operands.full.index(used % CONFIG.stages)
    mbarrier.wait(full, used // CONFIG.stages & 1, pred=when)


@gluon.jit
def release_stage(
    smem: SharedStorage, used: gl.tensor, when: gl.tensor, CONFIG: gl.constexpr
) -> None:
    mbarrier.arrive(smem.operands.empty.index(used % CONFIG.stages), pred=when)


@gluon.jit
def _matrix(tile: gl.shared_memory_descriptor, TRANSPOSE: gl.constexpr) -> gl.base_value:
    matrix = tile.reshape([tile.shape[1], tile.shape[2]])
    if TRANSPOSE:
        return matrix.permute((1, 0))
    else:
        return matrix


@gluon.jit
def operand_tiles(
    smem: SharedStorage,
    used: gl.tensor,
    PART: gl.constexpr,
    CONSUMER: gl.constexpr,
    CONFIG: gl.constexpr,
) -> gl.tuple:
    """Return this consumer's rows of A's tile, and B's tile, as wgmma takes them."""
    slot = used % CONFIG.stages * CONFIG.parts + PART
    a = _matrix(smem.a_tiles.index(slot * CONFIG.consumers + CONSUMER), CONFIG.a_transposed)
    return a, _matrix(smem.b_tiles.index(slot), not CONFIG.bt_transposed)


@gluon.jit
def zero_accumulator(smem: SharedStorage, WIDTH: gl.constexpr) -> gl.tensor:
    """Return an accumulator in the register layout that wgmma needs."""
    OPERAND: gl.constexpr = smem.a_tiles.dtype
    # Triton aborts on an integer instruction wider than 128.
    INSTRUCTION: gl.constexpr = 128 if OPERAND.is_int() and WIDTH > 128 else WIDTH
    LAYOUT: gl.constexpr = gl.NVMMADistributedLayout(
        [3, 0], [4, 1], [16, INSTRUCTION, 256 // OPERAND.primitive_bitwidth]
    )
    return gl.zeros([ROWS, WIDTH], gl.int32 if OPERAND.is_int() else gl.float32, LAYOUT)


@gluon.jit
def register_fence(tile: gl.tensor) -> gl.tensor:
    """Force 32-bit values to be computed here, where the compiler would move that and spill."""
    REGISTER: gl.constexpr = "=r,0" if tile.dtype.is_int() else "=f,0"
    return gl.inline_asm_elementwise("", REGISTER, [tile], tile.dtype, is_pure=False, pack=1)


@gluon.jit
def store_epilogue(
    smem: SharedStorage,
    result: gl.tensor,
    epilogue: Epilogue,
    corner: gl.tuple,
    stored: gl.tensor,
    CONSUMER: gl.constexpr,
    CONFIG: gl.constexpr,
) -> gl.tensor:
    """Pass a result to the epilogue warp in subtiles, and return how many it has been given.

    `corner` holds the plane, row and column of the result's first entry.
    """
    plane, top, first_col = corner
    WIDTH: gl.constexpr = result.shape[1]
    if CONFIG.subtile_width < WIDTH:
        left, right = result.reshape(ROWS, 2, WIDTH // 2).permute(0, 2, 1).split()
        stored = store_epilogue(smem, left, epilogue, corner, stored, CONSUMER, CONFIG)
        middle = plane, top, first_col + WIDTH // 2
        return store_epilogue(smem, right, epilogue, middle, stored, CONSUMER, CONFIG)
    else:
        rows = top + gl.arange(0, ROWS, gl.SliceLayout(1, result.type.layout))
        cols = first_col + gl.arange(0, WIDTH, gl.SliceLayout(0, result.type.layout))
        KIND: gl.constexpr = CONFIG.epilogue_kind
        if KIND == "bias" or KIND == "matrix":
            # Otherwise the compiler keeps each column's offset through the main loop, and spills.
            cols = register_fence(cols)
        result = apply_epilogue(result, epilogue, plane, rows[:, None], cols[None, :], KIND)
        slot = CONSUMER * CONFIG.subtiles + stored % CONFIG.subtiles
        mbarrier.wait(smem.results.empty.index(slot), (stored // CONFIG.subtiles & 1) ^ 1)
        smem.subtiles.index(slot).store(result.to(smem.subtiles.dtype))
        if CONFIG.c_by_tma:
            fence_async_shared()
        mbarrier.arrive(smem.results.full.index(slot))
        return stored + 1


@gluon.jit
def _epilogue(
    smem: SharedStorage,
    c: gl.base_value,
    extent: Extent,
    schedule: Schedule,
    CONSUMER: gl.constexpr,
    FORM: gl.constexpr,
    CONFIG: gl.constexpr,
) -> None:
    WIDTH: gl.constexpr = CONFIG.subtile_width
    written = 0
    taken = 0
    work_tile = gl.program_id(0)
    while work_tile < schedule.work_tiles:
        plane, tile_m, tile_n = locate(work_tile, schedule)
        top = (tile_m * CONFIG.consumers + CONSUMER) * ROWS
        for subtile in range(CONFIG.tile_n // WIDTH):
            slot = CONSUMER * CONFIG.subtiles + written % CONFIG.subtiles
            left = tile_n * CONFIG.tile_n + subtile * WIDTH
            mbarrier.wait(smem.results.full.index(slot), written // CONFIG.subtiles & 1)
            if CONFIG.c_by_tma:
                tma_store(c, [plane, top, left], smem.subtiles.index(slot).reshape(c.block_shape))
                tma.store_wait(0)
            else:
                corner = pointers(c, extent, plane, top, left, FORM)
                inside = Extent(extent.rows - top, extent.cols - left, extent.pitch, 0)
                if (inside.rows >= ROWS) & (inside.cols >= WIDTH):
                    _store_unaligned(smem.subtiles, slot, corner, inside, False, CONFIG)
                else:
                    _store_unaligned(smem.subtiles, slot, corner, inside, True, CONFIG)
            mbarrier.arrive(smem.results.empty.index(slot))
            written += 1
        work_tile, taken = next_work_tile(smem, work_tile, taken, CONFIG.epilogue_warps, CONFIG)


@gluon.jit
def _store_unaligned(
    subtiles: gl.shared_memory_descriptor,
    slot: gl.tensor,
    corner: gl.tensor,
    inside: Extent,
    AT_EDGE: gl.constexpr,
    CONFIG: gl.constexpr,
) -> None:
    """Store a subtile entry by entry. `inside` is the part of C from the subtile's corner on.

    Beside the consumers, this warp issues an instruction only every few cycles, so their number is
    what counts. Shifting rows into aligned vectors takes more of them than it saves.
    """
    WIDTH: gl.constexpr = subtiles.shape[2]
    HEIGHT: gl.constexpr = _SWIZZLE_ROWS * CONFIG.epilogue_warps
    STRIPS: gl.constexpr = ROWS // HEIGHT
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [CONFIG.epilogue_warps, 1], [1, 0])
    SHAPE: gl.constexpr = [subtiles.shape[0] * STRIPS, HEIGHT, WIDTH]
    strips = reinterpret(subtiles, subtiles.dtype, SHAPE, subtiles.layout)
    rows = gl.arange(0, HEIGHT, gl.SliceLayout(1, LAYOUT))[:, None]
    cols = gl.arange(0, WIDTH, gl.SliceLayout(0, LAYOUT))[None, :]
    pitch = gl.cast(inside.pitch, gl.int64)
    for strip in range(gl.cdiv(gl.minimum(inside.rows, ROWS), HEIGHT)):
        values = strips.index(slot * STRIPS + strip).load(LAYOUT)
        if AT_EDGE:
            # One comparison an entry. Without the fence, the compiler makes two masks, and spills.
            ends = register_fence(gl.where(rows < inside.rows - strip * HEIGHT, inside.cols, 0))
            gl.store(corner + rows * pitch + cols, values, cols < ends)
        else:
            gl.store(corner + rows * pitch + cols, values)
        corner += HEIGHT * pitch


@gluon.jit
def _call(
    CONSUME: gl.constexpr,
    smem: SharedStorage,
    epilogue: Epilogue,
    schedule: Schedule,
    extras: gl.tuple,
    CONSUMER: gl.constexpr,
    CONFIG: gl.constexpr,
) -> None:
    """`warp_specialize` takes only functions that are named outright."""
    CONSUME(smem, epilogue, schedule, extras, CONSUMER, CONFIG)


@gluon.jit
def run_pipeline(
    CONSUME: gl.constexpr,
    extras: gl.tuple,
    a: gl.base_value,
    bt: gl.base_value,
    c: gl.base_value,
    c_extent: Extent,
    epilogue: Epilogue,
    schedule: Schedule,
    counter: gl.tensor,
    C_FORM: gl.constexpr,
    CONFIG: gl.constexpr,
) -> None:
    """Run the pipeline with CONSUME, which takes `_call`'s other arguments, as its consumers."""
    if CONFIG.epilogue_kind == "residues" or CONFIG.epilogue_kind == "optional":
        schedule = for_chosen_moduli(schedule, epilogue)
    TILES: gl.constexpr = CONFIG.stages * CONFIG.parts
    SUBTILES: gl.constexpr = CONFIG.consumers * CONFIG.subtiles
    RESULT: gl.constexpr = c.dtype if CONFIG.c_by_tma else c.dtype.element_ty
    BITS: gl.constexpr = RESULT.primitive_bitwidth
    SWIZZLE: gl.constexpr = (
        gl.NVMMASharedLayout(LINE_BYTES, BITS, rank=2)
        if CONFIG.c_by_tma
        else gl.SwizzledSharedLayout(128 // BITS, 1, _SWIZZLE_ROWS, [1, 0])
    )
    smem = SharedStorage(
        gl.allocate_shared_memory(a.dtype, [TILES * CONFIG.consumers] + a.block_shape, a.layout),
        gl.allocate_shared_memory(bt.dtype, [TILES] + bt.block_shape, bt.layout),
        _ring(CONFIG.stages, CONFIG.consumers),
        gl.allocate_shared_memory(RESULT, [SUBTILES, ROWS, CONFIG.subtile_width], SWIZZLE),
        _ring(SUBTILES, 1),
        gl.allocate_shared_memory(
            gl.int32, [_WORK_SLOTS, 1], gl.SwizzledSharedLayout(1, 1, 1, [0])
        ),
        _ring(_WORK_SLOTS, 2 * CONFIG.consumers, CONFIG.is_dynamic),
    )
    FEW: gl.constexpr = CONFIG.epilogue_registers
    if CONFIG.consumers == 1:
        gl.warp_specialize(
            [
                (_call, (CONSUME, smem, epilogue, schedule, extras, 0, CONFIG)),
                (_epilogue, (smem, c, c_extent, schedule, 0, C_FORM, CONFIG)),
                (_producer, (smem, a, bt, schedule, counter, CONFIG)),
            ],
            [CONFIG.epilogue_warps, 1],
            [FEW, FEW],
        )
    else:
        gl.warp_specialize(
            [
                (_call, (CONSUME, smem, epilogue, schedule, extras, 0, CONFIG)),
                (_call, (CONSUME, smem, epilogue, schedule, extras, 1, CONFIG)),
                (_epilogue, (smem, c, c_extent, schedule, 0, C_FORM, CONFIG)),
                (_epilogue, (smem, c, c_extent, schedule, 1, C_FORM, CONFIG)),
                (_producer, (smem, a, bt, schedule, counter, CONFIG)),
            ],
            [4, CONFIG.epilogue_warps, CONFIG.epilogue_warps, 1],
            [CONFIG.consumer_registers, FEW, FEW, FEW],
        )
