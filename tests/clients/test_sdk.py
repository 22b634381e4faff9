import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import makeway
from makeway.options import AskOptions, JobFilter, NodeOptions, ReleaseOptions
from makeway_protocol import requests

PATIENCE = 30
GPU = {"gpu": 1}


def test_the_block_waits_for_room_and_ends_the_job(client):
    with client.job("plain", resources=GPU, ports={"http": 0}) as job:
        with pytest.raises(TimeoutError):
            job.wait_placed(0.01)
        client.put_node("n1", GPU)
        [allocation] = job.wait_placed(PATIENCE)
        assert (allocation.node, allocation.devices) == ("n1", {"gpu": [0]})
        assert not job.preempted()
        assert job.info.spec.lease == 60
    assert client.get_job("plain").state == "finished"
    assert client.get_node("n1").used == {}
    with pytest.raises(makeway.MakewayError, match="its block has ended"):
        job.wait_preempted()


@pytest.mark.parametrize(
    ("error", "state"), [(KeyError(), "failed"), (SystemExit(2), "failed"), (SystemExit(0), "finished")]
)
def test_an_exception_decides_how_the_job_ends(client, error, state):
    client.put_node("n1", GPU)
    with pytest.raises(type(error)), client.job(repr(error), resources=GPU):
        raise error
    assert client.get_job(repr(error)).state == state


@pytest.mark.parametrize("queue", ["default", "hasty"])
def test_a_job_learns_that_it_is_preempted_and_gets_its_room_back(client, queue):
    client.put_node("n1", GPU)
    with client.job(f"low-{queue}", queue=queue, resources=GPU, priority=10) as job:
        [first] = job.wait_placed(PATIENCE)
        client.ask(f"high-{queue}", queue=queue, resources=GPU)
        notice = job.wait_preempted(PATIENCE)
        assert (notice.reason, notice.by, notice.allocations) == ("priority", f"high-{queue}", [first.allocation])
        job.requeue()
        assert not job.preempted()
        assert client.get_job(f"high-{queue}").running == 1
        client.release(f"high-{queue}")
        [second] = job.wait_placed(PATIENCE)
        assert second.allocation != first.allocation
        assert not job.preempted()
    assert client.get_job(job.name).state == "finished"


def test_preempting_others_is_not_being_preempted(client):
    client.put_node("n1", GPU)
    client.ask("victim", queue="hasty", resources=GPU, priority=1)
    with client.job("asker", queue="hasty", resources=GPU) as job:
        assert job.wait_preempted(0.2) is None


def test_a_requeued_job_stays_in_line_and_is_picked_up_again(client):
    client.put_node("n1", GPU)
    with client.job("comes-back", resources=GPU) as job:
        job.wait_placed(PATIENCE)
        job.requeue()
    assert client.get_job("comes-back").ended is None
    with client.job("comes-back", resources=GPU) as job:
        job.wait_placed(PATIENCE)
    assert client.get_job("comes-back").state == "finished"


def test_a_lost_node_and_a_cancellation_interrupt(client):
    client.put_node("n1", GPU)
    with client.job("unlucky", resources=GPU) as job:
        job.wait_placed(PATIENCE)
        client.remove_node("n1")
        assert job.wait_preempted(PATIENCE).reason == "node_lost"
        client.cancel("unlucky")
        with pytest.raises(makeway.JobEnded, match="cancelled"):
            job.wait_placed(PATIENCE)
    assert client.get_job("unlucky").state == "cancelled"


def test_a_lease_holds_while_the_program_lives_and_runs_out_when_it_is_killed(client, address):
    client.put_node("n1", GPU)
    program = (
        "import makeway, sys\n"
        "with makeway.Client(sys.argv[1]).job('leased', resources={'gpu': 1}, lease=2) as job:\n"
        "    job.wait_placed(); print(flush=True); input()"
    )
    command = [sys.executable, "-c", program, address]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        client.ask("never-renewed", lease=2.5)
        with client.watch("never-renewed") as unattended:
            unattended.wait_ended(PATIENCE)
        assert client.get_job("leased").state == "running"
        process.kill()
    with client.watch("leased") as job:
        assert "lease" in job.wait_ended(PATIENCE).reason


