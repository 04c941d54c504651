#include "sample/peek.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static pid_t process;
static int pipe_ends[2] = {-1, -1};

bool read_directly(void *to, const void *from, size_t length) {
    memcpy(to, from, length);
    return true;
}

// Containers may forbid process_vm_readv. A write from a bad address fails just as gently.
static bool peek_through_pipe(char *to, const char *from, size_t length) {
    for (size_t done = 0; done < length; done += PIPE_BUF) {
        size_t piece = length - done < PIPE_BUF ? length - done : PIPE_BUF;
        ssize_t written = syscall(SYS_write, pipe_ends[1], from + done, piece);  // A sanitizer would check write's.
        if (written <= 0 || read(pipe_ends[0], to + done, piece) != (ssize_t)piece) return false;
    }
    return true;
}

bool peek(void *to, const void *from, size_t length) {
    if (pipe_ends[0] >= 0) return peek_through_pipe(to, from, length);
    return process_vm_readv(process, &(struct iovec){to, length}, 1, &(struct iovec){(void *)from, length}, 1, 0) ==
           (ssize_t)length;
}

bool peek_open(void) {
    pid_t copy = 0;
    process = getpid();
    pipe_ends[0] = -1;
    return peek(&copy, &process, sizeof copy) ||
           (!pipe2(pipe_ends, O_CLOEXEC | O_NONBLOCK) && peek(&copy, &process, sizeof copy));
}

void peek_close(void) {
    if (pipe_ends[0] < 0) return;
    close(pipe_ends[0]);
    close(pipe_ends[1]);
}
