"""Replays seeded nights of frames, scaled to minutes. How much work is thrown away?"""

import contextlib
import functools
import itertools
import json
import re
import statistics
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from command import add_size, parser_for, print_header, print_row
from frames import compile_workloads
from night_frames import CORES, HOST_MIB, MIXES, RESERVED_MIB, SHAPES, draw
from rig import Cgroup, Rig, read_of, scratch

MAX_RESERVED_MIB = CORES * RESERVED_MIB
MAX_ATTEMPTS = 6


@dataclass
class Night:
    # The core-seconds of attempts that were killed, and of those that passed.
    lost: float = 0
    useful: float = 0
    seconds: float = 0
    kills: int = 0
    kills_within_booking: int = 0
    # The `-j` of GNU parallel.
    slots: int = 0


def in_capped_host(argv, frames, program, directory):
    """Runs `argv` beside a script for each frame. Returns its status, its output and its time."""
    for frame in frames:
        first, again = (replace(frame, attempt=attempt).command(program) for attempt in (1, 2))
        script = f"[ -e $0.tried ] && {again}\n: >$0.tried\n{first}\n"
        (directory / f"{frame.number}.sh").write_text(script)
    with contextlib.ExitStack() as cleanup:
        host, began = Cgroup(HOST_MIB, cleanup), time.monotonic()
        status = host.start(argv, directory / "output", cleanup).wait()
        return status, (directory / "output").read_text(), time.monotonic() - began


def under_run(binary, program, frames):
    """`framewarden run`, told nothing about memory."""
    flags = ["--json", f"--host-cores={CORES}", f"--frames=0-{len(frames) - 1}"]
    with scratch() as directory:
        argv = [binary, "run", *flags, "--", "sh", "#IFRAME#.sh"]
        status, output, seconds = in_capped_host(argv, frames, program, Path(directory))
        if status:
            raise RuntimeError(f"the job failed: {output[-3000:]}")
        night = Night(seconds=seconds)
        for attempt in map(json.loads, re.findall(r"^\{.*", output, re.MULTILINE)):
            if attempt["exit_status"] == 0:
                night.useful += attempt["seconds"]
                continue
            night.lost += attempt["seconds"]
            night.kills += 1
            log = Path(attempt["log"]).read_text()
            night.kills_within_booking += bool(re.search("memoryPeak.*within its reservation", log))
        return night


def under_parallel(_binary, program, frames):
    """GNU parallel with hindsight: at the highest `-j` at which the kernel kills no frame."""
    for slots in range(CORES, 0, -1):
        argv = ["parallel", "--will-cite", "--halt=now,fail=1", f"-j{slots}", "exec sh {}.sh"]
        argv += [":::", *(str(frame.number) for frame in frames)]
        with scratch() as directory:
            status, output, seconds = in_capped_host(argv, frames, program, Path(directory))
        if status == 0:
            return Night(useful=sum(it.seconds for it in frames), seconds=seconds, slots=slots)
    raise RuntimeError(f"GNU parallel failed with one frame at a time: {output}")


def under_scheduler(agent, binary, program, frames):
    with scratch() as directory, contextlib.ExitStack() as cleanup:
        rig = Rig(agent, binary, directory, HOST_MIB, CORES, cleanup)
        rig.start()
        return replay(rig, program, frames)


def resident_mib(rig):
    """By frame name. Read from /proc, so that the scheduler knows the same under every agent."""
    found = {}
    for pid in rig.cgroup.pids():
        words, pages = read_of(pid, "cmdline").split("\0"), read_of(pid, "statm").split()
        if words[1:2] == ["render"] and pages:
            found[words[-2]] = int(pages[1]) // 256
    return found


