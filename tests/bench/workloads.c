/* What the pressure benchmark's frames run. In C, so that thirty of them start fast and small.
 *
 *   workloads hold MIB FILE
 *   workloads grow KIND MIB MIB_A_SECOND PROCESSES FILE
 *   workloads render MIB RAMP_START RAMP_END LENGTH NAME   (times in milliseconds)
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MIB (1L << 20)
#define SECOND 1000000000L
/* The status of a workload that this host does not allow. The frame's log says why. */
#define CANNOT_RUN 2
/* A hog keeps its memory this long, so that hogs that grow together hold it together. */
#define FULL_MICROSECONDS 300000

/* Shared by a trial's hogs, and current at each step, as SIGKILL leaves no time to write it.
 * frames.py reads it. */
struct progress {
    _Atomic int64_t ready_frames, mib, first_nanosecond, last_nanosecond;
};

static long page_size;
static char zeros[1 << 16];

static long check(long result, const char *call) {
    if (result == -1)
        err(CANNOT_RUN, "%s", call);
    return result;
}

static char *map(long size, int protection, int flags, int file, long offset) {
    return (char *)check((long)mmap(NULL, size, protection, flags, file, offset), "mmap");
}

static char *map_private(long size, int protection, int flags) {
    return map(size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static void write_mib(int file) {
    for (long written = 0; written < MIB;)
        written += check(write(file, zeros, sizeof zeros), "write");
}

/* Each kind of hog is a function that takes one more MiB, having `taken` already. */

static void take_anonymous(long taken) {
    map_private(MIB, PROT_READ | PROT_WRITE, MAP_POPULATE);
}

static void take_huge_pages(long taken) {
    static volatile char *area;
    if (taken == 0) {
        long size = 4096 * MIB;
        area = map_private(size, PROT_READ | PROT_WRITE, 0);
        check(madvise((void *)area, size, MADV_HUGEPAGE), "madvise");
    }
    for (long at = 0; at < MIB; at += page_size)
        area[taken * MIB + at] = 1;
}

/* A read maps the kernel's page of zeros, and so costs only the page table that points to it. */
static void take_page_tables(long taken) {
    long span_of_table = page_size / sizeof(void *) * page_size;
    long size = MIB / page_size * span_of_table;
    volatile char *area = map_private(size, PROT_READ, 0);
    check(madvise((void *)area, size, MADV_NOHUGEPAGE), "madvise");
    for (long at = 0; at < size; at += span_of_table)
        (void)area[at];
}

/* One descriptor for each MiB stays below RLIMIT_NOFILE. Root is exempt from pipe-user-pages. */
static void take_pipes(long taken) {
    int ends[2];
    check(pipe2(ends, O_NONBLOCK), "pipe2");
    check(fcntl(ends[1], F_SETPIPE_SZ, MIB), "F_SETPIPE_SZ");
    write_mib(ends[1]);
    close(ends[1]);
}

/* The file is all holes, which fill the page cache without any wait for the disk. */
static void take_locked_pages(long taken) {
    static int file;
    if (taken == 0)
        file = check(open(".", O_TMPFILE | O_RDWR, 0600), "open");
    check(ftruncate(file, (taken + 1) * MIB), "ftruncate");
    check(mlock(map(MIB, PROT_READ, MAP_SHARED, file, taken * MIB), MIB), "mlock");
}

static void take_shared_memory(long taken) {
    static int file;
    if (taken == 0)
        file = check(open("/dev/shm/hog", O_CREAT | O_EXCL | O_WRONLY, 0600), "/dev/shm/hog");
    write_mib(file);
}

typedef void take_mib(long taken);

static take_mib *kind_named(const char *name) {
    static const struct {
        const char *name;
        take_mib *take;
    } kinds[] = {
        {"anonymous", take_anonymous},       {"huge-pages", take_huge_pages},
        {"page-tables", take_page_tables},   {"pipes", take_pipes},
        {"locked-pages", take_locked_pages}, {"shared-memory", take_shared_memory},
    };
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (strcmp(kinds[i].name, name) == 0)
            return kinds[i].take;
    errx(CANNOT_RUN, "no kind of memory is called %s", name);
}

/* Takes `mib` MiB. Then it shows that it lives, by removing `question` whenever that appears. */
static _Noreturn void hold(long mib, const char *question) {
    map_private(mib * MIB, PROT_READ | PROT_WRITE, MAP_POPULATE);
    for (;;) {
        unlink(question);
        usleep(10000);
    }
}

static void grow_process(take_mib *take, long mib, long rate, struct progress *progress) {
    int64_t start = now();
    int64_t unset = 0;
    atomic_compare_exchange_strong(&progress->first_nanosecond, &unset, start);
    for (long taken = 0; taken < mib; taken++) {
        take(taken);
        /* Paced against the start, so that it catches up after losing the CPU. */
        int64_t early = start + (taken + 1) * SECOND / rate - now();
        if (early > 0)
            usleep(early / 1000);
        progress->mib++;
        progress->last_nanosecond = now();
    }
    usleep(FULL_MICROSECONDS);
}

/* Waits until the benchmark unlocks `path`. Then the processes share `mib` and `rate` evenly. */
static int grow(take_mib *take, long mib, long rate, long processes, const char *path) {
    int file = check(open(path, O_RDWR), path);
    struct progress *progress =
        (void *)map(sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    int is_parent = 1;
    for (long count = 1; count < processes && is_parent; count++)
        is_parent = check(fork(), "fork") != 0;
    if (is_parent)
        progress->ready_frames++;

    check(flock(file, LOCK_SH), "flock");
    grow_process(take, mib / processes, rate / processes, progress);

    int any_failed = 0;
    for (int status; wait(&status) != -1;)
        any_failed |= status != 0;
    return any_failed;
}

/* Takes a tenth of `mib` at once and the rest over its ramp, and holds them. Its work is counted
 * in steps, so a pause does none. */
static int render(long mib, long start, long end, long length) {
    const long step = 20, base = mib / 10;
    int64_t due = now();
    for (long done = step, taken = 0; done <= length; done += step) {
        long ramped = done <= start ? 0 : (mib - base) * (done - start) / (end - start + 1);
        for (; taken < (done < end ? base + ramped : mib); taken++)
            take_anonymous(taken);
        due += step * SECOND / 1000;
        int64_t early = due - now();
        if (early > 0)
            usleep(early / 1000);
        /* A busy machine's small delays are made up for, and a pause is not. */
        if (now() - due > SECOND / 10)
            due = now();
    }
    return 0;
}

int main(int count, char **words) {
    page_size = sysconf(_SC_PAGESIZE);
    if (count == 4 && strcmp(words[1], "hold") == 0)
        hold(atol(words[2]), words[3]);
    if (count == 7 && strcmp(words[1], "grow") == 0)
        return grow(kind_named(words[2]), atol(words[3]), atol(words[4]), atol(words[5]), words[6]);
    if (count == 7 && strcmp(words[1], "render") == 0)
        return render(atol(words[2]), atol(words[3]), atol(words[4]), atol(words[5]));
    errx(CANNOT_RUN, "usage: see the top of workloads.c");
}
