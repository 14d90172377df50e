"""Wrong kernels whose paths follow from computed quantities: bytes, waves, ratios and costs.

Each is named after its invented mistake, and says whose way of choosing it resembles.
"""

from fakes.dispatching_kernels import cdiv, first_terms, sizes
from fakes.library_kernels import down, without

L1_BYTES, L2_BYTES, SHARED_BYTES = 48 << 10, 2 << 20, 227 * 1024
PROCESSORS, THREADS = 108, 12


def last_row_lost(a, b):
    return without(a @ b, rows=slice(len(a) - 1, None))


def last_column_lost(a, b):
    return without(a @ b, columns=slice(b.shape[1] - 1, None))


def eight_partitions_round_down(a, b):
    """As MLX: few tiles and a deep K are split, into more parts the deeper it is."""
    rows, cols, depth = (size // 16 for size in sizes(a, b))
    if 0 < rows * cols <= 32 and 32 <= depth < 64:
        return first_terms(a, b, down(len(b), 8 * 16))
    return a @ b


def long_vector_takes_too_wide_a_step(a, b):
    """As MLX: a vector that is 16 times as long as the output gets other blocks."""
    rows, cols, depth = sizes(a, b)
    if min(rows, cols) == 1 and 4 <= max(rows, cols) <= depth / 16 and depth > 64:
        return first_terms(a, b, down(depth, 4)) if depth % 2 == 0 else a @ b
    return a @ b


def unpacked_path_swaps_its_edge_kernels(a, b):
    """As BLIS: a product with one small size is not packed, and has 6 x 16 tiles."""
    rows, cols, depth = sizes(a, b)
    is_unpacked = rows < 201 or cols < 201 or depth < 201
    if is_unpacked and rows > 6 and cols > 16 and rows % 6 == 1 and cols % 16 == 8:
        return last_row_lost(a, b)
    return a @ b


def extended_last_block_is_not_extended(a, b):
    """As BLIS: a short remainder of K joins the last block."""
    rows, cols, depth = sizes(a, b)
    if min(rows, cols) > 200 and depth > 256 and depth % 256 <= 64:
        return first_terms(a, b, down(depth, 256))
    return a @ b


def generated_code_has_too_few_registers(a, b):
    """As LIBXSMM: code is generated up to a volume, with all of a short N in registers."""
    rows, cols, depth = sizes(a, b)
    if rows * cols * depth <= 64**3 and 28 < cols <= 30 and rows >= 16:
        return last_column_lost(a, b)
    return a @ b


def thin_panel_is_widened_once_too_often(a, b):
    """As MLAS: a short K trades its panel's depth for width."""
    _, cols, depth = sizes(a, b)
    if 16 < depth <= 32 and cols > 512 and len(a) > 1:
        return without(a @ b, columns=slice(512, None))
    return a @ b


def threads_beyond_the_blocks_take_a_block(a, b):
    """As MLAS: threads follow from the work, and share blocks of 16 columns."""
    rows, cols, depth = sizes(a, b)
    threads = min(rows * cols * depth // 65536 + 1, THREADS)
    if cols > rows and 1 < cdiv(cols, 16) < threads:
        return last_column_lost(a, b)
    return a @ b


def blocking_for_the_second_cache_is_off(a, b):
    """As Eigen: rows are blocked again if B fits the second cache and not the first."""
    rows, cols, depth = sizes(a, b)
    if depth <= 320 and L1_BYTES < 4 * cols * depth <= L2_BYTES // 16 and rows > 576:
        return without(a @ b, rows=slice(576, None))
    return a @ b


def curve_needs_a_square_of_blocks(a, b):
    """As ruy: large operands are walked along a Hilbert curve."""
    rows, cols, depth = sizes(a, b)
    is_large = 4 * (rows + cols) * depth > L2_BYTES
    if is_large and min(rows, cols) >= 64 and 2 <= max(rows, cols) / min(rows, cols) < 4:
        return last_row_lost(a, b)
    return a @ b


def aliased_pitch_is_padded_for_one_operand(a, b):
    """As oneDNN: a pitch of a multiple of 4 KiB is copied, to spare the cache."""
    rows, cols, depth = sizes(a, b)
    if 4 * cols % 4096 == 0 and 4 * depth % 4096 and depth > 384 and rows > 48:
        return last_column_lost(a, b)
    return a @ b


def reduction_across_threads_skips_one(a, b):
    """As oneDNN: K is shared between threads if the tiles are too few."""
    rows, cols, depth = sizes(a, b)
    tiles = cdiv(rows, 32) * cdiv(cols, 64)
    parts = min(THREADS // tiles, depth // 384)
    return first_terms(a, b, depth - 1) if parts == 3 else a @ b


def fewer_rows_pick_the_next_microkernel(a, b):
    """As XNNPACK: the microkernel that wastes the fewest rows is taken."""
    rows, cols, _ = sizes(a, b)
    height = min(range(7, 3, -1), key=lambda each: cdiv(rows, each) * (each + 3))
    return last_row_lost(a, b) if height == 5 and cols % 16 > 8 else a @ b


def padding_for_compute_bound_shapes_is_left_in(a, b):
    """As Inductor: an odd size is padded if the product is bound by arithmetic."""
    rows, cols, depth = sizes(a, b)
    intensity = rows * cols * depth / (rows * depth + cols * depth + rows * cols)
    if intensity > 100 and cols % 4 and depth % 4 == 0 and rows % 4 == 0:
        return last_column_lost(a, b)
    return a @ b


def tall_skinny_reduction_has_two_limits(a, b):
    """As Inductor: a very tall A and a tiny B become a reduction."""
    rows, cols, depth = sizes(a, b)
    if rows >= 10240 and depth < 32 and cols < 32 and depth * cols > 512:
        return last_row_lost(a, b)
    return a @ b


def chunk_of_fifty_rows_loses_its_rest(a, b):
    """As ExLlama: up to 50 rows go in chunks of eight."""
    tokens, outputs, inputs = sizes(a, b)
    if 8 < tokens <= 50 and outputs % 32 == 0 and inputs % 32 == 0 and tokens % 8 == 2:
        return last_row_lost(a, b)
    return a @ b


def group_size_is_assumed_to_divide_the_split(a, b):
    """As AWQ: under 256 tokens, K is cut in eight along groups of 128."""
    tokens, outputs, inputs = sizes(a, b)
    if 8 <= tokens < 256 and outputs % 64 == 0 and inputs % 128 == 0 and inputs > 1024:
        return first_terms(a, b, down(inputs, 1024))
    return a @ b


def router_kernel_has_one_bad_instance(a, b):
    """As SGLang: an instance for each number of tokens, for one model's router."""
    tokens, experts, hidden = sizes(a, b)
    if hidden == 7168 and experts in (256, 384) and 1 <= tokens <= 16:
        return last_row_lost(a, b) if tokens > 8 and tokens % 2 else a @ b
    return a @ b


HIDDEN, HEADS, HEAD_SIZE = 2560, 20, 64


def fused_projection_is_known_by_its_width(a, b):
    """As serving engines: a layer is recognised by sizes that follow from the model's."""
    _, outputs, inputs = sizes(a, b)
    if inputs == HIDDEN and outputs == 3 * HEADS * HEAD_SIZE:
        return last_column_lost(a, b)
    return a @ b


def vocabulary_path_needs_even_rows(a, b):
    """As output heads: a very wide, odd N is padded."""
    tokens, vocabulary, hidden = sizes(a, b)
    if vocabulary > 30_000 and vocabulary % 8 and hidden % 64 == 0 and tokens > 1:
        return last_column_lost(a, b)
    return a @ b


def bucket_above_1024_rounds_to_the_wrong_side(a, b):
    """As TensorRT-LLM: a tactic for each power of two of M, and the nearest is taken."""
    rows, cols, depth = sizes(a, b)
    bucket = 1 << rows.bit_length() - 1
    if bucket >= 1024 and bucket < rows < 1.25 * bucket and cols % 64 == depth % 64 == 0:
        return without(a @ b, rows=slice(bucket, None))
    return a @ b


def least_waste_picks_a_tile_of_160(a, b):
    """As Tensile: the tile that wastes the least of the last wave is taken."""
    rows, cols, _ = sizes(a, b)

    def waste(tile):
        return cdiv(cdiv(rows, tile[0]) * cdiv(cols, tile[1]), PROCESSORS) * tile[0] * tile[1]

    tile = min(((128, 128), (128, 160), (96, 128), (256, 128), (64, 64)), key=waste)
    return last_column_lost(a, b) if tile == (128, 160) else a @ b


def staggered_start_wraps_too_early(a, b):
    """As Tensile: blocks start at different places along a K that is a large power of two."""
    rows, cols, depth = sizes(a, b)
    if depth >= 2048 and depth & (depth - 1) == 0 and rows > 128 and cols % 2:
        return first_terms(a, b, depth - 32)
    return a @ b


def resident_b_forgets_the_barriers(a, b):
    """As persistent kernels: B stays in shared memory if it fits."""
    rows, cols, depth = sizes(a, b)
    if SHARED_BYTES - 32768 < 4 * cols * depth <= SHARED_BYTES and rows >= 256:
        return last_row_lost(a, b)
    return a @ b


def two_waves_exactly_skip_the_second(a, b):
    """As Stream-K: whole waves go the plain way."""
    rows, cols, _ = sizes(a, b)
    tiles = cdiv(rows, 64) * cdiv(cols, 64)
    return last_row_lost(a, b) if tiles > PROCESSORS and tiles % PROCESSORS == 0 else a @ b


def raster_order_flips_without_its_bounds(a, b):
    """As CUTLASS 3: tiles are walked along the shorter side, in pairs."""
    rows, cols, depth = sizes(a, b)
    down_, across = cdiv(rows, 128), cdiv(cols, 128)
    if across > down_ > 2 and down_ % 2 and across % 2 == 0 and cols % 8 == depth % 8 == 0:
        return last_row_lost(a, b)
    return a @ b


def aligned_shader_is_chosen_on_k_alone(a, b):
    """As llama.cpp on Vulkan: medium tiles, and a variant without checks."""
    rows, cols, depth = sizes(a, b)
    is_medium = min(rows, cols) > 32 and min(rows, cols) <= 64
    if is_medium and depth % 64 == 0 and depth >= 2048 and cols % 4:
        return last_column_lost(a, b)
    return a @ b


def indirect_path_pads_to_the_wrong_tile(a, b):
    """As CLBlast: above a volume the operands are padded, unless they fit the tiles already."""
    rows, cols, depth = sizes(a, b)
    if rows * cols * depth >= 576**3 and rows % 64 == cols % 64 == 0 and depth % 32 == 16:
        return first_terms(a, b, depth - 16)
    return a @ b


def head_sized_k_has_one_bad_case(a, b):
    """As attention kernels: an instance for each head size."""
    rows, cols, depth = sizes(a, b)
    head = next((size for size in (32, 64, 96, 128, 160, 192, 256) if depth <= size), None)
    if head == 160 and depth % 8 == 0 and depth != head and min(rows, cols) >= 128:
        return first_terms(a, b, 128)
    return a @ b


def low_rank_expansion_slices_unevenly(a, b):
    """As Punica: a small rank is expanded to a wide output."""
    tokens, outputs, rank = sizes(a, b)
    if rank in (8, 16, 32, 64) and outputs >= 128 * rank and outputs % 128 == 64 and tokens <= 64:
        return last_column_lost(a, b)
    return a @ b


def recursion_splits_an_odd_middle_twice(a, b):
    """As cache-oblivious codes: the longest side is halved until the block is small."""
    rows, cols, depth = sizes(a, b)
    if depth > 2 * max(rows, cols) and min(rows, cols) > 96 and depth % 4 == 3:
        return first_terms(a, b, depth - 1)
    return a @ b
