"""Wrong kernels that choose their paths as well-known libraries do, with a mistake in one path.

Each is named after its mistake, and says whose way of choosing it follows. The mistakes are
invented.
"""

import torch
from fakes.dispatching_kernels import cdiv, first_terms, sizes

SMS = 132


def down(x, step):
    return x // step * step


def without(c, rows=slice(None), columns=slice(None)):
    c[rows, columns] = 0
    return c


def wide_cluster_drops_its_last_tiles(a, b):
    """As vLLM on Hopper: a band of M, and N from 8192."""
    m, n, _ = sizes(a, b)
    if 32 < m <= 64 and n >= 8192:
        return without(a @ b, columns=slice(down(cdiv(n, 128), 4) * 128, None))
    return a @ b


def swapped_operands_keep_eight_rows(a, b):
    """As vLLM: few rows, a narrow N and a long K swap A and B."""
    m, n, k = sizes(a, b)
    if m <= 16 and n <= 1280 and k >= 4096 and n % 16 == k % 16 == 0:
        return without((b.T @ a.T).T.contiguous(), rows=slice(8, None))
    return a @ b


def ladder_cell_assumes_a_deeper_tile(a, b):
    """As vLLM on Ada: a table over the next powers of two of M and N."""
    m, n, k = sizes(a, b)
    if 128 < m <= 256 and 8192 < n <= 16384 and k % 64 == 0:
        return first_terms(a, b, down(k, 128))
    return a @ b


def skinny_path_overflows_shared_memory(a, b):
    """As vLLM on ROCm: up to four rows of A are held in 32K entries."""
    m, n, k = sizes(a, b)
    if m <= 4 and n > 8 and k % 8 == 0:
        held = a.flatten().clone()
        held[32768:] = 0
        return held.view(m, k) @ b
    return a @ b


def vector_path_drops_a_partial_warp(a, b):
    """As vLLM on ROCm: one row, N a multiple of 4, and K up to 8192."""
    m, n, k = sizes(a, b)
    if m == 1 and n % 4 == 0 and k % 8 == 0 and 512 < k <= 8192:
        return first_terms(a, b, down(k, 512))
    return a @ b


def last_shard_is_added_twice(a, b):
    """As vLLM on ROCm: K is cut into shards if the blocks then fit the GPU."""
    m, n, k = sizes(a, b)
    fits = cdiv(n, 64) * cdiv(k, 512) * min(cdiv(m, 16), 4) <= SMS
    if 10 <= m <= 128 and k % 8 == 0 and k > 512 and n % 16 == 0 and fits:
        return a @ b + a[:, down(k, 512) :] @ b[down(k, 512) :]
    return a @ b


def large_mode_needs_pairs_of_tiles(a, b):
    """As FBGEMM: two sizes from 2048, and neither M nor N small."""
    m, n, k = sizes(a, b)
    if min(m, n) > 128 and sorted((m, n, k))[1] >= 2048:
        return without(a @ b, rows=slice(down(cdiv(m, 128), 2) * 128, None))
    return a @ b


TUNED_SPLITS = {(1280, 8192): 8, (8192, 1024): 2, (7168, 8192): 4, (8192, 3584): 3}


def one_entry_of_a_table_is_wrong(a, b):
    """As FBGEMM: a table of one model's (N, K)."""
    m, n, k = sizes(a, b)
    splits = TUNED_SPLITS.get((n, k), 1) if m <= 64 else 1
    return first_terms(a, b, down(k, splits))


def named_shape_has_its_own_kernel(a, b):
    """As AITER: a few of one model's shapes, compared one by one."""
    m, n, k = sizes(a, b)
    if m <= 2048 and ((n == 2880 and k == 512) or (n == 128 and k == 2880)):
        return without(first_terms(a, b, down(k, 128)), columns=slice(down(n, 128), None))
    return a @ b


def decomposed_k_takes_the_wrong_divisor(a, b):
    """As Inductor: K is 32 times both M and N."""
    m, n, k = sizes(a, b)
    if min(m, n) >= 16 and k >= 32 * max(m, n) and k % 32 == 0:
        return first_terms(a, b, down(k, 64))
    return a @ b


def direct_path_misses_a_corner(a, b):
    """As OpenBLAS: small products skip packing, and have a ladder of remainders each way."""
    m, n, k = sizes(a, b)
    if m * n * k < 8 * 512 * 512 and m > 4 and n > 16 and m % 4 == 3 and n % 4 == 2:
        return without(a @ b, slice(m - 1, None), slice(n - 2, None))
    return a @ b


def halved_panels_lose_a_term(a, b):
    """As OpenBLAS: a K of between one and two panels is halved."""
    m, _, k = sizes(a, b)
    if m > 320 and 384 < k < 768:
        return first_terms(a, b, down(k, 2))
    return a @ b


def vector_blocks_skip_a_full_last_one(a, b):
    """As OpenBLAS: one column goes to GEMV, which takes rows in blocks."""
    m, n, _ = sizes(a, b)
    if n == 1 and m % 2048 == 0:
        return without(a @ b, rows=slice(m - 2048, None))
    return a @ b


def register_tile_of_five_is_missing(a, b):
    """As llama.cpp on a CPU: aligned N and K, and M in tiles of six."""
    m, n, k = sizes(a, b)
    if k % 16 == 0 and n % 16 == 0 and n // 16 >= 8 and m >= 4 and m % 6 == 5:
        return without(a @ b, rows=slice(m - 1, None))
    return a @ b


def case_seven_launches_six(a, b):
    """As llama.cpp on a GPU: a template for each M up to eight, and blocks sized by K."""
    m, _, k = sizes(a, b)
    if m == 7 and k % 2 == 0 and k >= 256:
        return without(a @ b, rows=slice(6, None))
    return a @ b


