"""Says how much of a program's arithmetic a list of its products stands for."""

from gemmeter.formatting import count, listing, percent
from gemmeter.parsing.operators import OPAQUE
from gemmeter.records.model import LeftOut, ModelProfile


def coverage(profile: ModelProfile) -> list[str]:
    """Give the products' share of the arithmetic, then what each other kind of work adds."""
    by_work: dict[str, list[LeftOut]] = {}
    for entry in profile.left_out:
        by_work.setdefault(entry.work, []).append(entry)
    return [_share(profile), *(_left_out(profile, *each) for each in by_work.items())]


def is_all_counted(profile: ModelProfile) -> bool:
    sees_all = profile.recording != "cuBLASLt log"
    return sees_all and all(entry.flops is not None for entry in profile.left_out)


def is_mostly_other_work(profile: ModelProfile) -> bool:
    """Work that cannot be counted may be most of a pass if it has most of the calls."""
    uncounted = sum(entry.count for entry in profile.left_out if entry.flops is None)
    return profile.covered_share < 0.5 or uncounted > sum(p.count for p in profile.products)


def _share(profile: ModelProfile) -> str:
    if profile.recording == "cuBLASLt log":
        return (
            "These products cover an unknown share of the arithmetic: the log lacks fused "
            "attention, convolutions, other libraries' kernels and replays of CUDA graphs."
        )
    is_capture = not (profile.recording or profile.architecture)
    seen = " that went through PyTorch's operators" if is_capture else ""
    if not profile.left_out:
        return f"These products cover all of the matrix arithmetic{seen}."
    share = percent(profile.covered_share) if profile.covered_share < 0.99 else "over 99%"
    if is_all_counted(profile):
        return f"These products cover {share} of the matrix arithmetic{seen}."
    most = f", at most {share}" if profile.covered_share < 0.99 else ""
    return (
        f"These products cover an unknown share of the matrix arithmetic{most}: "
        "some of the other work cannot be counted."
    )


def _left_out(profile: ModelProfile, work: str, entries: list[LeftOut]) -> str:
    extent = count(sum(entry.count for entry in entries), "call")
    if all(entry.flops is not None for entry in entries):
        share = sum(entry.flops or 0 for entry in entries) / profile.flops * profile.covered_share
        extent += f", {percent(share)} of the arithmetic"
        extent += " if nothing is masked" if work == "fused attention" else ""
    elif work == OPAQUE or "kernel" in work:
        extent += " of " + listing((entry.operator for entry in entries), most=4)
    return f"Left out: {work} ({extent})."
