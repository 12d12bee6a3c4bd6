"""How long a person or a scheduler waits, at a usual size and at ten times that."""

import contextlib
import importlib
import json
import os
import pty
import signal
import statistics
import subprocess
import sys
import termios
import time
import urllib.request
import uuid
from pathlib import Path

import grpc
from command import add_size, note, parser_for, print_header, print_row
from grpc_tools import protoc
from rig import ROOMY_MIB, Cgroup, Rig, agent_command, read_of, scratch, spare_port, timed, wait_for

PROTO = Path(__file__).parents[2] / "proto"
USUAL_FRAMES = 100
USUAL_LOG_MB = 10
USUAL_RECORDS = 100_000
USUAL_JOB = 100_000
USUAL_ENDED = 1000
USAGE_JOBS = 1000
USAGE_FILE_BYTES = 4 << 20


class Commands:
    """Runs the program as somebody would who is in `directory`."""

    def __init__(self, options, directory, agent=None):
        self.options, self.directory = options, Path(directory)
        self.env = {"PATH": os.environ["PATH"], "TMPDIR": str(directory), "TERM": "xterm"}
        self.env |= {"FRAMEWARDEN_AGENT": agent} if agent else {}

    def start(self, *words, **streams):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE} | streams
        argv = [self.options.binary, *map(str, words)]
        return subprocess.Popen(argv, env=self.env, cwd=self.directory, **streams)

    def output(self, *words):
        process = self.start(*words, stderr=subprocess.PIPE)
        printed, complaint = process.communicate()
        if process.returncode:
            raise RuntimeError(f"{words} failed: {complaint.decode()[-2000:]}")
        return printed

    def ms(self, action, *arguments):
        laps = range(self.options.laps)
        return statistics.median(timed(action, *arguments) for _ in laps) * 1000

    def command_ms(self, *words):
        return self.ms(self.output, *words)

    def first_sight_ms(self, text, *words):
        """Until a terminal shows `text`."""

        def watch():
            near, far = pty.openpty()
            termios.tcsetwinsize(far, (50, 160))
            began, seen = time.perf_counter(), b""
            with self.start(*words, stdin=far, stdout=far, start_new_session=True) as process:
                os.close(far)
                while text not in seen:
                    seen = seen[-len(text) :] + os.read(near, 1 << 16)
                seconds = time.perf_counter() - began
                process.kill()
            os.close(near)
            return seconds

        return statistics.median(watch() for _ in range(self.options.laps)) * 1000


def own_api(directory):
    """The modules of `framewarden.v1`, as a client's author would make them."""
    files = [f"framewarden/v1/{name}.proto" for name in ("agent", "kill_cause")]
    outputs = [f"--{kind}_out={directory}" for kind in ("python", "grpc_python")]
    if protoc.main(["protoc", f"-I{PROTO}", *outputs, *files]):
        raise RuntimeError("protoc failed")
    sys.path.append(str(directory))
    return [importlib.import_module(f"framewarden.v1.agent_{end}") for end in ("pb2", "pb2_grpc")]


def starts(options, _):
    with scratch() as directory:
        commands = Commands(options, directory)
        yield "`--help`", commands.command_ms("--help")
        yield "`config check`", commands.command_ms("config", "check")
        yield "`run` of one `true`", commands.command_ms("run", "--", "true")


def busy_agent(options, scale):
    count, metrics = USUAL_FRAMES * scale, f"127.0.0.1:{spare_port()}"
    with scratch() as directory, contextlib.ExitStack() as cleanup:
        flags = [f"--metrics={metrics}"]
        rig = Rig("framewarden", options.binary, directory, ROOMY_MIB, count + 1, cleanup, flags)
        rig.start()
        frames = rig.sleep(count)
        commands, size = Commands(options, directory, rig.address), f"{USUAL_FRAMES} frames running"
        for words in ("status", "ps", "ps --json", "status 0007-sleep"):
            yield (f"`{words}`", size), commands.command_ms(*words.split())
        yield ("`top`, to its first screen", size), commands.first_sight_ms(b"-sleep", "top")
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        scrape = commands.ms(lambda: browser.open(f"http://{metrics}/metrics").read())
        yield ("A metrics scrape", size), scrape

        messages, services = own_api(directory)
        channel = grpc.insecure_channel(rig.address, [("grpc.enable_http_proxy", 0)])
        agent = services.AgentStub(cleanup.enter_context(channel))

        def watch_all():
            changes = agent.WatchFrames(messages.WatchFramesRequest())
            for _ in range(count):
                next(changes)
            changes.cancel()

        def launch():
            key = uuid.uuid4().hex
            request = messages.LaunchRequest(
                key=key,
                shell_text="true",
                reservation=messages.Resources(cores=0.01),
                log=messages.Log(path=f"{directory}/{key}.log"),
            )
            changes = agent.WatchFrames(
                messages.WatchFramesRequest(id=agent.Launch(request).attempt_id)
            )
            next(change for change in changes if change.frame.HasField("outcome"))

        yield ("`WatchFrames`, until it has sent them all", size), commands.ms(watch_all)
        yield ("`Launch` of `true`, until its ending is heard", size), commands.ms(launch)
        yield ("`kill`", size), commands.ms(lambda: commands.output("kill", frames.pop().frame_id))


