"""The agent as OpenCue's generated client and servicer see it."""

import contextlib
import os
import shlex
import shutil
import sys
import time
import uuid
from pathlib import Path

import grpc
import pytest
from farm import CORES, DEADLINE_SECONDS, LONG_COMMAND, MEMORY_KIB, wait_for
from google.protobuf import descriptor_pool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from opencue_proto import host_pb2, rqd_pb2

MEMORY_FAILURE, FAILURE, FREE_RETRY = (33, 9), (1, 9), (286, 9)
OVERBOARD = "This frame is using more memory than it had reserved."
USER_KILL = "User: artist, Pid: 4242, Hostname: desk7, Reason: wrong camera\n"
KILL_MESSAGES = {
    "overboard": (OVERBOARD, MEMORY_FAILURE),
    "host-oom": ("Frame killed by host under OOM pressure", MEMORY_FAILURE),
    "timeout": ("Frame timed out", FAILURE),
    "llu-timeout": ("Frame LLU timed out", FAILURE),
    "unverified": ("Frame failed to be verified on the database", FREE_RETRY),
    "accounting": ("An accounting error occured when booking this frame.", FREE_RETRY),
    "compensation": ("Compensation: RQD launch failed after DB commit", FREE_RETRY),
    "orphaned": ("kill-before-release: Removed by maintenance, orphaned", FREE_RETRY),
    "host-down": ("kill-before-release: render12 was marked as down.", FREE_RETRY),
    "reset": ("kill-before-reset: clearing orphaned frame", FREE_RETRY),
    "user": (USER_KILL + "manual kill", FAILURE),
    "user-quoting-overboard": (USER_KILL + OVERBOARD, FAILURE),
    "unknown": ("a text from some later Cuebot", FAILURE),
    "empty": ("", FAILURE),
}
IDENTITY = ["resource_id", "frame_id", "start_time", "job_id", "job_name", "layer_id", "frame_name"]

# Each service that can kill a frame: its method's path, and a request for a frame.
KILLS = {
    "/rqd.RqdInterface/KillRunningFrame": lambda frame, message: (
        rqd_pb2.RqdStaticKillRunningFrameRequest(frame_id=frame.frame_id, message=message)
    ),
    "/rqd.RunningFrame/Kill": lambda frame, message: rqd_pb2.RunningFrameKillRequest(
        run_frame=frame, message=message
    ),
}


def identity(frame):
    return {name: getattr(frame, name) for name in [*IDENTITY, "num_cores"]}


def cores(detail):
    return {"idle": detail.idle_cores, "locked": detail.locked_cores, "booked": detail.booked_cores}


def status_by_id(farm, frame):
    request = rqd_pb2.RqdStaticGetRunningFrameStatusRequest(frame_id=frame.frame_id)
    return farm.rqd.GetRunningFrameStatus(request).running_frame_info


def status_by_frame(farm, frame):
    request = rqd_pb2.RunningFrameStatusRequest(run_frame=frame)
    return farm.running_frame.Status(request).running_frame_info


def get_run_frame(farm, frame):
    request = rqd_pb2.RqdStaticGetRunFrameRequest(frame_id=frame.frame_id)
    return farm.rqd.GetRunFrame(request).run_frame


def kill_by_id(farm, frame, message=""):
    farm.kill(frame.frame_id, message)


def kill_by_frame(farm, frame, message=""):
    farm.running_frame.Kill(rqd_pb2.RunningFrameKillRequest(run_frame=frame, message=message))


FRAME_CALLS = [status_by_id, status_by_frame, get_run_frame, kill_by_id, kill_by_frame]


@contextlib.contextmanager
def refused(code):
    with pytest.raises(grpc.RpcError) as raised:
        yield
    assert raised.value.code() == code


def proc_value(file, key):
    lines = Path("/proc", file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key))


@pytest.mark.parametrize("kind", ["boots", "statuses"])
def test_host_is_reported_in_cuebots_units(farm, tmp_path, kind):
    report = wait_for("a report", lambda: getattr(farm.scheduler, kind))[0]
    host = report.host
    assert host.name == "127.0.0.1"
    assert host.state == host_pb2.UP
    assert (host.facility, host.attributes["SP_OS"]) == ("cloud", "Linux")
    assert not host.nimby_enabled and not host.nimby_locked

    assert host.num_procs * host.cores_per_proc == report.core_info.total_cores == CORES * 100
    assert cores(report.core_info) == {"idle": CORES * 100, "locked": 0, "booked": 0}

    assert host.total_mem == MEMORY_KIB
    assert 0 < host.free_mem <= host.total_mem
    assert 0 <= host.free_swap <= host.total_swap <= proc_value("meminfo", "SwapTotal")
    assert host.total_mcp == pytest.approx(shutil.disk_usage(tmp_path).total / 1024, rel=0.01)
    assert 0 < host.free_mcp <= host.total_mcp
    assert host.boot_time == pytest.approx(proc_value("stat", "btime"), abs=2)


