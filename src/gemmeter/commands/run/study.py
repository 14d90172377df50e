"""The main job: plan a benchmark, or pick up an interrupted one, and measure it into its file."""

from functools import partial

from gemmeter.commands.run.options import RunOptions
from gemmeter.measure.planning import quick_plan, run_plan
from gemmeter.measure.repeat import like_plan
from gemmeter.measure.study import Study
from gemmeter.parsing.options import takes
from gemmeter.records.run import Run


@takes(RunOptions)
def run(options: RunOptions) -> Run:
    """Check and time matrix products, saving rows as they finish.

    The options are those of `gemmeter run`, such as `run(kernels=["vendor"], sizes=[1024],
    energy=False)`. A bad one raises InputError before anything is measured. A kernel that is wrong
    or fails raises nothing: its row has that status. With `against`, the run also holds repeats of
    its doubtful rows, and `compare(against, run)` gives the verdict. `assess(run)` says whether the
    card is normal.
    """
    if "against" in options.given:
        from gemmeter.commands.run.against import run_against

        return run_against(options)[0]
    repeated = options.like and like_plan(options.like, options)
    plan_for = quick_plan if options.quick else partial(run_plan, options)
    with Study("run", options) as study:
        if options.resume is None:
            device = study.probe(repeated.device if repeated else options.device)
            study.new_run(repeated or plan_for(device))
            study.measure()
        elif study.resume(options, plan_for):
            study.measure()
    return study.run
