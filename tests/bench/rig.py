"""An agent in a capped cgroup, and a scheduler that launches frames on it and keeps its reports."""

import contextlib
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import grpc
from opencue_proto import rqd_pb2, rqd_pb2_grpc
from scheduler import Scheduler

AGENTS = ("framewarden", "python-rqd", "framewarden-process-group")
CORES = 8
DEADLINE_SECONDS = 60
MOUNTS = Path("/sys/fs/cgroup")
IS_V2 = (MOUNTS / "cgroup.controllers").exists()


def wait_for(what, probe, seconds=DEADLINE_SECONDS):
    """Returns the first true value of `probe`."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out waiting for {what}")
        time.sleep(0.01)
    return found


def workload(*arguments):
    """The shell command for a function of workloads.py."""
    script = Path(__file__).with_name("workloads.py")
    return shlex.join(map(str, [sys.executable, "-I", "-S", script, *arguments]))


def own_cgroups():
    """This process's cgroups in the hierarchies that an agent uses. The first has memory."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = {name: path[1:] for _, name, path in (line.split(":", 2) for line in lines)}
    if IS_V2:
        if "memory" not in (MOUNTS / own[""] / "cgroup.subtree_control").read_text().split():
            sys.exit("this cgroup gives its children no memory controller: start from the root one")
        return [MOUNTS / own[""]]
    if "memory" not in own:
        sys.exit("this host has no memory controller")
    mounts = {"memory": "memory", "freezer": "freezer", "": "unified"}
    found = [MOUNTS / mount / own[name] for name, mount in mounts.items() if name in own]
    return [path for path in found if path.is_dir()]


class Cgroup:
    """A child of this process's cgroup, with `mib` MiB and no swap."""

    def __init__(self, mib, cleanup):
        name = f"bench-{uuid.uuid4().hex[:8]}"
        self.dirs = [own / name for own in own_cgroups()]
        self.memory = self.dirs[0]
        cleanup.callback(wait_for, "the cgroup to empty", self._remove)
        for path in self.dirs:
            path.mkdir()

        if IS_V2:
            limit, no_swap = "memory.max", {"memory.swap.max": 0}
        else:
            limit = "memory.limit_in_bytes"
            no_swap = {"memory.memsw.limit_in_bytes": mib << 20, "memory.swappiness": 0}
        (self.memory / limit).write_text(str(mib << 20))
        for file, value in no_swap.items():
            if (self.memory / file).exists():
                (self.memory / file).write_text(str(value))

        if not IS_V2:
            # v1 counts a kill only in the victim's own cgroup, which the agent removes.
            self._ooms, self._alarm = 0, os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
            cleanup.callback(os.close, self._alarm)
            with open(self.memory / "memory.oom_control") as control:
                request = f"{self._alarm} {control.fileno()}"
                (self.memory / "cgroup.event_control").write_text(request)

    def ooms(self):
        """How often the kernel's OOM killer has been called on in here."""
        if IS_V2:
            events = (self.memory / "memory.events").read_text().splitlines()
            return int(dict(map(str.split, events))["oom"])
        with contextlib.suppress(BlockingIOError):
            self._ooms += os.eventfd_read(self._alarm)
        return self._ooms

    def around(self, argv):
        """A command that runs `argv` in here."""
        entrances = (shlex.quote(str(path / "cgroup.procs")) for path in self.dirs)
        joins = "".join(f"echo $$ >{entrance}; " for entrance in entrances)
        return ["sh", "-ec", joins + 'exec "$@"', "sh", *argv]

    def _remove(self):
        for top in self.dirs:
            for path, _, files in os.walk(top, topdown=False):
                with contextlib.suppress(OSError):
                    # A process outside this PID namespace is listed as 0.
                    for pid in set(Path(path, "cgroup.procs").read_text().split()) - {"0"}:
                        os.kill(int(pid), signal.SIGKILL)
                    if "freezer.state" in files:
                        Path(path, "freezer.state").write_text("THAWED")
                    os.rmdir(path)
        return not any(top.exists() for top in self.dirs)