def long_log(options, scale):
    lines, size = USUAL_LOG_MB * scale * 10_000, f"A log of {USUAL_LOG_MB} MB"
    with scratch() as directory, Rig.started("framewarden", options.binary, directory) as rig:
        commands = Commands(options, directory, rig.address)
        rig.launch("loud", f"yes {'x' * 88} | head -n {lines}; echo last $((6 * 7)); sleep 3600")
        wait_for("the log", lambda: b"last 42" in commands.output("logs", "-n1", "loud"))
        yield ("`logs`", size), commands.command_ms("logs", "loud")
        yield ("`logs -n 20`", size), commands.command_ms("logs", "-n20", "loud")
        followed = commands.first_sight_ms(b"last 42", "logs", "-f", "-n20", "loud")
        yield ("`logs -f -n 20`, to the last line", size), followed


def many_records(options, scale):
    count = USUAL_RECORDS * scale
    with scratch() as directory, Rig.started("framewarden", options.binary, directory) as rig:
        rig.run("0001-render", "true")
        folder = rig.directory / "state/usage"
        (first,) = wait_for("a file of records", lambda: list(folder.glob("*")))
        record = wait_for("the record", first.read_bytes)
        each = USAGE_FILE_BYTES // len(record)
        # The other jobs' names are as long as the real one's, so its framing holds.
        for number, start in enumerate(range(0, count, each), int(first.name)):
            names = (b"j%04d" % (n % USAGE_JOBS) for n in range(start, min(start + each, count)))
            copies = (record.replace(b"bench", name) for name in names)
            (folder / str(number)).write_bytes(b"".join(copies))
        commands = Commands(options, directory, rig.address)
        layers = json.loads(commands.output("usage", "--json"))
        if sum(layer["attempts"] for layer in layers) != count:
            raise RuntimeError("not every record was counted")
        yield ("`usage`", f"{USUAL_RECORDS:,} records"), commands.command_ms("usage")


def resumed_job(options, scale):
    count = USUAL_JOB * scale
    with scratch() as directory:
        commands = Commands(options, directory)
        job = ["--log-dir=logs", "--", "echo #IFRAME#"]
        commands.output("run", "--frames=1", *job)
        (journal,) = Path(directory, "logs").glob(".*.frames")
        passed = journal.read_text() + "".join(f"{n} passed\n" for n in range(2, count))

        def resume():
            journal.write_text(passed)
            return timed(commands.output, "run", f"--frames=1-{count}", "--resume", *job)

        seconds = statistics.median(resume() for _ in range(options.laps))
        yield ("`run --resume` of the last frame", f"{USUAL_JOB:,} frames"), seconds * 1000


def interrupted_run(options, scale):
    count = USUAL_FRAMES * scale
    with scratch() as directory, contextlib.ExitStack() as cleanup:
        cgroup = Cgroup(ROOMY_MIB, cleanup)
        flags = [f"--frames=1-{count}", f"--host-cores={count}", "--", "sleep 3600"]
        run = cgroup.start([options.binary, "run", *flags], Path(directory, "run.log"), cleanup)

        def all_sleep():
            return sum(read_of(pid, "comm") == "sleep\n" for pid in cgroup.pids()) == count

        wait_for("every frame", all_sleep, 300, 0.5)
        run.send_signal(signal.SIGINT)
        yield ("Ctrl-C of `run`", f"{USUAL_FRAMES} frames running"), timed(run.wait) * 1000
        listed = Commands(options, directory).command_ms("ps")
        yield ("`ps` after `run` has ended", f"{USUAL_FRAMES} frames"), listed


def restarted_stub(options, scale):
    count, size = USUAL_ENDED * scale, f"{USUAL_ENDED:,} frames ended"
    with scratch() as name, contextlib.ExitStack() as cleanup:
        directory, port, cgroup = Path(name), spare_port(), Cgroup(ROOMY_MIB, cleanup)
        commands, at = Commands(options, directory), f"127.0.0.1:{port}"

        def start_stub():
            argv = [options.binary, "stub", "--listen", at, "--state-dir", "stub"]
            log = directory / f"stub-{uuid.uuid4().hex}.log"
            stub = cgroup.start(argv, log, cleanup)
            wait_for("the stub", lambda: "is waiting" in log.read_text(), pause=0.001)
            commands.output("jobs", "--stub", at)
            return stub

        stubs = [start_stub()]
        argv = agent_command("framewarden", options.binary, directory, spare_port(), port, 4)
        cgroup.start(argv, directory / "agent.log", cleanup)
        command = f"[ #IFRAME# != {count} ] || {{ touch last; sleep 3600; }}"
        commands.output("submit", "--stub", at, "--detach", f"--frames=1-{count}", "--", command)
        wait_for("the last frame", (directory / "last").exists, 600, 0.5)
        yield ("`jobs`", size), commands.command_ms("jobs", "--stub", at)

        def restart():
            stubs[-1].kill()
            stubs[-1].wait()
            stubs.append(start_stub())

        yield ("A stub's restart, until `jobs` answers", size), commands.ms(restart)


PARTS = {
    part.__name__.replace("_", "-"): part
    for part in (
        starts,
        busy_agent,
        long_log,
        many_records,
        resumed_job,
        interrupted_run,
        restarted_stub,
    )
}


def main():
    parser = parser_for("interfaces", __doc__)
    add_size(parser, "--laps", 5, "of which each figure is the median")
    parser.add_argument("--parts", choices=PARTS, nargs="+", default=list(PARTS))
    options = parser.parse_args()

    print_header(("What", "The usual size", "Milliseconds", "At ten times the size"))
    for name in options.parts:
        note(name)
        usual = dict(PARTS[name](options, 1))
        large = {} if PARTS[name] is starts else dict(PARTS[name](options, 10))
        for row, figure in usual.items():
            print_row((*(row if large else (row, "")), figure, large.get(row, "")))


if __name__ == "__main__":
    main()
