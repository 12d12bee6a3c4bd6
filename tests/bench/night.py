"""Replays a seeded night of frames, scaled to minutes. How much work is thrown away?"""

import contextlib
import functools
import itertools
import random
import statistics
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from command import add_size, parser_for, print_header, print_row
from frames import compile_workloads, workload
from rig import Rig, read_of, scratch

HOST_MIB = 1024
CORES = 8
# Eight of these fill the host.
RESERVED_MIB = 112
MAX_RESERVED_MIB = 8 * RESERVED_MIB
SECONDS = (4, 12)
MAX_ATTEMPTS = 6
POLICIES = {
    # A second here stands for about twenty minutes.
    "kill": ("framewarden", []),
    "python-rqd": ("python-rqd", []),
}
MIXES = ("outgrow", "leak")


@dataclass(frozen=True)
class Frame:
    number: int
    seconds: float
    peak_mib: int
    # The part of its life in which it grows.
    ramp: float
    # It grows without end, in its first attempt.
    leaks: bool = False
    reserved_mib: int = RESERVED_MIB
    attempt: int = 1

    @property
    def name(self):
        return f"{self.number:04}-try{self.attempt}"

    def command(self, program):
        times = HOST_MIB // self.peak_mib + 1 if self.leaks and self.attempt == 1 else 1
        length = round(self.seconds * 1000 * times)
        ramp = round(length * self.ramp)
        return workload(program, "render", self.peak_mib * times, ramp, length, self.name)


@dataclass
class Night:
    lost: float = 0
    seconds: float = 0
    kills: int = 0
    honest_kills: int = 0


def draw_frames(mix, seed, count):
    """One in five needs two to four times its reservation, and grows all its life."""
    rng = random.Random(seed)
    greedy = set(rng.sample(range(count), count // 5))
    for number in range(count):
        seconds = rng.uniform(*SECONDS)
        if number in greedy:
            yield Frame(number, seconds, int(RESERVED_MIB * rng.uniform(2, 4)), 1, mix == "leak")
        else:
            yield Frame(number, seconds, int(RESERVED_MIB * rng.uniform(0.6, 0.95)), 0.2)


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
                continue
            night.lost += time.monotonic() - started
            night.kills += 1
            night.honest_kills += frame.peak_mib < frame.reserved_mib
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


def run_night(options, program, mix, policy, seed):
    agent, flags = POLICIES[policy]
    with scratch() as directory, contextlib.ExitStack() as cleanup:
        rig = Rig(agent, options.binary, directory, HOST_MIB, CORES, cleanup, flags)
        rig.start()
        return replay(rig, program, draw_frames(mix, seed, options.frames))


def each_and_mean(values):
    return f"{statistics.mean(values):.0f} ({', '.join(f'{value:.0f}' for value in values)})"


def main():
    parser = parser_for("night", __doc__)
    add_size(parser, "--frames", 50, "in each night")
    add_size(parser, "--seeds", 5, "how many nights")
    add_size(parser, "--first-seed", 1, "the others follow it")
    parser.add_argument("--mixes", choices=MIXES, nargs="+", default=MIXES)
    parser.add_argument("--policies", choices=POLICIES, nargs="+", default=list(POLICIES))
    options = parser.parse_args()

    columns = ("Core-seconds thrown away", "Seconds until all are done", "Kills", "Of honest ones")
    print_header(("Mix", "Policy", *columns))
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    # A seed's nights run side by side, so that every policy meets the same machine.
    with scratch() as directory, ThreadPoolExecutor(2 * len(options.policies)) as pool:
        start = functools.partial(pool.submit, run_night, options, compile_workloads(directory))
        order = itertools.product(options.mixes, seeds, options.policies)
        runs = {(mix, policy, seed): start(mix, policy, seed) for mix, seed, policy in order}
        for mix, policy in itertools.product(options.mixes, options.policies):
            nights = [runs[mix, policy, seed].result() for seed in seeds]
            lost = each_and_mean([night.lost for night in nights])
            seconds = each_and_mean([night.seconds for night in nights])
            kills = sum(night.kills for night in nights)
            print_row((mix, policy, lost, seconds, kills, sum(n.honest_kills for n in nights)))


if __name__ == "__main__":
    sys.exit(main())
