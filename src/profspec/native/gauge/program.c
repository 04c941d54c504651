#include "gauge/program.h"

#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "count/collections.h"
#include "count/io.h"
#include "count/procfs.h"
#include "gauge/thread_events.h"
#include "support/clock.h"
#include "support/locks.h"

enum { KERNEL_COUNTERS = ONLY(CPU_TIME) | USAGE_COUNTERS | IO_COUNTERS, MOST_TRIES = 12, MOST_BACKGROUNDS = 16 };

static Totals totals;
static Reading last;
static Counters followed;
static Reading of_ended;  // The profiler's threads that have gone. Guarded by LOCK_COUNTERS.
static atomic_bool backgrounds_changed;

// `sum` keeps only the counters that both know.
static void add(Reading *sum, const Reading *part, int sign) {
    sum->known &= part->known;
    EACH_COUNTER(counter, sum->known) sum->values[counter] += sign * part->values[counter];
}

static Reading read_own_thread(void) {
    Reading own = {ONLY(CPU_TIME), {[CPU_TIME] = clock_read(CLOCK_THREAD_CPUTIME_ID)}};
    read_usage(RUSAGE_THREAD, &own);
    char text[256];
    int length = io_parse(text, read_text("/proc/thread-self/io", text, sizeof text), &own);
    own.values[READ_BYTES] += length;
    return own;
}

static int read_thread_file(int tid, const char *name, char *text, size_t size) {
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%d/%s", tid, name);
    return read_text(path, text, size);
}

static Reading read_other_thread(int tid) {
    Reading other = {0};
    int64_t *values = other.values;
    char text[8192];
    if ((values[CPU_TIME] = thread_cpu_time(tid)) >= 0) other.known |= ONLY(CPU_TIME);
    io_parse(text, read_thread_file(tid, "io", text, sizeof text), &other);
    if (!(followed & USAGE_COUNTERS)) return other;
    long long minor, major, user, system;
    const char *fields = read_thread_file(tid, "stat", text, sizeof text) > 0 ? strrchr(text, ')') : NULL;
    if (!fields || sscanf(fields, ") %*c %*d %*d %*d %*d %*d %*u %lld %*u %lld %*u %lld %lld", &minor, &major, &user,
                          &system) != 4)
        return other;
    values[MINOR_FAULTS] = minor;
    values[MAJOR_FAULTS] = major;
    // The file has these in hundredths of a second, so only their ratio is used.
    values[SYSTEM_TIME] = system ? (int64_t)((double)values[CPU_TIME] * (double)system / (double)(user + system)) : 0;
    values[USER_TIME] = values[CPU_TIME] - values[SYSTEM_TIME];
    if (read_thread_file(tid, "status", text, sizeof text) > 0 &&
        number_after(text, "voluntary_ctxt_switches:", &values[VOLUNTARY_SWITCHES]) &&
        number_after(text, "nonvoluntary_ctxt_switches:", &values[INVOLUNTARY_SWITCHES]))
        other.known |= USAGE_COUNTERS;
    return other;
}

static Reading read_other_backgrounds(void) {
    int tids[MOST_BACKGROUNDS], count = 0, own = (int)syscall(SYS_gettid);
    lock(LOCK_COUNTERS);
    Reading sum = of_ended;
    for (Background *each = backgrounds_first(); each && count < MOST_BACKGROUNDS; each = each->next)
        if ((tids[count] = each->tid) && tids[count] != own) count++;
    unlock(LOCK_COUNTERS);
    while (count--) {
        Reading other = read_other_thread(tids[count]);
        add(&sum, &other, 1);
    }
    return sum;
}

// Of the process, less this thread and the excused bytes.
static Reading read_process(bool *excuses_open) {
    Reading process = {ONLY(CPU_TIME)}, own = read_own_thread();
    char text[256];
    process.values[CPU_TIME] = clock_read(CLOCK_PROCESS_CPUTIME_ID);
    read_usage(RUSAGE_SELF, &process);
    lock(LOCK_COUNTERS);
    io_parse(text, read_text("/proc/self/io", text, sizeof text), &process);
    process.values[READ_BYTES] -= io_excused[0];
    process.values[WRITE_BYTES] -= io_excused[1];
    *excuses_open = io_excuses_open;
    unlock(LOCK_COUNTERS);
    add(&process, &own, -1);
    return process;
}

// The profiler's other threads run on meanwhile, so a reading counts only if they stood still around it.
static Reading read_kernel_accounts(bool *excuses_open) {
    Reading before = read_other_backgrounds();
    for (int tries = 1;; tries++) {
        Reading process = read_process(excuses_open), after = read_other_backgrounds();
        Reading moved = reading_since(&after, &before);
        bool still = before.known == after.known && after.known & ONLY(CPU_TIME);
        EACH_COUNTER(counter, moved.known & followed & ~FROM_TO(CPU_TIME, SYSTEM_TIME)) still &= !moved.values[counter];
        before = after;
        if (!still && tries < MOST_TRIES) continue;
        add(&process, &after, -1);
        return process;
    }
}

const Totals *program_read(bool pressing) {
    bool excuses_open;
    Reading now = read_kernel_accounts(&excuses_open);
    collections_read_process(&now);
    // A figure that has run ahead, by an error in the profiler's share, waits until the true one has caught up.
    EACH_COUNTER(counter, now.known & last.known)
        if (now.values[counter] < last.values[counter] || (excuses_open && !pressing && ONLY(counter) & IO_COUNTERS))
            now.values[counter] = last.values[counter];
    Reading stretch = reading_since(&now, &last);
    last = now;
    totals_add(&totals, &stretch, followed & ~(Counters)PERF_COUNTERS, GAP_UNREADABLE);
    thread_events_collect(&totals);
    return &totals;
}

void program_follow(Counters counters, bool descriptors_apart) {
    followed = counters;
    // A new thread of ours has inherited the events of the program's thread that started it.
    bool anew = atomic_exchange(&backgrounds_changed, false);
    thread_events_follow(counters & PERF_COUNTERS, anew, descriptors_apart, &totals);
}

void program_let_go(void) { thread_events_follow(0, false, false, &totals); }

void program_forget(void) {
    last.known = 0;
    lock(LOCK_COUNTERS);
    of_ended = (Reading){KERNEL_COUNTERS};
    unlock(LOCK_COUNTERS);
}

void program_notice(Background *background, bool ending) {
    if (!ending) {
        backgrounds_changed = true;
        return;
    }
    lock(LOCK_COUNTERS);
    Reading own = read_own_thread();
    add(&of_ended, &own, 1);
    background->tid = 0;  // Under the lock, so that it is never counted both as running and as ended.
    unlock(LOCK_COUNTERS);
}
