#!/usr/bin/env bash
# Ragged shapes, and the repair, under compute-sanitizer from the CUDA toolkit.
# An argument narrows the tests, as pytest's -k does: benchmarks/memcheck.sh complex
# PyTorch's caching allocator would hide an access that strays into a neighbouring tensor.
ours='naive_product|portable_product|pack_operands|tensor_product|reduce_partials'
ours+='|decompose_operands|split_product|portable_split_product|repair_tiles|mirror_lower'
ours+='|sum_slabs|finish_norms|screen_operands|sample_magnitudes|grade_tiles|choose_moduli'
ours+='|convert_operand|rebuild_product|separate_parts|repair_product'
PYTORCH_NO_CUDA_MEMORY_CACHING=1 exec compute-sanitizer --tool memcheck --error-exitcode 1 \
    --kernel-name "regex=$ours" python -m pytest -v tests/kernels/test_{,wide_}on_gpu.py \
    -k "(ragged or fused or odd or transpose or (trustworthy and wide)) and ${1:-test}"