def replay(rig, program, frames):
    """Books as Cuebot does, by reservations that grow with use. A retry gets twice as much."""
    waiting, running, night, began = deque(frames), {}, Night(), time.monotonic()
    while waiting or running:
        for frame, (request, started) in list(running.items()):
            if not rig.has_ended(request):
                continue
            del running[frame]
            if rig.completion(request).exit_status == 0:
                night.useful += time.monotonic() - started
                continue
            night.lost += time.monotonic() - started
            night.kills += 1
            night.kills_within_booking += frame.peak_mib < frame.reserved_mib
            if frame.attempt == MAX_ATTEMPTS:
                raise RuntimeError(f"{frame.name} has failed too often")
            more = min(frame.reserved_mib * 2, MAX_RESERVED_MIB)
            waiting.appendleft(replace(frame, reserved_mib=more, attempt=frame.attempt + 1))

        resident = resident_mib(rig)
        booked = sum(max(frame.reserved_mib, resident.get(frame.name, 0)) for frame in running)
        fits = waiting and booked + waiting[0].reserved_mib <= MAX_RESERVED_MIB
        if fits and len(running) < CORES:
            frame = waiting[0]
            with contextlib.suppress(TimeoutError):
                request = rig.launch(frame.name, frame.command(program), frame.reserved_mib, 0)
                running[waiting.popleft()] = request, time.monotonic()
                continue
        time.sleep(0.1)
    night.seconds = time.monotonic() - began
    return night


# Each with the jobs that it runs. No `-j` survives a leak, and the scheduler books RESERVED_MIB.
RUNNERS = {
    "run": (under_run, SHAPES + MIXES),
    "parallel": (under_parallel, SHAPES),
    "serve": (functools.partial(under_scheduler, "framewarden"), MIXES),
    "python-rqd": (functools.partial(under_scheduler, "python-rqd"), MIXES),
}


def mean_and_each(values, digits):
    values = list(values)
    each = ", ".join(f"{value:.{digits}f}" for value in values)
    return f"{statistics.mean(values):.{digits}f} ({each})"


def cells(nights, parallels):
    ratios = [
        ours.seconds / theirs.seconds for ours, theirs in zip(nights, parallels, strict=False)
    ]
    slots = ", ".join(str(night.slots) for night in nights if night.slots)
    return (
        mean_and_each((100 * night.lost / night.useful for night in nights), 1),
        mean_and_each((night.seconds for night in nights), 0),
        f"-j {slots}" if slots else mean_and_each(ratios, 2) if ratios else "",
        sum(night.kills for night in nights),
        sum(night.kills_within_booking for night in nights),
    )


def main():
    parser = parser_for("night", __doc__)
    add_size(parser, "--frames", 60, "in each night")
    add_size(parser, "--seeds", 5, "how many nights")
    add_size(parser, "--first-seed", 1, "the others follow it")
    add_size(parser, "--at-once", 6, "how many nights run side by side, in 1 GiB each")
    parser.add_argument("--jobs", choices=SHAPES + MIXES, nargs="+", default=SHAPES + MIXES)
    parser.add_argument("--runners", choices=RUNNERS, nargs="+", default=list(RUNNERS))
    options = parser.parse_args()

    columns = ("Thrown away, % of useful work", "Seconds", "Over GNU parallel's", "Kills")
    print_header(("Job", "Runner", *columns, "Within their booking"))
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    with scratch() as directory, ThreadPoolExecutor(options.at_once) as pool:
        program, started = compile_workloads(directory), {}
        # A seed's nights start together, so that every runner meets the same machine.
        for job, seed, name in itertools.product(options.jobs, seeds, options.runners):
            runner, jobs = RUNNERS[name]
            if job in jobs:
                night = pool.submit(
                    runner, options.binary, program, draw(job, seed, options.frames)
                )
                started.setdefault((job, name), []).append(night)
        for (job, name), nights in started.items():
            parallels = [night.result() for night in started.get((job, "parallel"), [])]
            print_row((job, name, *cells([night.result() for night in nights], parallels)))


if __name__ == "__main__":
    sys.exit(main())