def test_launch_runs_the_command_and_reports_its_end(farm):
    command = 'echo "$GREETING from $show"'
    frame = farm.launch(farm.frame(command, environment={"GREETING": "hello"}))
    report = farm.completion(frame)
    assert (report.exit_status, report.exit_signal) == (0, 0)
    assert identity(report.frame) == identity(frame)
    assert report.host.name == farm.scheduler.boots[0].host.name
    assert 0 <= report.run_time <= time.time() - frame.start_time / 1000 + 1
    assert "hello from show\n" in farm.log(frame)


def test_failure_keeps_its_status(farm):
    assert farm.ending(farm.launch(farm.frame("exit 7"))) == (7, 0)


def test_resent_launch_books_nothing_more(farm):
    frame = farm.start()
    frame.start_time += 1
    farm.launch(frame)
    report = farm.host_report()
    assert (len(report.frames), report.core_info.booked_cores) == (1, 100)


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"uid": 0}, grpc.StatusCode.INVALID_ARGUMENT),
        ({"num_cores": 0}, grpc.StatusCode.INVALID_ARGUMENT),
        ({"num_cores": CORES * 100 + 100}, grpc.StatusCode.ABORTED),
    ],
    ids=["root", "no-cores", "too-many-cores"],
)
def test_refused_launch_starts_nothing(farm, fields, code):
    with refused(code):
        farm.launch(farm.frame(**fields))
    assert not farm.host_report().frames


def test_host_report_lists_a_running_frame(farm):
    frame = farm.start(num_cores=150)
    reports = farm.scheduler.statuses
    report = wait_for("a host report", lambda: next((r for r in reports if r.frames), None))
    assert [identity(info) for info in report.frames] == [identity(frame)]
    assert cores(report.core_info) == {"idle": CORES * 100 - 150, "locked": 0, "booked": 150}


@pytest.mark.parametrize("status", [status_by_id, status_by_frame])
def test_status_is_in_cuebots_units(farm, status):
    held_kib = 48 * 1024
    hold = f"import time; b = b'x' * {held_kib * 1024}; print('ready', flush=True); time.sleep(120)"
    frame = farm.start(shlex.join([sys.executable, "-c", hold]))
    wait_for("the memory to be seen", lambda: status(farm, frame).rss >= held_kib)
    info = status(farm, frame)
    assert identity(info) == identity(frame)
    assert held_kib <= info.rss <= info.max_rss < 2 * held_kib
    assert frame.start_time // 1000 - 1 <= info.llu_time <= time.time()
    assert any(hold in child.cmdline for child in info.children.children)

    farm.kill(frame.frame_id)
    assert info.max_rss <= farm.completion(frame).frame.max_rss < 2 * held_kib


def test_get_run_frame_returns_the_request(farm):
    limits = {"soft_memory_limit": 160 * 1024, "hard_memory_limit": 200 * 1024}
    frame = farm.start(environment={"CUE_IFRAME": "1"}, **limits)
    found = get_run_frame(farm, frame)
    assert identity(found) == identity(frame)
    for name in ["command", "user_name", "show", "shot", "log_dir", *limits]:
        assert getattr(found, name) == getattr(frame, name), name
    assert found.environment["CUE_IFRAME"] == "1"
    assert str(found.pid) in [c.stat.pid for c in status_by_id(farm, frame).children.children]


def test_lock_and_unlock_count_in_hundredths(farm):
    farm.rqd.Lock(rqd_pb2.RqdStaticLockRequest(cores=300))
    assert cores(farm.host_report().core_info) == {"idle": 100, "locked": 300, "booked": 0}
    with refused(grpc.StatusCode.ABORTED):
        farm.launch(farm.frame(num_cores=200))

    farm.rqd.Unlock(rqd_pb2.RqdStaticUnlockRequest(cores=100))
    assert cores(farm.host_report().core_info) == {"idle": 200, "locked": 200, "booked": 0}
    farm.start(num_cores=200)


