"""What an agent costs in time, memory and CPU, beside the Python RQD and beside no agent."""

import contextlib
import itertools
import statistics
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from command import add_size, note, parser_for, print_header, print_row
from rig import Rig, scratch, timed, wait_for

OURS, THEIRS, NONE = "framewarden", "python-rqd", "no agent"
SLOTS = 16
# Two more host reports, so that all the code that an idle agent uses is in memory.
IDLE_SECONDS = 12
# For what a burst of launches leaves to settle.
SETTLE_SECONDS = 3
LINE_BYTES, STAMP_BYTES = 100, len("[00:00:00] ")
# An agent may keep this much of a log in its buffer until the frame ends.
BUFFERED_BYTES = 8192

# Each figure's title, and its target as a multiple of another column.
FIGURES = {
    "launch": ("Launch of `true` to its report, ms", "at most", 0.5, THEIRS),
    "kill": ("Kill to its report, ms", "at most", 0.8, THEIRS),
    "rate": (f"Frames a second, {SLOTS} slots", "at least", 4, THEIRS),
    "idle": ("Idle memory, MiB", "at most", 0.4, THEIRS),
    "busy": ("Memory with {frames} frames, MiB", "at most", 0.75, THEIRS),
    "cpu": ("CPU with {frames} frames and {bystanders} other processes, %", "at most", 0.1, THEIRS),
    "log": ("Timestamped log, MB/s", "at least", 0.5, NONE),
}


def latency(rig, options):
    launches = [timed(rig.run, f"{lap:04}-true", "true") for lap in range(options.laps)]
    kills = [timed(rig.kill, *rig.sleep(1)) for _ in range(options.laps)]
    return {"launch": statistics.median(launches) * 1000, "kill": statistics.median(kills) * 1000}


def throughput(rig, options):
    numbers, start = itertools.count(), time.perf_counter()

    def keep_slot_busy():
        while time.perf_counter() - start < options.busy_seconds:
            rig.run(f"{next(numbers):06}-true", "true")

    with ThreadPoolExecutor(SLOTS) as pool:
        for slot in [pool.submit(keep_slot_busy) for _ in range(SLOTS)]:
            slot.result()
    return {"rate": next(numbers) / (time.perf_counter() - start)}


def footprint(rig, options):
    time.sleep(IDLE_SECONDS)
    idle = rig.own_mib()
    with contextlib.ExitStack() as cleanup:
        for _ in range(options.bystanders):
            bystander = cleanup.enter_context(subprocess.Popen(["sleep", "3600"]))
            cleanup.callback(bystander.kill)
        rig.sleep(options.frames)
        time.sleep(SETTLE_SECONDS)
        cpu = rig.cgroup.cpu_percent(options.cpu_seconds)
        return {"idle": idle, "busy": rig.own_mib(), "cpu": cpu}


def printing(megabytes):
    """Shell text that prints so much, and the size of that with a timestamp on each line."""
    lines = megabytes * 1_000_000 // LINE_BYTES
    return f"yes {'x' * (LINE_BYTES - 1)} | head -n {lines}", lines * (LINE_BYTES + STAMP_BYTES)


def log(rig, options):
    command, size = printing(options.log_mb)
    path = rig.directory / "bench.loud.rqlog"

    def print_all():
        # The frame stays, since the Python RQD drops what it has not read when a frame ends.
        rig.launch("loud", f"{command}; sleep 3600")
        wait_for("the log", path.exists, pause=0.001)
        wait_for("the whole log", lambda: path.stat().st_size > size - BUFFERED_BYTES, 600, 0.001)

    return {"log": options.log_mb / timed(print_all)}


def without_agent(options):
    def shell(text):
        subprocess.run(["sh", "-c", text], check=True)

    with scratch() as directory:
        seconds = timed(shell, f"{printing(options.log_mb)[0]} | cat >{directory}/log")
    launch = statistics.median(timed(shell, "true") for _ in range(options.laps))
    return {"launch": launch * 1000, "log": options.log_mb / seconds}


PARTS = {part.__name__: part for part in (latency, throughput, footprint, log)}


def measure(options):
    """Yields each column's figures. The agents take turns, so that drift is the same for both."""
    for run in range(1, options.runs + 1):
        for part, agent in itertools.product(options.parts, options.agents):
            cores = max(options.frames, SLOTS) * 2
            with scratch() as logs, Rig.started(agent, options.binary, logs, cores=cores) as rig:
                figures = PARTS[part](rig, options)
            note(f"run {run}, {agent}: " + ", ".join(f"{k} {v:.2f}" for k, v in figures.items()))
            yield agent, figures
        yield NONE, without_agent(options)


def main():
    parser = parser_for("overhead", __doc__)
    add_size(parser, "--runs", 3, "of which each figure is the median")
    add_size(parser, "--laps", 25, "launches and kills in a run")
    add_size(parser, "--busy-seconds", 8, "for which the slots are kept busy")
    add_size(parser, "--frames", 64, "that sleep while memory and CPU are measured")
    add_size(parser, "--bystanders", 2000, "other processes meanwhile")
    add_size(parser, "--cpu-seconds", 20, "over which CPU is measured")
    add_size(parser, "--log-mb", 100, "that a frame prints")
    parser.add_argument("--parts", choices=PARTS, nargs="+", default=list(PARTS))
    parser.add_argument("--agents", choices=(OURS, THEIRS), nargs="+", default=(OURS, THEIRS))
    options = parser.parse_args()

    samples = defaultdict(lambda: defaultdict(list))
    for column, figures in measure(options):
        for figure, value in figures.items():
            samples[figure][column].append(value)

    print_header(("Figure", OURS, THEIRS, NONE, "Target", "Reached"))
    for figure, (title, bound, factor, base) in FIGURES.items():
        medians = {column: statistics.median(runs) for column, runs in samples[figure].items()}
        verdict = ""
        if OURS in medians and medians.get(base):
            ratio = medians[OURS] / medians[base]
            is_met = ratio <= factor if bound == "at most" else ratio >= factor
            verdict = f"{ratio:.2f} x, {'met' if is_met else 'missed'}"
        if medians.keys() - {NONE}:
            cells = (medians.get(column, "") for column in (OURS, THEIRS, NONE))
            target = f"{bound} {factor} x {base}"
            print_row((title.format(**vars(options)), *cells, target, verdict))


if __name__ == "__main__":
    main()
