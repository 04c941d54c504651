#include "count/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <unistd.h>

atomic_int descriptors_held;

// Past all that `select` can use, if the limit allows. The rest of the table is always left to the program.
static int move_high(int low) {
    struct rlimit limit = {FD_SETSIZE};
    getrlimit(RLIMIT_NOFILE, &limit);
    bool roomy = limit.rlim_cur >= 2 * FD_SETSIZE;
    int high = fcntl(low, F_DUPFD_CLOEXEC, roomy ? FD_SETSIZE : (int)limit.rlim_cur * 3 / 4), error = errno;
    close(low);
    errno = error;
    if (high < 0 || !roomy || (rlim_t)descriptors_held < limit.rlim_cur / 4) return high;
    close(high);
    errno = EMFILE;
    return -1;
}

bool descriptor_keep(Descriptor *descriptor, int fd, bool is_event, bool apart) {
    if (fd < 0 || (!apart && (fd = move_high(fd)) < 0)) return false;
    struct stat status;
    uint64_t event = 0;
    if (fstat(fd, &status) || (is_event && ioctl(fd, PERF_EVENT_IOC_ID, &event))) {
        int error = errno;
        close(fd);
        errno = error;
        return false;
    }
    *descriptor = (Descriptor){true, apart, fd, status.st_dev, status.st_ino, event};
    descriptors_held += !apart;
    return true;
}

bool descriptor_is_ours(const Descriptor *descriptor) {
    if (!descriptor->open || descriptor->apart) return descriptor->open;
    struct stat status;
    uint64_t event = 0;
    return !fstat(descriptor->fd, &status) && status.st_dev == descriptor->device &&
           status.st_ino == descriptor->inode &&
           (!descriptor->event || (!ioctl(descriptor->fd, PERF_EVENT_IOC_ID, &event) && event == descriptor->event));
}

void descriptor_close(Descriptor *descriptor) {
    if (descriptor_is_ours(descriptor)) close(descriptor->fd);
    descriptors_held -= descriptor->open && !descriptor->apart;
    *descriptor = (Descriptor){0};
}
