#include "record/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/racy.h"

// Above the numbers that programs expect open() to give them.
enum { HIGH_DESCRIPTOR = 900 };

static bool is_ours(const Destination *destination, int fd) {
    struct stat status;
    return fd >= 0 && !fstat(fd, &status) && status.st_dev == destination->device &&
           status.st_ino == destination->inode;
}

static int open_high(const char *path) {
    int low = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | O_NONBLOCK);
    int high = low < 0 ? -1 : fcntl(low, F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR);
    if (high < 0) return low;
    close(low);
    return high;
}

static void release(Destination *destination) {
    if (is_ours(destination, destination->fd)) close(destination->fd);
    SET_RACY(destination->fd, -1);
}

int destination_open(Destination *destination, const char *path, bool hold) {
    struct stat status;
    if (stat(path, &status)) return errno;
    int fd = hold ? open_high(path) : -1;
    if (hold && fd < 0) return errno;
    char *copy = strdup(path);
    destination_close(destination);
    destination->device = status.st_dev;
    destination->inode = status.st_ino;
    destination->hold = hold;
    SET_RACY(destination->fd, fd);
    SET_RACY(destination->path, copy);
    if (copy) return 0;
    release(destination);
    return ENOMEM;
}

int destination_append(Destination *destination, const void *bytes, size_t length) {
    if (!is_ours(destination, destination->fd)) {
        SET_RACY(destination->fd, open_high(destination->path));
        if (destination->fd < 0) return errno;
        if (!is_ours(destination, destination->fd)) {
            close(destination->fd);
            SET_RACY(destination->fd, -1);
            return ESTALE;
        }
    }
    int error = 0;
    for (size_t done = 0; done < length && !error;) {
        ssize_t written = write(destination->fd, (const char *)bytes + done, length - done);
        if (written >= 0) done += (size_t)written;
        else if (errno != EINTR) error = errno;
    }
    if (!destination->hold) release(destination);
    return error;
}

void destination_close(Destination *destination) {
    if (!destination->path) return;
    release(destination);
    free(destination->path);
    SET_RACY(destination->path, NULL);
}