def agent_command(agent, binary, directory, port, scheduler_port):
    """Each agent at its defaults, but for addresses, cores and whose account runs frames."""
    if agent == "python-rqd":
        config = directory / "rqd.conf"
        config.write_text(
            "[Override]\n"
            f"RQD_GRPC_PORT={port}\n"
            f"CUEBOT_GRPC_PORT={scheduler_port}\n"
            "OVERRIDE_CUEBOT=127.0.0.1\n"
            "OVERRIDE_HOSTNAME=bench\n"
            f"OVERRIDE_CORES={CORES}\n"
            "OVERRIDE_PROCS=1\n"
            "OVERRIDE_NIMBY=False\n"
            "OVERRIDE_IS_DESKTOP=False\n"
        )
        return [sys.executable, "-m", "rqd", "-c", config]
    return [
        binary,
        "serve",
        "--run-as=agent",
        f"--cores={CORES}",
        f"--listen=127.0.0.1:{port}",
        f"--scheduler=127.0.0.1:{scheduler_port}",
        f"--state-dir={directory / 'state'}",
        *(["--containment=process-group"] if agent == "framewarden-process-group" else []),
    ]


class Rig:
    def __init__(self, scheduler, cgroup, channel, directory):
        self.scheduler, self.cgroup, self.directory = scheduler, cgroup, directory
        self.rqd = rqd_pb2_grpc.RqdInterfaceStub(channel)
        self.refusals = 0

    @classmethod
    @contextlib.contextmanager
    def started(cls, agent, binary, directory, mib):
        """The agent and its frames share `mib` MiB. All logs go to `directory`."""
        with contextlib.ExitStack() as cleanup:
            scheduler = Scheduler()
            scheduler_port = scheduler.serve(cleanup)

            with socket.create_server(("127.0.0.1", 0)) as spare:
                port = spare.getsockname()[1]
            cgroup = Cgroup(mib, cleanup)
            process = subprocess.Popen(
                cgroup.around(agent_command(agent, binary, directory, port, scheduler_port)),
                # The caller's other variables could be taken as settings.
                env={"PATH": os.environ["PATH"]},
                cwd=directory,
                stdin=subprocess.DEVNULL,
                stdout=cleanup.enter_context(open(directory / "agent.log", "ab")),
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            cleanup.callback(process.wait)
            cleanup.callback(process.kill)
            wait_for("the boot report", lambda: scheduler.boots or process.poll() is not None)
            if process.poll() is not None:
                raise RuntimeError(f"{agent} did not start: see {directory / 'agent.log'}")

            channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
            cleanup.enter_context(channel)
            grpc.channel_ready_future(channel).result(DEADLINE_SECONDS)
            yield cls(scheduler, cgroup, channel, directory)

    def launch(self, name, command, reserved_mib):
        """Launches a frame as Cuebot fills it in, and again if the host refuses it for now."""
        reserved = reserved_mib * 1024
        frame = rqd_pb2.RunFrame(
            **{key: str(uuid.uuid4()) for key in ("resource_id", "job_id", "layer_id", "frame_id")},
            job_name="bench",
            frame_name=name,
            show="show",
            shot="shot",
            user_name="nobody",
            uid=65534,
            command=command,
            log_dir=str(self.directory),
            start_time=time.time_ns() // 1_000_000,
            num_cores=100,
            soft_memory_limit=int(reserved * 1.6),
            hard_memory_limit=reserved * 2,
            environment={"CUE_THREADS": "1", "CUE_THREADABLE": "0", "CUE_MEMORY": str(reserved)},
        )
        request = rqd_pb2.RqdStaticLaunchFrameRequest(run_frame=frame)

        def accepted():
            try:
                self.rqd.LaunchFrame(request, timeout=DEADLINE_SECONDS)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.ABORTED:
                    raise
                self.refusals += 1
                return False
            return True

        wait_for(f"the agent to accept {name}", accepted)
        return frame

    def completion(self, frame):
        what = f"the end of {frame.frame_name}"
        return wait_for(what, lambda: self.scheduler.completion_of(frame))
