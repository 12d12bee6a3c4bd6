"""The agent under each flag of the `cuerqd` tool in OpenCue's RQD package."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from farm import CORES, DEADLINE_SECONDS, wait_for
from opencue_proto import rqd_pb2

FREE_RETRY = (286, 9)
CUERQD = Path(__file__).with_name("confined_cuerqd.py")


def run(farm, *flags):
    config = farm.directory / "rqd.conf"
    config.write_text(f"[Override]\nRQD_GRPC_PORT = {farm.port}\n")
    return subprocess.run(
        [sys.executable, "-B", CUERQD, "127.0.0.1", *flags],
        env={
            "PYTHONPATH": os.environ["RQD_PACKAGES"],
            "RQD_CONFIG_FILE": str(config),
            "AGENT_PORT": farm.port,
            "LOG_DIR": str(farm.log_dir),
        },
        capture_output=True,
        text=True,
        timeout=DEADLINE_SECONDS,
        check=False,
    )


def cuerqd(farm, *flags):
    done = run(farm, *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_status_has_the_host_and_its_frames(farm):
    frame = farm.start()
    printed = cuerqd(farm, "-s")
    for line in ['name: "127.0.0.1"', f"total_cores: {CORES * 100}", frame.frame_id]:
        assert line in printed


def test_getproxy_prints_a_running_frame_and_fails_for_any_other(farm):
    frame = farm.start()
    assert f'command: "{frame.command}"' in cuerqd(farm, "--getproxy", frame.frame_id)
    assert "NOT_FOUND" in run(farm, "--getproxy", "unknown").stderr


@pytest.mark.parametrize("flags", [["--lp", "100"], ["--ulp", "100"], ["--lh"], ["--ulh"]])
def test_locks_are_answered(farm, flags):
    """Whatever its flags, the tool goes on to lock every core and then to unlock them all."""
    farm.rqd.Lock(rqd_pb2.RqdStaticLockRequest(cores=200))
    assert "Unlocking all cores" in cuerqd(farm, *flags)
    assert farm.host_report().core_info.idle_cores == CORES * 100


def test_nimby_is_turned_on_and_off(farm):
    for flag, is_on in [("--nimbyon", True), ("--nimbyoff", False)]:
        cuerqd(farm, flag)
        assert farm.host_report().host.nimby_enabled == is_on


def test_exit_waits_for_the_last_frame(farm):
    frame = farm.start()
    cuerqd(farm, "--exit")
    assert [running.frame_id for running in farm.host_report().frames] == [frame.frame_id]
    farm.kill(frame.frame_id)
    assert farm.agent.wait(DEADLINE_SECONDS) == 0


def test_exit_now_hands_the_frames_back(farm):
    frame = farm.start()
    cuerqd(farm, "--exit_now")
    assert farm.ending(frame) == FREE_RETRY
    assert farm.agent.wait(DEADLINE_SECONDS) == 0


def test_restart_sends_a_new_boot_report(farm):
    cuerqd(farm, "--restart")
    wait_for("a second boot report", lambda: len(farm.scheduler.boots) == 2)
    farm.connect()


def test_reboot_waits_for_the_last_frame(farm):
    frame, rebooted = farm.start(), farm.directory / "rebooted"
    cuerqd(farm, "--reboot")
    assert farm.host_report().frames and not rebooted.exists()
    farm.kill(frame.frame_id)
    wait_for("the reboot command", rebooted.exists)


def test_reboot_now_hands_the_frames_back(farm):
    frame = farm.start()
    cuerqd(farm, "--reboot_now")
    assert farm.ending(frame) == FREE_RETRY
    wait_for("the reboot command", (farm.directory / "rebooted").exists)


@pytest.mark.parametrize(
    ("flag", "cores"),
    [("--test_edu_frame", 100), ("--test_script_frame", 50), ("--test_script_frame_mac", 1)],
)
def test_its_own_frames_are_run(farm, flag, cores):
    cuerqd(farm, flag)
    (report,) = wait_for("the completion report", lambda: farm.scheduler.completions)
    # Their commands exist only at one studio.
    assert (report.exit_status, report.frame.num_cores) == (127, cores)


@pytest.mark.parametrize(
    ("flag", "error"), [("-v", "AttributeError: host"), ("--kill", "TypeError")]
)
def test_two_flags_fail_inside_the_tool_after_our_answer(farm, flag, error):
    """`-v` reads a field that no answer has, and `--kill` never builds its request."""
    frame = farm.start()
    failed = run(farm, flag, *([frame.frame_id] if flag == "--kill" else []))
    assert failed.stderr.splitlines()[-1].startswith(error)
    assert len(farm.host_report().frames) == 1
