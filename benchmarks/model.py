"""The targets of `gemmeter model`: python benchmarks/model.py FOLDER

Each list is held against PyTorch's FLOP counter, and each predicted time against its profiler, on
the real model with random weights. It needs a GPU.
"""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.profiler import ProfilerActivity, profile
from torch.utils.flop_counter import FlopCounterMode, flop_registry

import gemmeter
from gemmeter.commands.model.analysis import breakdown
from gemmeter.commands.model.view import view
from gemmeter.records.run import Run
from gemmeter.render.terminal import show

LLAMA_8B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
}
# Each model's settings, type, batch and tokens.
PASSES: dict[str, tuple[dict[str, Any], str, int, int]] = {
    "bert-base": ({"model_type": "bert"}, "float32", 8, 512),
    "gpt2": ({"model_type": "gpt2"}, "bfloat16", 8, 1024),
    "llama-8b": (LLAMA_8B, "bfloat16", 1, 512),
}
PRODUCTS = ("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm")
PROFILED_PASSES = 3
REST_S = 0.1


@torch.no_grad()
def observe(architecture: str, settings: dict[str, Any], dtype: str, ids: torch.Tensor) -> Any:
    """Count the real model's FLOPs in products, and profile their device time."""
    config = transformers.AutoConfig.for_model(**settings)
    with torch.device("cuda"):
        kind = getattr(transformers, architecture)
        model = kind._from_config(config, dtype=getattr(torch, dtype)).eval()
    # Attention is not counted here, and PyTorch 2.11's formula refuses grouped queries.
    uncounted = {op: lambda *_, **__: 0 for op in flop_registry if "attention" in str(op)}
    with FlopCounterMode(display=False, custom_mapping=uncounted) as counter:
        model(ids)
    counts = counter.get_flop_counts()["Global"]
    flops = sum(count for op, count in counts.items() if op._qualified_op_name in PRODUCTS)

    times_s = []
    for _ in range(PROFILED_PASSES):
        time.sleep(REST_S)
        with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
            model(ids)
            torch.cuda.synchronize()
        events = [event for event in profiler.events() if event.name in PRODUCTS]
        times_s.append(sum(event.self_device_time_total for event in events) / 1e6)
    return flops, statistics.median(times_s)


def predict(name: str, folder: Path) -> Run:
    settings, dtype, batch, tokens = PASSES[name]
    run = gemmeter.model(
        settings,
        batch=batch,
        tokens=tokens,
        dtypes=[dtype],
        energy=False,
        label=name,
        out=folder / f"model-{name}.json",
        overwrite=True,
        progress=False,
    )
    show(view(run))
    return run


def compare(name: str, run: Run) -> dict[str, float]:
    settings, dtype, batch, tokens = PASSES[name]
    predicted = breakdown(run).time_s
    assert run.model and run.model.architecture and predicted
    ids = torch.randint(1000, (batch, tokens), device="cuda")
    flops, profiled_s = observe(run.model.architecture, settings, dtype, ids)
    torch.cuda.empty_cache()
    print(
        f"\n{name}: listed {run.model.flops:,} FLOP, counted {flops:,} (target: equal)\n"
        f"{name}: predicted {predicted.value * 1e3:.2f} ms, profiled {profiled_s * 1e3:.2f} ms: "
        f"{predicted.value / profiled_s - 1:+.1%} (target: within 10%)\n",
        flush=True,
    )
    return {
        "listed_flops": run.model.flops,
        "counted_flops": flops,
        "predicted_s": predicted.value,
        "profiled_s": profiled_s,
    }


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # The runs come first, since they would see this process on the GPU once it had used it.
    runs = {name: predict(name, folder) for name in PASSES}
    figures = {name: compare(name, run) for name, run in runs.items()}
    (folder / "model-targets.json").write_text(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
