"""Tasks a second on one machine, with a log for each, beside HyperQueue and GNU parallel."""

import contextlib
import itertools
import os
import random
import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path

from command import add_size, note, parser_for, print_header, print_row
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig
from rig import ROOMY_MIB, Cgroup, scratch

# Each with its command, and its share of `--tasks`.
TASKS = {
    "`true`": (["true"], 1),
    "`sha256sum` of 1 MB": (["sha256sum", "input"], 1),
    "`gzip -t` of 1 MB": (["gzip", "-t", "input.gz"], 0.4),
    "`python3 -c pass`": (["/usr/bin/python3", "-c", "pass"], 0.2),
}


def run_to_its_end(argv, directory):
    with contextlib.ExitStack() as cleanup:
        cgroup, log = Cgroup(ROOMY_MIB, cleanup), directory / "runner.log"
        began = time.perf_counter()
        if cgroup.start(argv, log, cleanup).wait():
            raise RuntimeError(log.read_text()[-2000:])
        return time.perf_counter() - began


def framewarden(options, command, count, directory):
    flags = [f"--frames=1-{count}", f"--host-cores={options.slots}", "--log-dir=logs"]
    return run_to_its_end([options.binary, "run", *flags, "--", *command], directory)


def parallel(options, command, count, directory):
    task = " ".join(command) + " >logs/{} 2>&1"
    script = f"seq {count} | HOME=$PWD parallel -j{options.slots} '{task}'"
    return run_to_its_end(["sh", "-c", script], directory)


@contextlib.contextmanager
def silenced():
    """By descriptor, since HyperQueue's server is a library that prints."""
    with open(os.devnull, "w") as nowhere, contextlib.ExitStack() as cleanup:
        for stream in (1, 2):
            saved = os.dup(stream)
            cleanup.callback(os.close, saved)
            cleanup.callback(os.dup2, saved, stream)
            os.dup2(nowhere.fileno(), stream)
        yield


def hyperqueue(options, command, count, directory):
    """Its start is left out. So is its client's polling: the time ends with the last log."""
    with silenced(), LocalCluster(str(directory), WorkerConfig(cores=options.slots)) as cluster:
        client, job = cluster.client(), Job(default_workdir=str(directory))
        for number in range(count):
            job.program(command, stdout=f"logs/{number}", stderr=None)
        began = time.time()
        client.wait_for_jobs([client.submit(job)])
    return max(log.stat().st_mtime for log in (directory / "logs").iterdir()) - began


RUNNERS = {"framewarden": framewarden, "HyperQueue": hyperqueue, "GNU parallel": parallel}


def rate(options, runner, title):
    command, share = TASKS[title]
    count = int(options.tasks * share)
    with scratch() as name:
        directory = Path(name)
        (directory / "logs").mkdir()
        (directory / "input").write_text(random.Random(1).randbytes(500_000).hex())
        subprocess.run(["gzip", "-k", directory / "input"], check=True)
        seconds = RUNNERS[runner](options, command, count, directory)
        logs = [log for log in os.listdir(directory / "logs") if not log.startswith(".")]
    if len(logs) != count:
        raise RuntimeError(f"{runner} left {len(logs)} logs of {count}")
    return count / seconds


def main():
    parser = parser_for("small-tasks", __doc__)
    add_size(parser, "--runs", 3, "of which each figure is the median")
    add_size(parser, "--tasks", 2000, "in a run of the quickest kinds")
    add_size(parser, "--slots", os.cpu_count(), "tasks at once")
    options = parser.parse_args()

    rates = defaultdict(list)
    # The runners take turns, so that drift is the same for all.
    for _, title, runner in itertools.product(range(options.runs), TASKS, RUNNERS):
        rates[title, runner].append(rate(options, runner, title))
        note(f"{title}, {runner}: {rates[title, runner][-1]:.0f}")

    ours, *peers = RUNNERS
    print_header(("Tasks a second", *RUNNERS, *(f"Against {peer}" for peer in peers)))
    for title in TASKS:
        medians = {runner: statistics.median(rates[title, runner]) for runner in RUNNERS}
        print_row((title, *medians.values(), *(medians[ours] / medians[peer] for peer in peers)))


if __name__ == "__main__":
    main()
