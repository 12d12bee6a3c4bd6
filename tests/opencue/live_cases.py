"""A show that OpenCue's Rust scheduler books, from an address other than Cuebot's."""

import contextlib
import signal
import tempfile
from pathlib import Path

import pytest
from live_farm import SCHEDULER, Host, LiveFarm, sql, wait_for
from opencue_proto import job_pb2

ALLOW = f"--allow={SCHEDULER}"
HOLD_700_MIB = "python3 -c 'import time; held = b\"x\" * (700 << 20); time.sleep(5)'"


@pytest.fixture(scope="module")
def live(request):
    with contextlib.ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        directory.chmod(0o755)
        yield LiveFarm(request.config.getoption("--framewarden"), directory, cleanup)


def test_a_host_that_would_refuse_it_says_so_before_and_after_it_starts(live):
    host = Host(live)
    before = host.cli("doctor", *host.settings)
    assert before.returncode == 1
    assert "Rust scheduler books the shows testing" in before.stdout
    assert host.cli("doctor", *host.settings, ALLOW).returncode == 0

    host.start()
    job = host.submit("true")
    remedy = f'allow = ["{SCHEDULER}"]'
    wait_for("the refusal", lambda: remedy in live.log(host.name))
    wait_for("the scheduler to log it", lambda: remedy in live.log("scheduler"))
    assert remedy in host.cli("doctor", *host.settings).stdout

    host.config.write_text(remedy)
    host.agent.send_signal(signal.SIGHUP)
    job.reach("SUCCEEDED")


def test_each_frame_runs_once_as_its_user_with_its_variables(live):
    host = Host(live, ALLOW).start()
    job = host.submit("echo ran $CUE_IFRAME as $(id -un) on $CUE_THREADS", frames="1-6")
    job.reach(*["SUCCEEDED"] * 6)
    for number in range(1, 7):
        assert f"] ran {number} as nobody on 1\n" in job.log(number)
    assert job.statuses() == ["0"] * 6
    assert job.bookings() == []


def test_a_failure_keeps_its_status(live):
    job = Host(live, ALLOW).start().submit("exit 3")
    job.reach("DEAD")
    assert job.statuses() == ["3"]


def test_a_memory_kill_is_retried_with_more(live):
    job = Host(live, ALLOW, "--hard-limit=enforce").start().submit(HOLD_700_MIB)
    job.reach("SUCCEEDED")
    assert len(job.statuses()) == 2
    assert "exitStatus          33\n" in job.log(1, ".1")


def test_a_frame_outlives_the_agent_and_is_killed_with_its_job(live):
    host = Host(live, ALLOW).start()
    job = host.submit("sleep 600")
    wait_for("the frame", lambda: "running" in host.cli("ps", "--running").stdout)
    host.agent.kill()
    host.agent.wait()
    host.start()
    wait_for("its adoption", lambda: "running" in host.cli("ps", "--running").stdout)
    assert job.frames("str_state") == ["RUNNING"]
    live.jobs.Kill(job_pb2.JobKillRequest(job=job.message, username="nobody", reason="a test"))
    wait_for("the kill", lambda: "finished" in host.cli("ps", "--all").stdout)
    wait_for("the booking to end", lambda: not job.bookings())


def test_a_drained_host_costs_no_retry(live):
    host = Host(live, ALLOW).start()
    assert host.cli("drain").returncode == 0
    job = host.submit("true")
    state = f"select str_lock_state from host where str_name = '{host.name}'"
    wait_for("the lock", lambda: sql(state) == ["NIMBY_LOCKED"])
    assert host.cli("undrain").returncode == 0
    job.reach("SUCCEEDED")
    assert job.frames("int_retries") == ["0"]
