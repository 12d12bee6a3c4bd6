"""Whether a frame costs more among many, or after many, or in a large job."""

import contextlib
import os
import statistics
import subprocess
import time
from pathlib import Path

from command import add_size, note, parser_for, print_header, print_row
from opencue_proto import rqd_pb2
from rig import (
    DEADLINE_SECONDS,
    ROOMY_MIB,
    Cgroup,
    Rig,
    agent_command,
    proportional_mib,
    read_of,
    scratch,
    spare_port,
    timed,
    wait_for,
)

SLOTS = 16
# For keepers to slow their sampling, and idle threads to end.
SETTLE_SECONDS = 12


def cpu_seconds_of(pid):
    """Of all its threads, those that have ended included. This is `clock_getcpuclockid`."""
    return time.clock_gettime((~pid << 3) | 2)


def crowd(options, count):
    """Figures with `count` frames running."""
    with (
        scratch() as logs,
        Rig.started("framewarden", options.binary, logs, cores=count + 1) as rig,
    ):
        idle_mib, before = rig.own_mib(), rig.cgroup.cpu_seconds()
        frames = rig.sleep(count)
        # Otherwise the keepers' first samples would count only in a crowd that is slow to start.
        time.sleep(SETTLE_SECONDS)
        starting = rig.cgroup.cpu_seconds() - before
        figures = {
            "CPU to start a frame, ms": starting * 1000 / count,
            "CPU for each running frame, %": rig.cgroup.cpu_percent(options.cpu_seconds) / count,
            "Memory for each running frame, KiB": (rig.own_mib() - idle_mib) * 1024 / count,
        }

        before = cpu_seconds_of(rig.process.pid)
        laps = [timed(rig.run, f"{lap:04}-true", "true") for lap in range(options.laps)]
        spent = cpu_seconds_of(rig.process.pid) - before
        figures["Launch of one more to its report, ms"] = statistics.median(laps) * 1000
        figures["The agent's CPU for that frame, ms"] = spent * 1000 / options.laps

        def host_report():
            request = rqd_pb2.RqdStaticReportStatusRequest()
            return rig.rqd.ReportStatus(request, timeout=DEADLINE_SECONDS).host_report

        def frame_status():
            request = rqd_pb2.RqdStaticGetRunningFrameStatusRequest(frame_id=frames[0].frame_id)
            rig.rqd.GetRunningFrameStatus(request, timeout=DEADLINE_SECONDS)

        for title, ask in {
            "`GetRunningFrameStatus`": frame_status,
            "`ReportStatus`": host_report,
        }.items():
            times = [timed(ask) * 1000 for _ in range(options.laps)]
            median, most = statistics.median(times), max(times)
            figures[f"{title}, median (slowest) ms"] = f"{median:.1f} ({most:.1f})"

        def adopt():
            rig.start()
            wait_for(
                "every frame's processes to be known again",
                lambda: sum(bool(f.children.children) for f in host_report().frames) == count,
            )

        rig.process.kill()
        rig.process.wait()
        figures["Adoption after SIGKILL, s"] = timed(adopt)
        before = rig.cgroup.cpu_seconds()
        for frame in frames:
            rig.kill(frame)
        figures["CPU to kill a frame, ms"] = (rig.cgroup.cpu_seconds() - before) * 1000 / count
        return figures


def crowds(options):
    compare("{} frames at once", {n: crowd(options, n) for n in (options.few, options.many)})


def remains(process, name):
    private = next(
        line for line in read_of(process.pid, "status").splitlines() if "RssAnon" in line
    )
    return {
        f"The {name}'s memory, MiB": proportional_mib([process.pid]),
        f"The {name}'s heap and stacks, MiB": int(private.split()[1]) / 1024,
        f"The {name}'s descriptors": len(os.listdir(f"/proc/{process.pid}/fd")),
        f"The {name}'s threads": len(os.listdir(f"/proc/{process.pid}/task")),
    }


def endurance(options):
    """One agent and one stub, looked at after a few frames and after many."""
    with scratch() as name, contextlib.ExitStack() as cleanup:
        directory, stub_port, cgroup = Path(name), spare_port(), Cgroup(ROOMY_MIB, cleanup)
        at = f"127.0.0.1:{stub_port}"
        stub = cgroup.start(
            [options.binary, "stub", "--listen", at, "--state-dir", "stub"],
            directory / "stub.log",
            cleanup,
        )
        argv = agent_command(
            "framewarden", options.binary, directory, spare_port(), stub_port, SLOTS
        )
        agent = cgroup.start(argv, directory / "agent.log", cleanup)
        wait_for("the stub to hear", lambda: "offers" in (directory / "stub.log").read_text())

        columns, done = {}, 0
        for total in (options.early, options.late):
            submit = [options.binary, "submit", "--stub", at, "--frames", f"{done + 1}-{total}"]
            with open(directory / "submit.log", "w") as log:
                argv, start = [*submit, "--", "true"], time.perf_counter()
                subprocess.run(argv, check=True, cwd=directory, stdout=log, stderr=log)
            rate, done = (total - done) / (time.perf_counter() - start), total
            note(f"{done} frames are done")
            time.sleep(SETTLE_SECONDS)
            files = [path.lstat() for path in (directory / "state").rglob("*")]
            columns[total] = {
                "Frames a second": rate,
                **remains(agent, "agent"),
                **remains(stub, "stub"),
                "Processes": len(cgroup.pids()),
                "Cgroups": cgroup.descendants(),
                "Entries in the state directory": len(files),
                "Size of the state directory, KiB": sum(file.st_blocks for file in files) // 2,
            }
    compare("After {} frames", columns)


def first_frame(options, count):
    with scratch() as name, contextlib.ExitStack() as cleanup:
        directory, cgroup = Path(name), Cgroup(ROOMY_MIB, cleanup)
        argv = [options.binary, "run", "--frames", f"1-{count}", "--", ": >started; sleep 3600"]
        start = time.perf_counter()
        run = cgroup.start(argv, directory / "run.log", cleanup)
        wait_for("the first frame", (directory / "started").exists, pause=0.001)
        return (time.perf_counter() - start) * 1000, proportional_mib([run.pid])


def large_job(options):
    columns = {}
    for count in (1, options.job):
        times, sizes = zip(*(first_frame(options, count) for _ in range(5)))
        columns[count] = {
            "From `framewarden run` to the first command, ms": statistics.median(times),
            "Its memory then, MiB": statistics.median(sizes),
        }
    compare("A job of {}", columns)


def compare(heading, columns):
    print_header(("Figure", *(heading.format(f"{size:,}") for size in columns)))
    for title in next(iter(columns.values())):
        print_row((title, *(figures[title] for figures in columns.values())))


PARTS = {"crowds": crowds, "endurance": endurance, "large-job": large_job}


def main():
    parser = parser_for("scale", __doc__)
    add_size(parser, "--few", 100, "frames at once")
    add_size(parser, "--many", 1000, "frames at once")
    add_size(parser, "--laps", 50, "launches and status calls among them")
    add_size(parser, "--cpu-seconds", 60, "over which their CPU is measured")
    add_size(parser, "--early", 1000, "frames before the first look")
    add_size(parser, "--late", 100_000, "frames before the second")
    add_size(parser, "--job", 1_000_000, "frames in the large job")
    parser.add_argument("--parts", choices=PARTS, nargs="+", default=list(PARTS))
    options = parser.parse_args()
    if options.late <= options.early:
        parser.error("--late must be more than --early")
    for part in options.parts:
        PARTS[part](options)


if __name__ == "__main__":
    main()
