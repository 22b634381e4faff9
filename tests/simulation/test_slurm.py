import json

import pytest

from makeway_daemon.simulation.slurm.nodes import parse_nodes
from makeway_daemon.simulation.slurm.sacct import FORMAT
from makeway_daemon.simulation.slurm.site import read_site
from makeway_daemon.simulation.slurm.values import expand_hosts, parse_length
from makeway_daemon.simulation.whatif import Variant, play
from makeway_protocol.errors import MakewayError
from tests.simulation.scenarios import EXAMPLES

GIB = 2**30
SCONTROL = """\
NodeName=g1 Arch=x86_64 CoresPerSocket=16
   CPUAlloc=4 CPUEfctv=30 CPUTot=32 CPULoad=0.50
   AvailableFeatures=ib,nvme
   Gres=gpu:a100:2(S:0,2),gpu:a100:2(S:1),scratch:800G
   OS=Linux 6.1.0 #1 SMP Fri Jan 2 10:00:00 UTC 2026
   RealMemory=262144 AllocMem=0 Sockets=2 Boards=1
   Partitions=gpu,all
   CfgTRES=cpu=30,mem=256G,billing=30,gres/gpu=4
   Reason=was RealMemory=1 [root@2026-01-02T10:00:00]

NodeName=c1 CPUTot=8 AvailableFeatures=(null) Gres=(null) RealMemory=16384 Partitions=all
"""
SLURM_CONF = """\
PartitionName=DEFAULT Nodes=ALL
PartitionName=all
PartitionName=gpu Nodes=fast
NodeSet=fast Feature=ib
# NodeName=old CPUs=1
NodeName=DEFAULT RealMemory=16384
nodename=g1 CPUs=30 RealMemory=262144 \\
Gres=gpu:a100:4 Features="ib,nvme"
NodeName=c1 Sockets=2 CoresPerSocket=2 ThreadsPerCore=2  # CPUs=99
NodeName=later CPUs=4 State=FUTURE
"""
JOB = {
    "JobID": "1",
    "User": "u1",
    "Account": "lab",
    "Partition": "gpu",
    "State": "COMPLETED",
    "Submit": "2026-03-02T10:00:00",
    "Eligible": "2026-03-02T10:00:00",
    "Start": "2026-03-02T10:10:00",
    "End": "2026-03-02T11:10:00",
    "Elapsed": "01:00:00",
    "Timelimit": "1-00:00:00",
    "ReqTRES": "cpu=4,gres/gpu=1,mem=8G,node=1",
    "AllocTRES": "billing=4,cpu=4,gres/gpu:a100=1,gres/gpu=1,mem=8G,node=1",
}
NOT_STARTED = {"Start": "Unknown", "End": "Unknown", "Elapsed": "00:00:00", "AllocTRES": "", "State": "PENDING"}


@pytest.fixture
def site(tmp_path):
    """Reads rows, each given as its differences from JOB, against the example's nodes."""

    def read(*rows, columns=FORMAT):
        lines = ["|".join((JOB | row).get(name, "") for name in columns.split(",")) for row in rows]
        (path := tmp_path / "sacct.txt").write_text("\n".join([columns.replace(",", "|"), *lines]))
        return read_site(str(path), str(EXAMPLES / "whatif/slurm.conf"), None, 2**20)

    return read


def asks(site):
    return {step.action.job: step for step in site.scenario.steps if step.op == "ask"}


def run_time(step):
    return step.scripts["main"].runs.at(0, 0).seconds if step.scripts else None


@pytest.mark.parametrize("text", [SCONTROL, SLURM_CONF, SCONTROL.replace("\n", "\r\n")])
def test_both_kinds_of_node_list_give_the_same_nodes(text):
    nodes = {name: tuple(vars(node).values()) for name, node in parse_nodes(text, "nodes").items()}
    assert nodes == {
        "g1": ({"cpu": 30, "gpu": 4, "memory": 256 * GIB}, {"a100"}, {"ib", "nvme"}, {"gpu", "all"}),
        "c1": ({"cpu": 8, "memory": 16 * GIB}, set(), set(), {"all"}),
    }


