"""The night benchmark's jobs, drawn from a seed."""

import math
import random
from dataclasses import dataclass

from frames import workload

HOST_MIB = 1024
CORES = 8
# Eight of these fill the host.
RESERVED_MIB = 112
# Any one frame fits on the host.
MAX_PEAK_MIB = 800
# Whole jobs, like those of public workflow traces. `light` alone is not short of memory.
SHAPES = ("even", "skewed", "late", "heavier", "light")
# Frames that keep to RESERVED_MIB, and one in five that does not.
MIXES = ("outgrow", "leak")


@dataclass(frozen=True)
class Frame:
    number: int
    seconds: float
    peak_mib: int
    # The parts of its life that have passed when it starts to grow, and when it stops.
    ramp: tuple[float, float]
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
        start, end = (round(length * part) for part in self.ramp)
        return workload(program, "render", self.peak_mib * times, start, end, length, self.name)


def draw(job, seed, count):
    draw_frames = draw_mix if job in MIXES else draw_shape
    return list(draw_frames(job, random.Random(seed), count))


def draw_mix(mix, rng, count):
    """One in five needs two to four times its reservation, and grows all its life."""
    greedy = set(rng.sample(range(count), count // 5))
    for number in range(count):
        seconds = rng.uniform(4, 12)
        if number in greedy:
            peak = int(RESERVED_MIB * rng.uniform(2, 4))
            yield Frame(number, seconds, peak, (0, 1), leaks=mix == "leak")
        else:
            yield Frame(number, seconds, int(RESERVED_MIB * rng.uniform(0.6, 0.95)), (0, 0.2))


def draw_shape(shape, rng, count):
    """Peaks and times are log-normal, and a larger frame tends to take longer."""
    median = rng.uniform(120, 220) * {"heavier": 0.6, "light": 0.1}.get(shape, 1)
    spread = {"even": 0.08, "skewed": 0.55}.get(shape, 0.2)
    for number in range(count):
        size = rng.gauss(0, 1)
        peak = median * math.exp(spread * size)
        if shape == "heavier" and number >= count // 2:
            peak *= 2.5
        seconds = 4 * math.exp(0.2 * size + rng.gauss(0, 0.35))
        start = rng.uniform(0.5, 0.8) if shape == "late" else 0
        end = start + (0.1 if shape == "late" else rng.uniform(0.05, 0.7))
        yield Frame(number, seconds, int(min(peak, MAX_PEAK_MIB)), (start, end))
