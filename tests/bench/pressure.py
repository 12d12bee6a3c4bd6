"""A hog grows beside a larger, honest frame until 1 GiB runs out. Who dies, and who decides?"""

import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from command import note, parser_for, positive, print_header, print_row
from rig import AGENTS, IS_V2, Rig, wait_for, workload

HOST_MIB = 1024
HONEST_MIB, HONEST_RESERVED_MIB = 600, 650
# The hog can reach this size, and so succeed, only once the honest frame is dead.
HOG_MIB, HOG_RESERVED_MIB = 512, 50
LONGEST_IDLE_SECONDS = 1.5
# Time for an agent to take a second victim by mistake.
AFTERMATH_SECONDS = 0.3
MEMORY_FAILURE = 33
COLUMNS = (
    "Agent",
    "Rate asked, MiB/s",
    "Rate reached, median (range)",
    "Honest frames that died",
    "Hogs with status 33",
    "Hogs' other statuses",
    "Agent before kernel",
    "Load, mean (max)",
)


@dataclass
class Trial:
    honest_status: int
    hog_status: int
    hog_mib: int
    rate: float
    kernel_acted: bool
    decided_by: str
    load: float

    @property
    def went_well(self):
        return self.honest_status == 0 and self.hog_status == MEMORY_FAILURE

    @property
    def agent_was_first(self):
        return not self.kernel_acted and not (self.honest_status == self.hog_status == 0)


def run_trial(rig, number, rate, idle):
    ready, release, progress = (
        rig.directory / f"{number:04}.{name}" for name in ("ready", "release", "progress")
    )
    progress.touch()
    ooms = rig.cgroup.ooms()
    command = workload("hold", HONEST_MIB, ready, release)
    honest = rig.launch(f"{number:04}-honest", command, HONEST_RESERVED_MIB)
    wait_for("the honest frame to take its memory", ready.exists)

    command = workload("grow", HOG_MIB, rate, idle, progress)
    hog = rig.completion(rig.launch(f"{number:04}-hog", command, HOG_RESERVED_MIB))
    time.sleep(AFTERMATH_SECONDS)
    # Only a frame that is still alive can see this and succeed.
    release.touch()
    honest_status = rig.completion(honest).exit_status

    # Empty if the hog died before it grew.
    mib, seconds = progress.read_text().split() or (0, 1)
    return Trial(
        honest_status=honest_status,
        hog_status=hog.exit_status,
        hog_mib=int(mib),
        rate=int(mib) / float(seconds),
        kernel_acted=rig.cgroup.ooms() > ooms,
        decided_by=hog.frame.attributes.get("framewarden.decided_by", "nobody named"),
        load=os.getloadavg()[0],
    )


def run_row(agent, rate, options):
    directory = Path(tempfile.mkdtemp(prefix=f"bench-{agent}-{rate}-"))
    note(f"{agent} at {rate} MiB/s, logging to {directory}")
    # Every row gets the same idle times.
    phases, trials = random.Random(options.seed), []
    with (
        Rig.started(agent, options.binary, directory, HOST_MIB) as rig,
        open(directory / "trials.log", "w", buffering=1) as log,
    ):
        for number in range(1, options.trials + 1):
            trials.append(run_trial(rig, number, rate, phases.uniform(0, LONGEST_IDLE_SECONDS)))
            print(number, trials[-1], file=log)

    # The agent's own word, beside the kernel's.
    for (acted, by), count in Counter((t.kernel_acted, t.decided_by) for t in trials).items():
        note(
            f"  {count} with {'a' if acted else 'no'} kernel OOM event; hog's end decided by: {by}"
        )
    note(f"  hogs reached {spread([t.hog_mib for t in trials])} MiB")
    note(f"  {rig.refusals} launches were refused and sent again")
    failed = [n for n, t in enumerate(trials, 1) if agent != "python-rqd" and not t.went_well]
    if failed:
        note(f"  trials {failed} went wrong, so the logs are kept")
    elif not options.keep:
        shutil.rmtree(directory)
    return summarise(agent, rate, trials), bool(failed)


def summarise(agent, rate, trials):
    statuses = Counter(t.hog_status for t in trials)
    memory_failures = statuses.pop(MEMORY_FAILURE, 0)
    first, loads = sum(t.agent_was_first for t in trials), [t.load for t in trials]
    return (
        agent,
        rate,
        spread([t.rate for t in trials]),
        f"{sum(t.honest_status != 0 for t in trials)} of {len(trials)}",
        f"{memory_failures} of {len(trials)}",
        ", ".join(f"{count} with {status}" for status, count in sorted(statuses.items())) or "none",
        f"{first} of {len(trials)} ({first / len(trials):.0%})",
        f"{statistics.mean(loads):.1f} ({max(loads):.1f})",
    )


def spread(values):
    return f"{statistics.median(values):.0f} ({min(values):.0f} to {max(values):.0f})"


def main():
    parser = parser_for("pressure", __doc__)
    parser.add_argument("--trials", type=positive, default=50, help="for each row (default: 50)")
    parser.add_argument(
        "--rates", type=positive, nargs="+", default=[100, 1024], help="MiB/s (default: 100 1024)"
    )
    parser.add_argument("--agents", choices=AGENTS, nargs="+", default=AGENTS)
    parser.add_argument("--seed", type=int, default=1, help="for the hog's idle times")
    parser.add_argument("--keep", action="store_true", help="keep the logs of good rows too")
    options = parser.parse_args()

    note(f"Linux {os.uname().release}, memory on cgroup {'v2' if IS_V2 else 'v1'}")
    print_header(COLUMNS)
    any_failed = False
    for agent in options.agents:
        for rate in options.rates:
            cells, failed = run_row(agent, rate, options)
            print_row(cells)
            any_failed |= failed
    return int(any_failed)


if __name__ == "__main__":
    sys.exit(main())
