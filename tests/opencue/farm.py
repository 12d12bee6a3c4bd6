"""A real agent between a scheduler and a client that are both made of OpenCue's classes."""

import contextlib
import os
import shlex
import subprocess
import time
import uuid

import grpc
from opencue_proto import rqd_pb2, rqd_pb2_grpc
from scheduler import Scheduler

CORES = 4
MEMORY_KIB = 1024 * 1024
DEADLINE_SECONDS = 20
# Bounded, so that a frame ends even if the tests are killed.
LONG_COMMAND = "echo ready; sleep 120"


def wait_for(what, probe, seconds=DEADLINE_SECONDS, pause=0.01):
    """Returns the first true value of `probe`."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(pause)
    return found


class Deadline(grpc.UnaryUnaryClientInterceptor):
    """Keeps a call that is never answered from hanging the tests."""

    def intercept_unary_unary(self, continuation, details, request):
        return continuation(details._replace(timeout=DEADLINE_SECONDS), request)


class Farm:
    def __init__(self, agent, scheduler, channels, directory):
        self.agent = agent
        self.scheduler = scheduler
        self.channels = channels
        self.directory = directory
        self.log_dir = directory / "logs"
        self.connect()

    def connect(self):
        """Dials the port of the latest boot report."""
        self.port = self.scheduler.boots[-1].host.attributes["framewarden.port"]
        channel = grpc.insecure_channel(f"127.0.0.1:{self.port}", [("grpc.enable_http_proxy", 0)])
        self.channel = grpc.intercept_channel(self.channels.enter_context(channel), Deadline())
        self.rqd = rqd_pb2_grpc.RqdInterfaceStub(self.channel)
        self.running_frame = rqd_pb2_grpc.RunningFrameStub(self.channel)

    @classmethod
    @contextlib.contextmanager
    def started(cls, binary, directory):
        with contextlib.ExitStack() as cleanup:
            scheduler = Scheduler()
            scheduler_port = scheduler.serve(cleanup)

            agent = subprocess.Popen(
                [
                    binary,
                    "serve",
                    "--listen=127.0.0.1:0",
                    f"--scheduler=127.0.0.1:{scheduler_port}",
                    f"--state-dir={directory / 'state'}",
                    f"--scratch-dir={directory}",
                    "--run-as=agent",
                    f"--cores={CORES}",
                    f"--memory={MEMORY_KIB}K",
                    "--report-interval=1s",
                    f"--reboot-command=: > {shlex.quote(str(directory / 'rebooted'))}",
                ],
                # Empty, because the caller's FRAMEWARDEN_ variables would be taken as settings.
                env={},
                stdin=subprocess.DEVNULL,
            )
            cleanup.callback(stop, agent)
            wait_for("the boot report", lambda: scheduler.boots or agent.poll() is not None)
            assert agent.poll() is None, "the agent did not start"

            channels = cleanup.enter_context(contextlib.ExitStack())
            farm = cls(agent, scheduler, channels, directory)
            # Frames outlive the agent, so they have to go first.
            cleanup.callback(farm.kill_all)
            yield farm

    def frame(self, command=LONG_COMMAND, **fields):
        """A frame as Cuebot fills it in."""
        frame_id = str(uuid.uuid4())
        usual = {
            "resource_id": str(uuid.uuid4()),
            "job_id": str(uuid.uuid4()),
            "layer_id": str(uuid.uuid4()),
            "frame_id": frame_id,
            "job_name": "show-shot-artist_test",
            "frame_name": f"0001-{frame_id[:8]}",
            "show": "show",
            "shot": "shot",
            "user_name": "artist",
            "uid": os.getuid() or 1000,
            "log_dir": str(self.log_dir),
            "start_time": time.time_ns() // 1_000_000,
            "num_cores": 100,
        }
        return rqd_pb2.RunFrame(command=command, **(usual | fields))

    def launch(self, frame):
        self.rqd.LaunchFrame(rqd_pb2.RqdStaticLaunchFrameRequest(run_frame=frame))
        return frame

    def start(self, command=LONG_COMMAND, **fields):
        """Launches a frame, and returns once its command has printed "ready"."""
        frame = self.launch(self.frame(command, **fields))
        wait_for("the frame to start", lambda: "] ready\n" in self.log(frame))
        return frame

    def kill(self, frame_id, message=""):
        request = rqd_pb2.RqdStaticKillRunningFrameRequest(frame_id=frame_id, message=message)
        self.rqd.KillRunningFrame(request)

    def kill_all(self):
        if self.agent.poll() is not None:
            return
        for frame in self.host_report().frames:
            try:
                self.kill(frame.frame_id)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.NOT_FOUND:
                    raise
        wait_for("every frame to end", lambda: not self.host_report().frames)

    def log(self, frame):
        path = self.log_dir / f"{frame.job_name}.{frame.frame_name}.rqlog"
        return path.read_text() if path.exists() else ""

    def host_report(self):
        return self.rqd.ReportStatus(rqd_pb2.RqdStaticReportStatusRequest()).host_report

    def completion(self, frame):
        return wait_for("the completion report", lambda: self.scheduler.completion_of(frame))

    def ending(self, frame):
        report = self.completion(frame)
        return report.exit_status, report.exit_signal


def stop(agent):
    agent.terminate()
    try:
        status = agent.wait(DEADLINE_SECONDS)
    except subprocess.TimeoutExpired:
        agent.kill()
        agent.wait()
        raise
    assert status == 0, f"the agent ended with status {status}"
