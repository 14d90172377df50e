"""Job scripts and the options behind them, with no scheduler or with canned answers."""

import shlex
import subprocess
from datetime import datetime

import pytest
from fakes.cli import gemmeter
from hypothesis import given
from hypothesis import strategies as st

from gemmeter import InputError, fleet
from gemmeter.commands.fleet import design
from gemmeter.commands.fleet.hostlist import expand
from gemmeter.commands.fleet.options import SweepOptions
from gemmeter.commands.fleet.schedulers.lsf import Lsf
from gemmeter.commands.fleet.schedulers.slurm import Slurm
from gemmeter.measure.request import Request

pytestmark = pytest.mark.usefixtures("programs")


def test_a_dry_run_prints_a_script_for_each_node_and_writes_nothing(tmp_path):
    out = tmp_path / "out"
    code, printed, _ = gemmeter(
        *("fleet", "run", "--on", "slurm", "--out", out, "--nodes", "g[01-02]", "--dry-run"),
        *("--account", "lab", "--gpus-per-node", "8", "--scheduler-option=--mem=64G"),
    )
    assert (code, printed.count("#!/bin/bash"), out.exists()) == (0, 2, False)
    for option in (
        "nodelist=g02",
        "exclusive",
        "no-requeue",
        "gres=gpu:8",
        "account=lab",
        "time=30",
    ):
        assert f"#SBATCH --{option}\n" in printed
    assert "--mem=0" not in printed


def test_a_dry_run_does_without_a_scheduler_that_fails_and_a_real_run_does_not(tmp_path, programs):
    programs("sinfo", "echo no controller >&2; exit 1")
    assert list(fleet.scripts("slurm", tmp_path, nodes="g1")) == ["g1.sh"]
    with pytest.raises(InputError, match="sinfo failed: no controller"):
        fleet.run("slurm", tmp_path, nodes="g1")


@pytest.mark.parametrize("on", ["slurm", "lsf"])
def test_names_labels_and_paths_stay_text(tmp_path, monkeypatch, on):
    hostile = "'\"; >pwned $(>pwned) `>pwned`"
    monkeypatch.setattr("sys.executable", "/bin/echo")
    monkeypatch.chdir(tmp_path)
    out = tmp_path / hostile
    label = f"{hostile}\n>pwned\n#SBATCH --qos=x\n#BSUB -q x"
    (script,) = fleet.scripts(on, out, nodes="g1", label=label, setups={hostile: "true"}).values()
    ran = subprocess.run(["bash"], input=script, text=True, capture_output=True, check=True)
    assert f"gemmeter.commands.fleet.node_job {out} g1+" in ran.stdout
    assert not list(tmp_path.rglob("pwned"))
    assert "\n#SBATCH --qos" not in script
    assert "\n#BSUB -q" not in script


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--on pbs --nodes g1", "local, slurm or lsf"),
        ("--on slurm", "give --nodes, --partition or both"),
        ("--on slurm --partition main", "not on the PATH"),
        ("--on slurm --nodes 'g1;id'", "not a node's name"),
        ("--on slurm --nodes g1 --account 'a\n#SBATCH -x'", "cannot be the account"),
        ("--on slurm --nodes g1 --scheduler-option 'qos=high'", "starts with -"),
        ("--on slurm --nodes g1 --scheduler-option='--qos=a\nid'", "one line"),
        ("--on slurm --nodes g1 --scheduler-option='-C \"a'", "No closing quotation"),
        ("--on slurm --nodes g1 --scheduler-option=--job-name=x", "--job-name cannot be given"),
        ("--on lsf --nodes g1 --scheduler-option='-m other'", "-m cannot be given"),
        ("--on slurm --nodes g1 --time-limit 1:30", "ambiguous"),
        ("--on slurm --nodes g1 --time-limit 30", "ambiguous"),
        ("--on slurm --nodes g1 --time-limit 1min --heat 2min", "longer than"),
        ("--on slurm --nodes g1 --kernels fast", "no kernel named"),
        ("--on slurm --nodes g1 --device cuda:1", "every GPU"),
        ("--on slurm --nodes g1 --gpus-per-node 0", "must be a whole number from 1"),
        ("--on slurm --nodes g1 --named-setup 'module load x'", "NAME=LINE"),
        ("--on slurm --nodes g1 --named-setup 'a b=x' --named-setup A/B=y", "share their files"),
        ("--on local --device cpu --gpus-per-node 2", "does not go with"),
        ("--on local --partition main", "takes no nodes"),
    ],
)
def test_bad_options_are_refused_by_name_and_leave_no_sweep(tmp_path, arguments, message):
    code, _, complaint = gemmeter("fleet", "run", "--out", tmp_path, *shlex.split(arguments))
    assert (code, message in complaint) == (2, True), complaint
    assert not (tmp_path / "fleet.sweep").exists()


