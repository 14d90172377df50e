"""The meaning of each term that a report uses, for a reader who has no manual."""

import re
from collections.abc import Iterable, Iterator

from gemmeter.records.run import Run
from gemmeter.render.blocks import Block, Bullets, Code, Figure, Section, Table, facts
from gemmeter.render.names import kernel_descriptions
from gemmeter.stats.grouping import grouped

# A term is explained if the report has it, or one of the words after its first comma.
_MEASURES = {
    "product, products, shape": (
        "A product is one matrix multiplication (GEMM). Its shape MxNxK means an M by K matrix "
        "times a K by N one. A single number is the side of a square, and (x8) a batch of 8."
    ),
    "row, rows": "One kernel, measured on one shape and number type.",
    "layout, rc, cr, cc": (
        "How A and then B lie in memory: r is row-major and c is column-major. Unmarked is rr."
    ),
    "fused, alpha, beta, bias": (
        "The call computes alpha·A·B + beta·C + bias in one go. Only the product counts as work."
    ),
    "TFLOP/s, GFLOP/s, TOP/s, GOP/s": (
        "Trillions (G: billions) of floating-point operations a second, or OP/s for integers. A "
        "product has 2·M·N·K of them, and a complex one four times as many."
    ),
    "GFLOP/J": "Billions of operations for each joule, which equals GFLOP/s for each watt.",
    "GB/s": "Gigabytes a second. For a row, the operands and the result count once each.",
    "peak": (
        "For speed, the most that the hardware could do in that type at its highest clock, "
        "without sparsity. For power or temperature, the highest reading."
    ),
    "vs vendor, vs naive, speed-up": "How many times as fast as the other. Above 1 is faster.",
    "95%, interval, intervals": (
        "The range that holds the true figure with 95% confidence. ± gives its reach."
    ),
    "tie": "The interval rules out a difference that would matter.",
    "cannot tell, unclear": "The measurements are too noisy or too few to decide either way.",
    "error": (
        "The relative error: the norm of the difference from an FP64 reference, over that "
        "reference's norm. FP32 reaches about 1e-6."
    ),
    "bits": "The error as a precision. A result that is only rounded to fp16 has 11, to bf16 8.",
    "bound": (
        "What would limit the best possible kernel: arithmetic (compute), memory bandwidth, or "
        "the fixed cost of a launch."
    ),
    "intensity, roofline": (
        "Operations for each byte moved. Left of a roofline's corner memory limits the speed, and "
        "right of it arithmetic does."
    ),
    "burst, bursts": "Short samples, which end before heat or the power limit slows the device.",
    "sustained": "Under a steady load of seconds or more, when heat and the power limit tell.",
    "cold cache": "Each product reads its operands from memory, as it would in most programs.",
    "warm cache": "The same operands are used again, and may stay in the cache.",
    "normal inputs": "The matrices hold random numbers from a normal distribution.",
    "transfer": "Copying the operands to the GPU and the result back. It is no part of the time.",
    "throttling, held down by": "The device lowered its own clock, for the reason that it gives.",
    "SMs": "Streaming multiprocessors, the cores of a GPU.",
    "Pareto": "The Pareto front is the choices that no other beats in every respect at once.",
    "CUDA graph, CUDA graphs": (
        "A recording of GPU calls that is replayed with one launch, without Python's cost for each."
    ),
    "pass": "For a model or a chain of calls, one go through all of its work.",
    "soak": "One product repeated for a long time, to see how heat changes its speed.",
    "baseline": "What a figure is judged against.",
    "outlier, outliers": "A device that is slow, wrong, unfinished, or reports a fault of its own.",
    "borderline": "A device that is behind by enough to matter, though chance may explain it.",
    "typical": "In a fleet, the median healthy device among those that should be equally fast.",
    "spread": "The standard deviation of the healthy devices' speeds, as a share of their speed.",
}
_TYPES = {
    "fp64": "64-bit floating point, or double precision.",
    "fp32": "32-bit floating point, or single precision.",
    "tf32": "fp32 operands that are rounded to 11 bits of precision for tensor cores.",
    "fp16": "16-bit floating point with 11 bits of precision, summed in fp32.",
    "fp16-fp32": "fp16 operands with an fp32 result.",
    "bf16": "16-bit floating point with fp32's range and 8 bits of precision, summed in fp32.",
    "fp8": "8-bit floating point (E4M3), with a bf16 result.",
    "int8": "8-bit integers, with an exact 32-bit result.",
    "complex64": "Complex numbers of two fp32 parts.",
    "complex128": "Complex numbers of two fp64 parts.",
}


def build(opening: Iterable[str], sections: Iterable[Section], runs: Iterable[Run]) -> Section:
    texts = {*opening}
    for section in sections:
        texts.add(section.title)
        texts.update(text for block in section.blocks if block for text in _texts(block))
    text = "\n".join(texts).lower()
    return Section(
        "Terms",
        [
            facts("Kernels", _kernels(runs)),
            facts("Number types", _used(_TYPES, text)),
            facts("Figures and methods", _used(_MEASURES, text)),
        ],
    )


def _kernels(runs: Iterable[Run]) -> dict[str, str]:
    """One name may stand for several kernels, as `vendor` does on a GPU and on a CPU."""
    described = dict.fromkeys(each for run in runs for each in kernel_descriptions(run).items())
    return {
        name: "; or ".join(words for _, words in same) + "."
        for name, same in grouped(described, lambda each: each[0]).items()
    }


def _used(meanings: dict[str, str], text: str) -> dict[str, str]:
    def is_used(word: str) -> bool:
        return bool(re.search(rf"{re.escape(word)}(?<![\w-]{re.escape(word)})(?![\w-])", text))

    return {
        words.partition(",")[0]: meaning
        for words, meaning in meanings.items()
        if any(map(is_used, words.lower().split(", ")))
    }


def _texts(block: Block) -> Iterator[str]:
    if isinstance(block, str):
        yield block
    elif not isinstance(block, Code):
        yield block.title
    if isinstance(block, Bullets):
        yield from block.lines
    elif isinstance(block, Figure):
        yield from (*block.panels, block.caption)
    elif isinstance(block, Table):
        yield block.caption
        for column in block.columns:
            yield from (column.name, *(cell.text for cell in column.cells))