def test_a_pipeline_with_long_answers_does_not_deadlock(client):
    # Both directions carry far more than socket buffers hold.
    asks = [makeway.Ask("x" * 250, [makeway.Task()], queue="q" * 250)] * 5000
    outcomes = client.pipeline([*asks, makeway.Ask("last", [makeway.Task()])])
    assert all(isinstance(outcome, makeway.MakewayError) for outcome in outcomes[:-1])
    assert outcomes[-1].seq > 0


def test_ask_many_sends_all_in_order_and_raises_the_first_refusal(client):
    asks = [makeway.Ask(f"many-{number}", [makeway.Task()]) for number in range(2000)]
    asks[5].queue = "defualt"
    with pytest.raises(makeway.MakewayError, match="did you mean 'default'"):
        client.ask_many(asks)
    assert [job.job for job in client.list_jobs(waiting=True).jobs] == [ask.job for ask in asks if not ask.queue]


def test_requests_go_to_the_clients_partition(client, address):
    with makeway.Client(address, partition="other") as other:
        other.ask_many([makeway.Ask("elsewhere", [makeway.Task()])])
        assert other.get_job("elsewhere").state == "pending"
    with pytest.raises(makeway.NotFound):
        client.get_job("elsewhere")


def test_threads_share_a_client(client):
    def ask_and_read(number):
        client.ask(f"thread-{number}", count=number + 1)
        return client.get_job(f"thread-{number}").instances

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask_and_read, range(40))) == list(range(1, 41))


def test_a_listing_is_followed_on_without_a_gap_and_the_cursor_tracks_what_was_delivered(client):
    seq = client.list_jobs().seq
    for number in range(3):
        client.put_node(f"n{number}", GPU)
    with client.events(after=seq) as stream:
        assert next(stream).seq == seq + 1
        assert stream.cursor == {"default": seq + 1}
        assert next(stream).seq == seq + 2


def test_a_filtered_cursor_advances_without_events(client):
    with client.events(job="nobody") as stream:
        seq = client.put_node("n1", GPU).seq
        for _ in range(PATIENCE * 10):
            assert stream.read(0.1) == []
            if stream.cursor["default"] >= seq:
                break
        assert stream.cursor["default"] >= seq


def test_errors_are_typed_and_name_the_field(client):
    client.ask("fixed", resources=GPU)
    with pytest.raises(makeway.Conflict):
        client.ask("fixed", resources={"gpu": 2})
    with pytest.raises(makeway.Conflict):
        client.ask("fixed", resources=GPU, must_be_new=True)
    with pytest.raises(makeway.Invalid, match="did you mean 'priority'"):
        client.ask("typo", priorty=3)
    with pytest.raises(makeway.Invalid, match="count is 0"):
        client.ask("none", count=0)
    with pytest.raises(makeway.Invalid, match="inside each task"):
        client.ask("both", tasks=[makeway.Task()], count=2)


def test_a_plan_changes_nothing(client):
    client.put_node("n1", GPU)
    client.ask("sitting", resources=GPU, priority=1)
    assert [victim.job for victim in client.plan("dry", resources=GPU).victims] == ["sitting"]
    assert client.get_job("sitting").leaving == 0


def test_every_field_and_method_of_the_protocol_is_offered():
    def fields(kind):
        return set(kind.__struct_fields__) - {"partition", "request_id", "job", "node", "name"}

    assert set(AskOptions.__annotations__) == fields(requests.Ask) | fields(requests.Task)
    assert set(ReleaseOptions.__annotations__) == fields(requests.Release)
    assert set(NodeOptions.__annotations__) == fields(requests.PutNode) - {"resources"}
    assert set(JobFilter.__annotations__) == fields(requests.ListJobs)
    assert set(requests.METHODS) <= set(dir(makeway.Client)) & set(dir(makeway.AsyncClient))
    assert all(getattr(makeway, name) for name in makeway.__all__)


@pytest.mark.parametrize(("keyword", "hint"), [("resource", "did you mean 'resources'"), ("gpu", "resources={'gpu'")])
def test_a_wrong_keyword_of_ask_gets_a_hint(client, keyword, hint):
    with pytest.raises(makeway.Invalid) as refusal:
        client.ask("hinted", **{keyword: 1})
    assert hint in refusal.value.message
