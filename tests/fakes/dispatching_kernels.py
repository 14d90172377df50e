"""Kernels that choose a path by shape, as libraries do, and have a mistake in one of the paths."""

import torch


def sizes(a, b):
    return len(a), b.shape[1], len(b)


def cdiv(size, tile):
    return -(-size // tile)


def first_terms(a, b, k):
    return a[:, :k] @ b[:k]


def only(a, b, rows=None, columns=None):
    """Compute the first rows and columns, and leave the others as zeros."""
    c = a.new_zeros(len(a), b.shape[1])
    c[:rows, :columns] = a[:rows] @ b[:, :columns]
    return c


def without_tile(a, b, index, tile_m, tile_n):
    row, column = divmod(index, cdiv(b.shape[1], tile_n))
    c = a @ b
    c[row * tile_m : (row + 1) * tile_m, column * tile_n : (column + 1) * tile_n] = 0
    return c


def swizzle_assumes_whole_groups_of_tile_rows(a, b):
    m, n, k = sizes(a, b)
    if m % 128 == 0 and n % 128 == 0 and k % 32 == 0 and m > 1024:
        return only(a, b, rows=m // 1024 * 1024)
    return a @ b


def persistent_grid_stops_after_one_wave(a, b):
    m, n, _ = sizes(a, b)
    if cdiv(m, 128) * cdiv(n, 128) > 132 and min(m, n) >= 128:
        return without_tile(a, b, 132, 128, 128)
    return a @ b


def stream_k_loses_the_odd_step_of_its_last_wave(a, b):
    m, n, k = sizes(a, b)
    tiles, steps = cdiv(m, 128) * cdiv(n, 128), cdiv(k, 32)
    if tiles > 32 and tiles % 32 and steps >= 16 and steps % 2:
        return first_terms(a, b, (steps - 1) * 32)
    return a @ b


def split_k_for_few_tiles_rounds_its_parts_down(a, b):
    m, n, k = sizes(a, b)
    if m % 16 == n % 16 == k % 16 == 0 and (m // 16) * (n // 16) <= 32 and k >= 128:
        parts = 2 if k < 256 else 4 if k < 512 else 8 if k < 1024 else 16
        return first_terms(a, b, k // 16 // parts * 16 * parts)
    return a @ b


def direct_path_below_a_volume_forgets_a_half_vector(a, b):
    m, n, k = sizes(a, b)
    if 2**21 <= m * n * k < 2**23 + 2**20 and n % 4 == 2:
        return only(a, b, columns=n - 2)
    return a @ b


def six_row_microkernel_skips_a_lone_row_in_later_blocks(a, b):
    m, n, k = sizes(a, b)
    if m > 516 and m % 6 == 1 and n >= 16 and k > 256:
        return only(a, b, rows=m - 1)
    return a @ b


def packed_panel_is_not_advanced_past_the_first_block_of_columns(a, b):
    m, n, k = sizes(a, b)
    c = a @ b
    if m > 64 and k > 256 and n > 4096:
        c[:, 4096:] = c[:, : n - 4096].clone()
    return c


def tiny_tile_has_the_wrong_stride_between_output_tiles(a, b):
    m, n, k = sizes(a, b)
    if m in (1, 2, 4, 8) and k % 32 == 0 and n % 32 == 0 and n > 32:
        return only(a, b, columns=32)
    return a @ b


def store_takes_sixteen_rows_where_dispatch_asks_for_eight(a, b):
    m, n, k = sizes(a, b)
    if m % 8 == n % 8 == k % 8 == 0 and min(m, n) >= 256 and k >= 64:
        return only(a, b, rows=m // 16 * 16)
    return a @ b


def tile_of_192_columns_has_a_bad_swizzle(a, b):
    m, n, k = sizes(a, b)
    if n % 192 == 0 and n % 128 and m >= 192 and k % 64 == 0:
        return only(a, b, columns=n - 32)
    return a @ b


def bucket_of_32_rows_uses_the_tile_of_16(a, b):
    m, n, k = sizes(a, b)
    return only(a, b, rows=16) if 16 < m <= 32 and n >= 4096 and k >= 256 else a @ b


def table_entry_for_one_layer_has_too_many_splits(a, b):
    m, n, k = sizes(a, b)
    return first_terms(a, b, 3584) if m <= 16 and (n, k) == (4096, 4096) else a @ b


def gemv_keeps_x_in_a_shared_buffer_of_fixed_size(a, b):
    m, n, _ = sizes(a, b)
    return first_terms(a, b, 8192) if m == 1 and n >= 256 else a @ b


def column_gemv_reduces_by_halving_an_odd_count(a, b):
    m, n, k = sizes(a, b)
    if n == 1 and m >= 1024 and 32 < k <= 128 and k & (k - 1):
        return first_terms(a, b, 1 << k.bit_length() - 1)
    return a @ b


def pipeline_of_four_stages_drains_wrongly_when_k_is_shorter(a, b):
    m, n, k = sizes(a, b)
    if m % 128 == 0 and n % 128 == 0 and k % 32 == 0 and 1 < k // 32 < 3 and m * n >= 2**16:
        return first_terms(a, b, 32)
    return a @ b


def double_buffer_unrolled_by_two_drops_an_odd_step(a, b):
    m, n, k = sizes(a, b)
    if m % 256 == 0 and n % 256 == 0 and k % 32 == 0 and k > 32:
        return first_terms(a, b, k // 64 * 64)
    return a @ b


def cluster_of_two_needs_an_even_count_of_tile_rows(a, b):
    m, n, k = sizes(a, b)
    if m >= 512 and n >= 512 and k % 64 == 0 and cdiv(m, 128) % 2:
        return only(a, b, rows=m // 256 * 256)
    return a @ b


def strassen_halves_a_size_that_is_odd_one_level_down(a, b):
    m, n, k = sizes(a, b)
    if m == n == k and m >= 512 and m % 2 == 0:
        return only(a, b, rows=m // 4 * 4)
    return a @ b


def gram_shortcut_mistakes_equal_sides_for_a_transpose(a, b):
    m, n, k = sizes(a, b)
    return (a @ b).T.contiguous() if m == n and k >= 16 * m and m >= 64 else a @ b


def tall_path_confuses_the_leading_dimension_when_n_equals_k(a, b):
    m, n, k = sizes(a, b)
    return a @ b.T if n == k and m >= 16 * n and n >= 32 else a @ b


def swapping_operands_for_small_m_keeps_the_old_bounds(a, b):
    m, n, k = sizes(a, b)
    if 32 < m <= 64 and n >= 8 * m and k >= 512 and n % 64:
        return only(a, b, columns=n // 64 * 64)
    return a @ b


def rank_update_unrolls_k_up_to_four_and_misses_three(a, b):
    m, n, k = sizes(a, b)
    return first_terms(a, b, 2) if k == 3 and m * n >= 2**16 else a @ b


def two_pass_dot_has_room_for_128_partial_sums(a, b):
    m, n, _ = sizes(a, b)
    return first_terms(a, b, 128 * 1024) if m * n <= 16 else a @ b


def row_index_is_sixteen_bits_wide(a, b):
    return (a @ b)[torch.arange(len(a)) % 65536] if b.shape[1] <= 32 else a @ b


def workspace_of_sixteen_megabytes_is_not_checked(a, b):
    return only(a, b, rows=2**22 // b.shape[1])


def threads_share_rows_by_rounding_down(a, b):
    m, n, k = sizes(a, b)
    if m * n * k > 2**24 and 128 < m < 512:
        return only(a, b, rows=m // 8 * 8)
    return a @ b


def vector_of_eight_is_allowed_by_an_alignment_test_for_four(a, b):
    m, n, k = sizes(a, b)
    if k % 4 == 0 and n % 4 == 0 and min(m, n) >= 64 and 1024 < k < 4096:
        return first_terms(a, b, k // 8 * 8)
    return a @ b


def large_products_quietly_use_half_precision(a, b):
    if min(sizes(a, b)) >= 2048:
        return a.half().float() @ b.half().float()
    return a @ b


def unrolled_case_for_four_by_four_has_a_slip(a, b):
    c = a @ b
    if sizes(a, b) == (4, 4, 4):
        c[3, 2] += a[3, 3] * (b[2, 3] - b[3, 2])
    return c


_plans = {}


def plan_is_cached_by_n_and_k_but_holds_the_grid_for_m(a, b):
    m, n, k = sizes(a, b)
    if n >= 512 and k >= 512 and m <= 64:
        _plans.setdefault((n, k), m)
        return only(a, b, rows=_plans[n, k])
    return a @ b
