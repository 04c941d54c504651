#include "sample/activity.h"

#include <fcntl.h>
#include <sys/syscall.h>

bool ask_activity(int tid, int *fd, const Gil *gil, State *state) {
    char text[64];
    if (*fd < 0) {
        snprintf(text, sizeof text, "/proc/self/task/%d/syscall", tid);
        *fd = open(text, O_RDONLY | O_CLOEXEC);
    }
    ssize_t length = *fd < 0 ? -1 : pread(*fd, text, sizeof text - 1, 0);
    if (length <= 0) return false;
    text[length] = 0;
    // Either "running", or a system call's number and arguments. A futex's first is the address that it waits on.
    char *rest;
    bool in_futex = strtol(text, &rest, 10) == SYS_futex;
    bool on_gil = in_futex && strtoull(rest, NULL, 16) - (uintptr_t)gil < sizeof *gil;
    *state = text[0] == 'r' ? STATE_NATIVE : on_gil ? STATE_GIL : STATE_BLOCKED;
    return true;
}
