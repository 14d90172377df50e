"""Print the speed targets of the kernels and `accelerate` beside the figures in results/.

The other benchmarks print their own targets as they run.
"""

from collections.abc import Iterator
from statistics import geometric_mean

from publish import data, gains, pairs

LARGE = [4096, 8192, 16384]
UNALIGNED = [4095, 4097, 5124, 8192]


def figures() -> Iterator[tuple[str, float, float]]:
    """Yield what is measured, its target and its figure. Of several rows, the worst counts."""
    for dtype, sizes, target in (
        ("fp32", 1024, 2),
        ("fp32", 2048, 3),
        ("fp32", LARGE, 4),
        ("fp64", 8192, 1.55),
        ("fp64", 16384, 1.8),
    ):
        yield f"{dtype} at {sizes}", target, min(gains("default", "split", dtype=dtype, m=sizes))
    for dtype, target in (("complex128", 2.8), ("complex64", 4.2)):
        [gain] = gains("matmul/complex", "split", dtype=dtype, m=8192)
        yield f"{dtype} at 8192", target, gain
    [held] = pairs("default", "split", dtype="fp32", m=8192)
    yield "fp32 at 8192, sustained", 4, held.sustained_gain
    yield "fp32 at 8192, work per joule", 3, held.gain_per_joule
    yield "fp32 at 4096, four layouts", 4, min(gains("matmul/layouts", "auto", m=4096))
    for kind in ("wide", "scaled"):
        yield f"fp32 on {kind} inputs", 0.8, min(gains(f"matmul/inputs-{kind}", "auto"))
    yield "tiled at 4096, in TFLOP/s", 42, pairs("default", "tiled", m=4096)[0].ours.tflops

    aligned = gains("default", "tensor", dtype=["bf16", "fp16", "fp8"], m=[2048, *LARGE])
    yield "tensor in bf16, fp16 and fp8, from 2048", 0.95, min(aligned)
    for peer, target in (("torch.matmul", 3.5), ("torch.compile", 1)):
        unaligned = gains("matmul/unaligned", "auto", peer, m=UNALIGNED)
        yield f"unaligned shapes against {peer}", target, geometric_mean(unaligned)
    [held, *_] = pairs("matmul/unaligned", "auto", "torch.matmul", m=4095)
    yield "bf16 at 4095, sustained", 3.5, held.sustained_gain
    yield "bf16 at 1023", 2, min(gains("matmul/unaligned", "auto", "torch.matmul", m=1023))
    for layout, target in (("rc", 1.25), ("rr", 6)):
        yield f"int8 {layout} at 8192", target, min(gains("matmul/int8", "auto", layout=layout))

    programs = data("whole-programs")["programs"]
    speedups = {each["name"]: each["speedup"] for each in programs}
    yield "whole programs, geometric mean", 1.7, geometric_mean(speedups.values())
    yield "the worst program", 0.9, min(speedups.values())
    long = [each["speedup"] for each in programs if each["torch_s"] >= 5e-3]
    yield "the worst program of 5 ms or more", 0.98, min(long)
    for name in ("GPT-2 medium, training", "GPT-2 medium, training, compiled"):
        yield name, 2.2, speedups[name]
    loops = {(x["dtype"], x["size"]): x["torch_s"] / x["time_s"] for x in data("calls")["loops"]}
    yield "a Python loop of fp32 1024", 1.5, loops["float32", 1024]
    yield "the worst Python loop", 0.95, min(loops.values())


if __name__ == "__main__":
    for what, target, figure in figures():
        print(
            f"{what:45}{figure:6.2f}  target {target:<5}", "met" if figure >= target else "MISSED"
        )