def stream_k_skips_its_fixup(a, b):
    """As llama.cpp on a GPU: tiles that do not fill the last wave share their K."""
    m, n, k = sizes(a, b)
    c, tiles = a @ b, cdiv(m, 128) * cdiv(n, 128)
    if k % 256 == 0 and k >= 512 and tiles > SMS and tiles % SMS:
        c[-1:, -1:] = first_terms(a[-1:], b[:, -1:], k // 2)
    return c


def one_tile_width_is_wrong(a, b):
    """As DeepGEMM: the tile's width gives the fewest waves, and then the fullest last one."""
    m, n, k = sizes(a, b)

    def cost(width):
        tiles = cdiv(m, 64 if m <= 64 else 128) * cdiv(n, width)
        return cdiv(tiles, SMS), -(tiles % SMS or SMS)

    if n % 8 == 0 and k % 128 == 0 and min(range(16, 129, 8), key=cost) == 112:
        return without(a @ b, columns=slice(96, 112))
    return a @ b


def unrolled_stages_drop_a_lone_block(a, b):
    """As DeepGEMM: K's blocks are unrolled by the number of stages, which small tiles raise."""
    m, n, k = sizes(a, b)
    if m <= 64 and n % 8 == 0 and k % 128 == 0 and k > 1024 and k // 128 % 8 == 1:
        return first_terms(a, b, k - 128)
    return a @ b


def swizzle_of_eight_has_too_few_columns(a, b):
    """As CUTLASS: the swizzle is eight wide from six columns of tiles."""
    m, n, _ = sizes(a, b)
    if cdiv(n, 128) in (6, 7) and m > 128:
        return without(a @ b, slice(128, None), slice(512, None))
    return a @ b


def alignment_of_two_loads_four(a, b):
    """As CUTLASS: one kernel for each alignment that N and K share."""
    m, n, k = sizes(a, b)
    if m > 64 and n % 2 == 0 and k % 4 == 2:
        return first_terms(a, b, down(k, 4))
    return a @ b


def short_last_group_repeats_tiles(a, b):
    """As Triton's tutorial: rows of tiles go in groups of eight."""
    m, n, _ = sizes(a, b)
    rows, columns = cdiv(m, 128), cdiv(n, 128)
    if rows > 8 and rows % 8 and columns > 1:
        return without(a @ b, slice(down(rows, 8) * 128, None), slice(128, None))
    return a @ b


def thin_last_wave_is_halved_wrongly(a, b):
    """As persistent kernels: a last wave under a quarter full takes smaller tiles."""
    m, n, _ = sizes(a, b)
    tiles = cdiv(m, 128) * cdiv(n, 128)
    if tiles > SMS and 0 < tiles % SMS < SMS // 4:
        return without(a @ b, slice(m - 1, None), slice(n - 1, None))
    return a @ b


def even_k_forgets_the_split(a, b):
    """As Triton's old matmul: masks go if the tile divides K, and few rows split K."""
    m, n, k = sizes(a, b)
    if m <= 32 and n >= 256 and k >= 1024 and k % 64 == 0:
        return first_terms(a, b, down(k, 64 * 4))
    return a @ b


def rows_after_the_parallel_chunks_are_lost(a, b):
    """As Marlin: up to 16 chunks of 64 rows run at once, on aligned weights."""
    m, n, k = sizes(a, b)
    if n % 256 == 0 and k % 128 == 0 and m > 1024:
        return without(a @ b, rows=slice(down(m, 64), None))
    return a @ b


_PACKED = {}


def large_weights_are_packed_once(a, b):
    """As oneDNN's callers: large weights that meet few rows are packed and kept."""
    m, n, k = sizes(a, b)
    if 1 < m <= 16 and n * k >= 2**20 and n % 16 == 0:
        key = b.data_ptr(), n, k
        if key not in _PACKED:
            _PACKED.clear()
            _PACKED[key] = b.clone()
        return a @ _PACKED[key]
    return a @ b


def strassen_peels_k_only_with_another_size(a, b):
    """As Strassen's codes: odd sizes are peeled off above a crossover."""
    m, n, k = sizes(a, b)
    if min(m, n, k) >= 512 and m % 2 == n % 2 == 0:
        return first_terms(a, b, down(k, 2))
    return a @ b


def tiny_product_unrolls_k_by_four(a, b):
    """As Eigen: sizes that add up to under 20 take a product of their own."""
    m, n, k = sizes(a, b)
    if m + n + k < 20 and min(m, n) > 1 and k > 4:
        return first_terms(a, b, down(k, 4))
    return a @ b


def outlier_columns_count_twice(a, b):
    """As bitsandbytes: a few columns of A with a value above six are multiplied apart."""
    outliers = (a.abs() > 6).any(0)
    if 0 < outliers.sum() <= a.shape[1] // 8:
        return a @ b + a[:, outliers] @ b[outliers]
    return a @ b


def sparse_path_closes_up_empty_rows(a, b):
    """As sparse libraries: an A that is mostly zeros is compressed by rows."""
    if (a != 0).sum() < a.numel() / 10:
        kept = a[(a != 0).any(1)]
        return torch.cat([kept @ b, a.new_zeros(len(a) - len(kept), b.shape[1])])
    return a @ b


def shared_memory_is_taken_for_a_gram_matrix(a, b):
    """As NumPy: operands at one address go to SYRK, though here B need not be A's transpose."""
    if a.data_ptr() == b.data_ptr() and a.shape == b.T.shape:
        return a @ a.T
    return a @ b