def test_lock_all_refuses_launches_and_kills_nothing(farm):
    running = farm.start()
    farm.rqd.LockAll(rqd_pb2.RqdStaticLockAllRequest())
    with refused(grpc.StatusCode.ABORTED):
        farm.launch(farm.frame())
    reports = farm.scheduler.statuses
    wait_for("the lock to be reported", lambda: any(r.core_info.locked_cores for r in reports))
    assert farm.host_report().core_info.idle_cores == 0

    farm.rqd.UnlockAll(rqd_pb2.RqdStaticUnlockAllRequest())
    assert cores(farm.host_report().core_info) == {"idle": 300, "locked": 0, "booked": 100}
    assert farm.ending(farm.launch(farm.frame("true"))) == (0, 0)
    assert identity(status_by_id(farm, running)) == identity(running)


@pytest.mark.parametrize("kill", [kill_by_id, kill_by_frame])
@pytest.mark.parametrize(("message", "ending"), KILL_MESSAGES.values(), ids=KILL_MESSAGES)
def test_kill_message_decides_the_ending(farm, kill, message, ending):
    frame = farm.start()
    kill(farm, frame, message)
    assert farm.ending(frame) == ending


def test_killed_frame_is_reported_once_its_processes_are_gone(farm):
    frame = farm.start(f"sleep 120 & {LONG_COMMAND}")
    pids = [child.stat.pid for child in status_by_id(farm, frame).children.children]
    assert len(pids) >= 2
    farm.kill(frame.frame_id)
    farm.completion(frame)
    assert [pid for pid in pids if os.path.exists(f"/proc/{pid}")] == []


@pytest.mark.parametrize("method", KILLS)
@pytest.mark.parametrize(
    ("cause", "message", "ending"),
    [
        (1, "no text that the agent knows", MEMORY_FAILURE),
        (6, OVERBOARD, FAILURE),
        (0, OVERBOARD, MEMORY_FAILURE),
        (99, OVERBOARD, MEMORY_FAILURE),
    ],
    ids=["overboard", "user-request", "unspecified", "from-a-later-version"],
)
def test_known_kill_cause_outranks_the_message(farm, method, cause, message, ending):
    frame = farm.start()
    request = KILLS[method](frame, message)
    # The tag of field 1001 as a varint, then its value.
    extended = request.SerializeToString() + b"\xc8\x3e" + bytes([cause])
    # OpenCue's own parser, as in a stock agent, reads past the field.
    assert type(request).FromString(extended).message == message
    farm.channel.unary_unary(method)(extended)
    assert farm.ending(frame) == ending


@pytest.mark.parametrize("call", FRAME_CALLS)
def test_unknown_frame_is_not_found(farm, call):
    farm.start()
    with refused(grpc.StatusCode.NOT_FOUND):
        call(farm, rqd_pb2.RunFrame(frame_id=str(uuid.uuid4())))


@pytest.mark.parametrize("call", FRAME_CALLS)
def test_finished_frame_is_not_found(farm, call):
    frame = farm.launch(farm.frame("true"))
    farm.completion(frame)
    with refused(grpc.StatusCode.NOT_FOUND):
        call(farm, frame)


def test_restart_is_answered_and_keeps_the_frames(farm):
    frame = farm.start()
    for boots in range(2, 7):
        farm.rqd.RestartRqdNow(rqd_pb2.RqdStaticRestartNowRequest())
        wait_for("a boot report", lambda boots=boots: len(farm.scheduler.boots) == boots)
        farm.connect()
        assert [running.frame_id for running in farm.host_report().frames] == [frame.frame_id]


@pytest.mark.parametrize(
    "service", ["", "rqd.RqdInterface", "rqd.RunningFrame", "framewarden.v1.Agent"]
)
def test_health_check_says_serving(farm, service):
    request = health_pb2.HealthCheckRequest(service=service)
    answer = health_pb2_grpc.HealthStub(farm.channel).Check(request)
    assert answer.status == health_pb2.HealthCheckResponse.SERVING


def test_reflection_lists_the_services(farm):
    stub = reflection_pb2_grpc.ServerReflectionStub(farm.channel)
    request = reflection_pb2.ServerReflectionRequest(list_services="")
    (answer,) = stub.ServerReflectionInfo(iter([request]), timeout=DEADLINE_SECONDS)
    assert {service.name for service in answer.list_services_response.service} == {
        "framewarden.v1.Agent",
        "grpc.health.v1.Health",
        "rqd.RqdInterface",
        "rqd.RunningFrame",
    }


@pytest.mark.parametrize(
    ("service", "method"),
    [("framewarden.v1.Agent", "WatchFrames"), ("rqd.RqdInterface", "LaunchFrame")],
)
def test_reflection_resolves_a_service_with_its_imports(farm, service, method):
    pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(farm.channel))
    assert method in pool.FindServiceByName(service).methods_by_name