@pytest.mark.parametrize("action", ["status", "cancel"])
def test_a_folder_with_no_sweep_is_refused(tmp_path, action):
    code, _, complaint = gemmeter("fleet", action, tmp_path)
    assert (code, "holds no sweep" in complaint) == (2, True)


@pytest.mark.parametrize(
    ("text", "limit_s"), [("1-02:00:30", 93630), ("0:10:00", 600), ("2h", 7200)]
)
def test_time_limits_are_read_in_units_or_as_a_full_clock(text, limit_s):
    assert SweepOptions("slurm", "out", nodes="g1", time_limit=text).time_limit == limit_s


def test_the_default_plan_sustains_both_kinds_of_core_after_heating():
    plan = design.fleet_plan(Request(), on_gpus=True)
    assert {(case.dtype, case.m) for case in plan.energy_cases} == {("fp32", 8192), ("fp16", 8192)}
    assert design.usual_heating_s(plan) == 30


def test_the_default_plan_reads_the_memory_too():
    plans = (design.fleet_plan(Request(**given), on_gpus=True) for given in ({}, {"sizes": 4096}))
    assert [[case.n for case in plan.cases if case.m == 16] for plan in plans] == [[16384], []]


def test_a_shapes_file_keeps_its_own_types(tmp_path):
    (tmp_path / "shapes.csv").write_text("m,n,k,dtype\n64,64,64,bf16\n")
    plan = design.fleet_plan(Request(shapes_file=tmp_path / "shapes.csv"), on_gpus=True)
    assert [case.dtype for case in plan.cases] == ["bf16"]


def test_slurm_nodes_are_read_with_their_gpus_and_what_ails_them(programs):
    programs(
        "sinfo",
        """cat <<'END'
a|old|down|idle|64|512000|gpu:4|none
a|new|up|idle|64|512000|gpu:4|none
b|main*|up|mixed|64|512000|gpu:h100:8(S:0-1),shard:64|none
c|main*|up|idle~|64|512000|gpu:a100:2(S:0),gpu:1g.5gb:7(S:1,3),nic:1|none
d|main*|up|idle*|64|512000|gpu:8|none
e|main*|up|draining|64|512000|(null)|Xid 79
f|old|down|idle|64|512000|gpumem:80|none
END""",
    )
    assert {node.name: node[1:4] for node in Slurm().nodes()} == {
        "a": (4, "new", None),
        "b": (8, "main", None),
        "c": (9, "main", None),
        "d": (8, "main", "idle, not responding"),
        "e": (0, "main", "draining: Xid 79"),
        "f": (0, "old", "its partition, old, is down"),
    }


def test_slurm_endings_are_told_apart(programs):
    programs(
        "squeue",
        """cat <<'END'
4|TIMEOUT|N/A|N/A|30:00|(null)|n4|a|TimeLimit
5|PENDING|N/A|N/A|30:00|(null)|n4|b|ReqNodeNotAvail, UnavailableNodes:n4
6|NODE_FAIL|N/A|N/A|30:00|(null)|n4|c|NodeDown
7|COMPLETING|N/A|N/A|30:00|(null)|n4|d|None
8|PREEMPTED|N/A|N/A|30:00|(null)|n4|e|None
END""",
    )
    found = [status.state for status in Slurm().statuses("me").values()]
    assert found == ["timed out", "queued", "failed", "running", "cancelled"]


def squeue_line(state, reason, submitted="2020-01-01T00:00:00", ended="N/A", name="a"):
    return f"echo '4|{state}|{submitted}|{ended}|30:00|(null)|n4|{name}|{reason}';"