def test_host_ranges():
    assert expand_hosts("a,r[1-2]n[09-10],b[7,9]", "") == ["a", "r1n09", "r1n10", "r2n09", "r2n10", "b7", "b9"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("NODELIST NODES\ng1 1", "has no NodeName= line"),
        ("\nNodeName=g[1-", "line 2: NodeName is 'g\\[1-'"),
        ("NodeName=g[9-1]", "rising ranges"),
        ("NodeName=", "NodeName is empty"),
        ("NodeName=g[1-99999999999]", "expected at most 1,000,000"),
        ("NodeName=g[1-9999]n[1-9999]", "expected at most 1,000,000"),
        ("NodeName=g1 CPUs=many", "CPUs is 'many'"),
        ("NodeName=g[1-2]\nNodeName=g2", "'g2' is listed twice"),
    ],
)
def test_a_bad_node_list_is_refused(text, message):
    with pytest.raises(MakewayError, match=message):
        parse_nodes(text, "nodes")


@pytest.mark.parametrize(
    ("text", "column", "seconds"),
    [
        ("02:05", "Elapsed", 125),
        ("2-01:00:01", "Elapsed", 176_401),
        ("90", "ElapsedRaw", 90),
        ("90", "TimelimitRaw", 5400),
        ("UNLIMITED", "Timelimit", None),
        ("Partition_Limit", "TimelimitRaw", None),
    ],
)
def test_lengths_of_time(text, column, seconds):
    assert parse_length(text, column) == seconds


def test_a_job_becomes_an_ask_and_its_steps_are_passed_over(site):
    read = site({}, {"JobID": "1.batch"}, {"JobID": "1.0"})
    [step] = asks(read).values()
    assert (step.action.queue, step.action.user, step.action.time_limit, run_time(step)) == ("lab", "u1", 86400, 3600)
    assert step.action.tasks[0].resources == {"cpu": 4, "gpu": 1, "memory": 8 * GIB}
    assert step.action.tasks[0].constraints == ("partitions in (cpu+gpu)",)
    assert (read.scenario.until, read.recorded.waits[0].seconds, read.unusable) == (4200, 600, [])
    assert "passed over 2 job steps, which run inside jobs" in read.notes


def test_a_job_on_several_nodes_is_a_gang_on_the_nodes_that_it_asked_for(site):
    tres = "cpu=8,gres/gpu:a100=3,mem=8G,node=2"
    read = site({"ReqTRES": tres, "AllocTRES": tres, "Constraints": "ib"})
    ask = asks(read)["1"].action
    assert (ask.min_available, ask.one_per_node, [task.resources["gpu"] for task in ask.tasks]) == (2, True, [2, 1])
    assert ask.tasks[0].constraints[1:] == ("gpu_types in (a100)", "feature/ib")
    assert play(Variant("", read.scenario)).figures.queues["lab"].used_hours["gpu"] == 3


def test_arrays_heterogeneous_jobs_and_requeued_runs(site):
    again = {"Submit": JOB["End"], "Eligible": JOB["End"], "Start": JOB["End"], "End": "Unknown", "State": "RUNNING"}
    read = site(
        {"JobID": "5_1"},
        {"JobID": "5_[2-6:2,9%2]"} | NOT_STARTED,
        {"JobID": "6+0"},
        {"JobID": "6+1", "Partition": "cpu", "AllocTRES": "cpu=2,node=2", "ReqTRES": ""},
        {"JobID": "7", "State": "PREEMPTED"},
        {"JobID": "7"} | again,
    )
    steps = asks(read)
    assert list(steps) == ["5_1", "5_2", "5_4", "5_6", "5_9", "6", "7", "7#2"]
    assert (steps["6"].action.min_available, [task.count for task in steps["6"].action.tasks]) == (3, [1, 2])
    assert [run_time(steps[job]) for job in ("5_2", "7", "7#2")] == [None, 3600, None]
    assert (steps["7#2"].at, len(read.recorded.evictions), read.unusable) == (4200, 1, [])


