"""`gemmeter.model` and `gemmeter.list_products`: where a model's matmul time goes."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions

from packaging.version import Version

from gemmeter.commands.model import planning
from gemmeter.commands.model.config import Configuration, read_settings
from gemmeter.commands.model.options import ListingOptions, ModelOptions, PassOptions
from gemmeter.measure.study import Study
from gemmeter.parsing.options import takes
from gemmeter.parsing.recordings import read_recording
from gemmeter.records.errors import InputError
from gemmeter.records.home import user_path
from gemmeter.records.model import ModelProfile
from gemmeter.records.problem import DType
from gemmeter.records.run import Run

# Some earlier releases cannot run rotary embeddings on the meta device.
_LEAST_TRANSFORMERS = "5.17"


@takes(ListingOptions)
def list_products(options: ListingOptions) -> ModelProfile:
    """List the products of one pass of a Hugging Face model, without its weights.

    `configuration` is a config.json, a folder that holds one, a hub id, or the settings as a dict.
    By default the pass is a prefill of one sequence of 512 tokens (or the model's limit, if that
    is lower), in the configuration's type, with fused attention and the logits of all tokens.
    """
    return _tracer(options.configuration, options.dtype, options)()


@takes(ModelOptions)
def model(options: ModelOptions) -> Run:
    """Measure the distinct products of a model, or of what `gemmeter.capture()` saw.

    The options are those of `gemmeter model`. `gemmeter.breakdown(run)` weighs the rows by count.
    """
    with Study("model", options) as study:
        listing = lister(options)
        # Both wait seconds for PyTorch to load, each in its own process.
        with ThreadPoolExecutor(1) as beside, study.progress(None) as bar:
            bar.describe("Listing the products")
            probed = beside.submit(study.probe, options.device, shown=False)
            profile, device = listing(), probed.result()
        profile = planning.with_alternatives(profile, options, device)
        study.new_run(planning.make_plan(profile, options, device), model=profile)
        study.measure()
    return study.run


def lister(options: ModelOptions) -> Callable[[], ModelProfile]:
    """Check the source now, which is quick, and return the slow step that lists its products."""
    source = options.source
    if isinstance(source, str | os.PathLike):
        source = read_recording(user_path(source)) or source
    if isinstance(source, str | os.PathLike | Mapping):
        return _tracer(source, next(iter(options.dtypes), None), options)
    profile = source if isinstance(source, ModelProfile) else _captured(source)
    if names := options.given.keys() & PassOptions.declared.keys():
        raise InputError(f"{min(names)} applies to a configuration, not to products already listed")
    return profile.model_copy


def _captured(source: object) -> ModelProfile:
    from gemmeter.commands.model.capture import Capture

    if not isinstance(source, Capture):
        raise InputError(
            f"a {type(source).__name__} is no configuration: give a path, a hub id, "
            "a dict such as model.config.to_dict(), or what gemmeter.capture() saw"
        )
    return source.profile()


def _tracer(
    configuration: Configuration, dtype: DType | None, options: PassOptions
) -> Callable[[], ModelProfile]:
    _require_transformers()
    source, settings = read_settings(configuration)

    def listing() -> ModelProfile:
        from gemmeter.commands.model.trace import trace

        return trace(settings, dtype, options).model_copy(update={"source": source})

    return listing


def _require_transformers() -> None:
    found = next((each.version for each in distributions(name="transformers")), None)
    if found is None or Version(found) < Version(_LEAST_TRANSFORMERS):
        raise InputError(
            f"reading a model needs transformers {_LEAST_TRANSFORMERS} or later, and "
            f"{found or 'none'} is installed. In gemmeter's checkout: pip install '.[model]'"
        )