@pytest.mark.parametrize(
    ("reason", "state"),
    [
        ("QOSMaxWallDurationPerJobLimit", "unavailable"),
        ("AssocMaxGRESPerJob", "unavailable"),
        ("QOSMaxGRESPerNode", "unavailable"),
        ("QOSMaxGRESPerUser", "unavailable"),
        ("MaxMemPerLimit", "unavailable"),
        ("AssocGrpBillingMinutes", "unavailable"),
        ("JobHeldAdmin", "unavailable"),
        ("launch failed requeued held", "unavailable"),
        ("AssocGrpCPURunMinutesLimit", "queued"),
        ("QOSGrpGRES", "queued"),
        ("Priority", "queued"),
    ],
)
def test_a_job_is_waited_for_only_behind_a_limit_that_lifts(programs, reason, state):
    programs("squeue", squeue_line("PENDING", reason))
    assert Slurm().statuses("me")["a"].state == state


@pytest.mark.parametrize("other", ["RUNNING", "COMPLETED"])
def test_a_limit_for_each_user_lifts_when_the_users_other_job_ends(programs, other):
    now = datetime.now().isoformat(timespec="seconds")
    lines = squeue_line("PENDING", "QOSMaxGRESPerUser") + squeue_line(other, "None", now, now, "b")
    programs("squeue", lines)
    assert Slurm().statuses("me")["a"].state == "queued"


@pytest.mark.parametrize(
    ("enforced", "state"), [("none", "queued"), ("associations", "unavailable")]
)
def test_an_account_is_invalid_only_where_accounts_are_enforced(programs, enforced, state):
    programs("squeue", squeue_line("PENDING", "InvalidAccount"))
    programs("scontrol", f"echo 'AccountingStorageEnforce = {enforced}'")
    assert Slurm().statuses("me")["a"].state == state


def test_a_memory_limit_of_the_whole_cluster_is_kept_to(tmp_path, programs):
    programs("sinfo", "echo 'g1|main*|up|idle|64|512000|gpu:8|none'")
    programs(
        "scontrol", "echo 'PartitionName=main MaxMemPerNode=UNLIMITED'; echo 'MaxMemPerCPU = 4000'"
    )
    assert "#SBATCH --mem-per-cpu=4000M\n" in fleet.scripts("slurm", tmp_path, nodes="g1")["g1.sh"]


@pytest.mark.parametrize(
    "code",
    [
        "echo No job found >&2; exit 255",
        """echo 'Cannot connect to LSF. Please wait ...'; echo '{"JOBS":0,"RECORDS":[]}'""",
    ],
)
def test_an_lsf_with_no_jobs_has_no_jobs(programs, code):
    programs("bjobs", code)
    assert Lsf().statuses("me") == {}


def test_an_lsf_that_cannot_list_gpus_still_sweeps_them(tmp_path, programs):
    programs("bqueues", "echo 'HOSTS:  all'")
    programs("bhosts", "echo 'hostA ok - 32 0 0 0 0 0'")
    programs("lshosts", "echo 'illegal option -- g' >&2; exit 1")
    (script,) = fleet.scripts("lsf", tmp_path, partition="gpu", gpus_per_node=4).values()
    assert '#BSUB -gpu "num=4:' in script
    assert list(fleet.scripts("lsf", tmp_path, partition="gpu")) == ["hostA.sh"]


def test_an_lsf_too_old_for_json_is_named(programs):
    programs("bjobs", "echo JOBID STAT")
    with pytest.raises(InputError, match="Fix Pack 2"):
        Lsf().statuses("me")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("g[08-10,15],login", ["g08", "g09", "g10", "g15", "login"]),
        ("r[1-2]n[1,3]-ib", ["r1n1-ib", "r1n3-ib", "r2n1-ib", "r2n3-ib"]),
        (" a, b\r\nc.lab.org a,", ["a", "b", "c.lab.org"]),
    ],
)
def test_node_lists_expand_as_slurm_expands_them(text, names):
    assert expand(text) == names


@pytest.mark.parametrize(
    "text", ["", "g[1-", "g[3-1]", "g[]", "../x", "-w", "g[1-999999][1-999999]"]
)
def test_bad_or_huge_node_lists_are_refused(text):
    with pytest.raises(InputError):
        expand(text)


@given(st.text(alphabet="g01[],- ;/", max_size=14))
def test_any_node_list_is_refused_or_gives_plain_names_that_expand_to_themselves(text):
    try:
        names = expand(text)
    except InputError:
        return
    assert expand(names) == names
    assert all(shlex.quote(name) == name and "/" not in name for name in names)
