#include "count/io.h"

#include <errno.h>
#include <fcntl.h>

#include "count/procfs.h"
#include "support/background.h"
#include "support/locks.h"

static const char THREAD_IO[] = "/proc/thread-self/io";

int io_watchers, io_excuses_open;
_Atomic int64_t io_excused[2];

static __thread struct {
    int64_t excused[2];
    int depth;
    bool based;
    int64_t base[2];  // The kernel's figures, up to which the open excuse has been accounted for.
} own;

static void excuse(int direction, int64_t bytes) {
    own.excused[direction] += bytes;
    own.base[direction] += bytes;
    if (!in_background) io_excused[direction] += bytes;  // Those are left out whole.
}

void io_note_read(int64_t bytes) {
    if (bytes > 0) excuse(0, bytes);
}

void io_note_written(int64_t bytes) { excuse(1, bytes); }

int io_parse(const char *text, int length, Reading *reading) {
    if (length > 0 && number_after(text, "rchar:", &reading->values[READ_BYTES]) &&
        number_after(text, "wchar:", &reading->values[WRITE_BYTES]))
        reading->known |= IO_COUNTERS;
    return length;
}

void io_read_thread(Descriptor *kept, Reading *reading) {
    char text[256];
    if (kept && !descriptor_is_ours(kept)) {
        descriptor_close(kept);
        descriptor_keep(kept, open(THREAD_IO, O_RDONLY | O_CLOEXEC), false, false);
    }
    int length = kept && kept->open ? read_text_at(kept->fd, text, sizeof text)
                                    : read_text(THREAD_IO, text, sizeof text);
    io_parse(text, length, reading);
    for (int direction = 0; reading->known & IO_COUNTERS && direction < 2; direction++) {
        int64_t *value = &reading->values[READ_BYTES + direction];
        if (own.depth && own.based) excuse(direction, *value - own.base[direction]);
        own.base[direction] = *value;
        *value -= own.excused[direction];
    }
    own.based = own.depth && reading->known & IO_COUNTERS;
    io_note_read(length);  // The kernel adds it only after it has made the text.
}

static void catch_up(void) {
    int error = errno;
    if (io_watchers) io_read_thread(NULL, &(Reading){0});
    errno = error;
}

void io_excuse_begin(void) {
    if (own.depth++) return;
    lock(LOCK_COUNTERS);
    io_excuses_open++;
    own.based = false;
    catch_up();
    unlock(LOCK_COUNTERS);
}

void io_excuse_catch_up(void) {
    if (!own.depth) return;
    lock(LOCK_COUNTERS);
    catch_up();
    unlock(LOCK_COUNTERS);
}

void io_excuse_end(void) {
    if (own.depth == 1) {
        lock(LOCK_COUNTERS);
        catch_up();
        io_excuses_open--;
        unlock(LOCK_COUNTERS);
    }
    own.depth--;
}

void io_forget_others(void) {
    io_excuses_open = own.depth > 0;
    own.based = false;
}