@pytest.mark.parametrize("start", ["None", JOB["End"]])
def test_a_job_cancelled_in_line_is_cancelled_at_that_time(site, start):
    read = site(NOT_STARTED | {"State": "CANCELLED by 1001", "Start": start, "End": JOB["End"]})
    assert [(step.op, step.at) for step in read.scenario.steps[-2:]] == [("ask", 0), ("cancel", 4200)]


@pytest.mark.parametrize(("memory", "gib"), [("2Gc", 8), ("4096Mn", 4), ("16G", 8), ("1.50Tn", None)])
def test_older_columns_do_as_well(site, memory, gib):
    columns = "JobIDRaw,Submit,Start,End,NCPUS,NNodes,ReqMem"
    rows = (
        {"JobIDRaw": job, "NCPUS": "8", "NNodes": "2", "ReqMem": size} for job, size in (("1", "0n"), ("2", memory))
    )
    step = asks(site(*rows, columns=columns)).get("2")
    assert gib == (step and step.action.tasks[0].resources["memory"] / GIB)


def test_bars_in_free_text_stay_there(site):
    read = site({"JobName": "a|b|JobID"}, {"JobID": "2", "Constraints": "ib|x"}, columns=f"JobName,{FORMAT}")
    assert (list(asks(read)), read.unusable) == (["1", "2"], [])
    assert "ignored Constraints that have alternatives or counts, in 1 row" in read.notes


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"JobID": "2_[1,3,5..."}, "SLURM_BITSTR_LEN"),
        ({"Start": "03/02 10:10"}, "Start is '03/02 10:10'"),
        ({"Start": ""}, "since the job has run"),
        ({"Elapsed": "soon"}, "Elapsed is 'soon'"),
        ({"Elapsed": "99999-00:00:00"}, "more than 100 years"),
        ({"AllocTRES": "cpu=4,mem=lots"}, "AllocTRES is 'lots'"),
        ({"AllocTRES": "", "ReqTRES": ""}, "no CPUs"),
        ({"AllocTRES": "cpu=4,gres/gpu=16,node=1"}, "the node list has 0"),
        ({"AllocTRES": "cpu=5,node=5"}, "needs 5 nodes"),
        ({"Partition": "retired"}, "Partition is 'retired'"),
        ({"Account": "a\x1bb"}, "control characters"),
        ({"State": "A|B"}, "it has 16 fields: expected 15"),
        (NOT_STARTED | {"Eligible": "Unknown"}, "never became eligible"),
        ({"JobID": "1"}, "line 3 has the same job"),
    ],
)
def test_a_row_that_cannot_be_used_is_reported(site, row, reason):
    read = site({"JobID": "2"} | row, {})
    [unusable] = read.unusable
    assert (unusable.line, list(asks(read))) == (2, ["1"])
    assert reason in unusable.reason


def test_the_command_reports_rows_and_takes_a_file_as_windows_saves_it(simulate_command, tmp_path):
    text, nodes = (EXAMPLES / "whatif/sacct.txt").read_text(), EXAMPLES / "whatif/slurm.conf"
    options = "a.txt", "--nodes", nodes, "--json", "--queue-by", "partition", "--report", "out.html"
    clean = simulate_command(*options, files={"a.txt": text})
    assert simulate_command(*options, files={"a.txt": "\ufeff" + text.replace("\n", "|\r\n")}).stdout == clean.stdout
    assert [(run["name"], list(run["queues"])) for run in json.loads(clean.stdout)["runs"]] == [
        ("under Slurm", ["cpu", "gpu"]),
        ("defaults", ["cpu", "gpu"]),
    ]
    assert [row["line"] for row in json.loads(clean.stdout)["unusable_rows"]] == [53]
    assert "a.txt, line 53: the job never" in clean.stderr
    assert "a.txt, line 53: the job never" in (tmp_path / "out.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1|u1|lab\n", "without --noheader"),
        ("JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n", "the column Submit is missing"),
        (FORMAT.replace(",", "|") + "\n1|2\n", "no job that can be used; line 2: it has 2 fields"),
    ],
)
def test_records_that_cannot_be_used_at_all_are_refused(simulate_command, text, message):
    result = simulate_command("a.txt", "--nodes", "n.txt", files={"a.txt": text, "n.txt": SCONTROL}, status=1)
    assert message in result.stderr
