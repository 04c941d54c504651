#include "count/perf.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

// A group lives on one unit: the processor's, or the kernel's own.
static const Counters GROUPS[] = {HARDWARE_COUNTERS, SOFTWARE_COUNTERS};

static const uint64_t CONFIGS[COUNTER_COUNT] = {
    [CYCLES] = PERF_COUNT_HW_CPU_CYCLES,
    [INSTRUCTIONS] = PERF_COUNT_HW_INSTRUCTIONS,
    [CACHE_REFERENCES] = PERF_COUNT_HW_CACHE_REFERENCES,
    [CACHE_MISSES] = PERF_COUNT_HW_CACHE_MISSES,
    [BRANCHES] = PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
    [BRANCH_MISSES] = PERF_COUNT_HW_BRANCH_MISSES,
    [CPU_CLOCK] = PERF_COUNT_SW_CPU_CLOCK,
    [TASK_CLOCK] = PERF_COUNT_SW_TASK_CLOCK,
    [PAGE_FAULTS] = PERF_COUNT_SW_PAGE_FAULTS,
    [CONTEXT_SWITCHES] = PERF_COUNT_SW_CONTEXT_SWITCHES,
    [CPU_MIGRATIONS] = PERF_COUNT_SW_CPU_MIGRATIONS,
    [ALIGNMENT_FAULTS] = PERF_COUNT_SW_ALIGNMENT_FAULTS,
    [EMULATION_FAULTS] = PERF_COUNT_SW_EMULATION_FAULTS,
};

// Keeps child processes out of the count. Headers older than Linux 5.13 have no name for the bit.
static void set_inherit_thread(struct perf_event_attr *attributes) {
    char *at = (char *)&attributes->read_format + sizeof attributes->read_format;
    uint64_t flags;
    memcpy(&flags, at, sizeof flags);
    flags |= UINT64_C(1) << (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? 35 : 63 - 35);
    memcpy(at, &flags, sizeof flags);
}

static int open_group(Perf *perf, Counters counters, int tid, PerfReach reach, bool apart) {
    int leader = -1;
    EACH_COUNTER(counter, counters) {
        struct perf_event_attr attributes = {
            .type = ONLY(counter) & HARDWARE_COUNTERS ? PERF_TYPE_HARDWARE : PERF_TYPE_SOFTWARE,
            .size = sizeof attributes,
            .config = CONFIGS[counter],
            .read_format = PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
            // A member that joins a running group may not count until the thread is next scheduled.
            .disabled = leader < 0,
            .pinned = leader < 0,
            .inherit = reach == PERF_DESCENDANTS,
        };
        if (attributes.inherit) set_inherit_thread(&attributes);
        Descriptor *event = &perf->events[counter - CYCLES];
        int fd = (int)syscall(SYS_perf_event_open, &attributes, tid, -1, leader, PERF_FLAG_FD_CLOEXEC);
        if (!descriptor_keep(event, fd, true, apart)) return errno;
        if (leader < 0) leader = event->fd;
    }
    return leader >= 0 && ioctl(leader, PERF_EVENT_IOC_ENABLE, 0) ? errno : 0;
}

int perf_open(Perf *perf, Counters counters, int tid, PerfReach reach, bool apart) {
    *perf = (Perf){counters & PERF_COUNTERS};
    int error = 0;
    for (size_t group = 0; group < 2 && !error; group++)
        error = open_group(perf, counters & GROUPS[group], tid, reach, apart);
    if (error) perf_close(perf);
    return error;
}

int64_t perf_read(const Perf *perf, Reading *reading) {
    int64_t bytes = 0;
    for (size_t group = 0; group < 2; group++) {
        Counters counters = perf->counters & GROUPS[group];
        const Descriptor *leader = counters ? &perf->events[__builtin_ctz(counters) - CYCLES] : NULL;
        if (!leader || !descriptor_is_ours(leader)) continue;
        struct {
            uint64_t count, enabled, running;
            int64_t values[COUNTER_COUNT];
        } result;
        ssize_t length = read(leader->fd, &result, sizeof result);
        // A pinned group that lost its place reads as empty. One that lost a member to `close` is short.
        if (length <= 0) continue;
        bytes += length;
        if (result.count != (uint64_t)__builtin_popcount(counters)) continue;
        if (counters & HARDWARE_COUNTERS && result.running != result.enabled) continue;
        int64_t *value = result.values;
        EACH_COUNTER(counter, counters) reading->values[counter] += *value++;
        reading->known |= counters;
    }
    return bytes;
}

void perf_close(Perf *perf) {
    EACH_COUNTER(counter, perf->counters) descriptor_close(&perf->events[counter - CYCLES]);
    perf->counters = 0;
}
