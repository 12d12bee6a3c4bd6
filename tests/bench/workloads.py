"""What the benchmarks' frames run. Imports little, since it counts against the cap."""

import mmap
import os
import sys
import time

MIB = 1 << 20


def hold(mib, ready, release):
    """Touches `mib` MiB, creates `ready`, and succeeds once `release` exists."""
    held = b"x" * (int(mib) * MIB)
    os.mknod(ready)
    while not os.path.exists(release):
        time.sleep(0.02)
    del held


def grow(mib, rate, idle, progress):
    """Idles, then takes `rate` MiB a second, up to `mib`."""
    record = os.open(progress, os.O_WRONLY)
    time.sleep(float(idle))
    held, start = [], time.monotonic()
    while len(held) < int(mib):
        # Populated in one call, which is faster than a fault for each page.
        held.append(mmap.mmap(-1, MIB, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
        # Paced against the start, so that it catches up after losing the CPU.
        if (early := start + len(held) / int(rate) - time.monotonic()) > 0:
            time.sleep(early)
        # Written at each step, as SIGKILL leaves no time for it.
        os.pwrite(record, b"%8d %12.6f\n" % (len(held), time.monotonic() - start), 0)


if __name__ == "__main__":
    {"hold": hold, "grow": grow}[sys.argv[1]](*sys.argv[2:])
