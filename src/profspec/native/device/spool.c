// backends/device/spool.py writes the orders, reads the spool, and describes both.
#include "device/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "device/listeners.h"
#include "support/clock.h"
#include "support/threads.h"

enum { STRING, TABLE, BEGIN, END, LOSS, UNMATCHED, PROBLEM, FAILURE, API_ERROR, FIRST_ROW = 16 };
enum { WRITE_AT_BYTES = 1 << 16, MOST_ORDER_BYTES = 1 << 16 };

typedef struct {
    char path[PATH_MAX];
    Listener *listener;
    int64_t flush_interval;
    pthread_mutex_t lock;  // Guards the rest.
    Buffer entries;
    Map unmatched;
    StringId strings;
    bool closed;
} Spool;

static Spool spools[API_COUNT];

// The file is opened for each write: the program may close any descriptor, or count them.
static void write_out(Spool *spool) {
    int before = errno, file = spool->closed ? -1 : open(spool->path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    size_t done = 0;
    while (file >= 0 && done < spool->entries.length) {
        ssize_t written = write(file, spool->entries.bytes + done, spool->entries.length - done);
        if (written > 0) done += (size_t)written;
        else if (errno != EINTR) break;
    }
    if (file >= 0) close(file);
    if (!spool->closed && (done < spool->entries.length || spool->entries.exhausted)) {
        char failed[PATH_MAX + 8];  // A new name takes no room on a full disk.
        snprintf(failed, sizeof failed, "%s.failed", spool->path);
        rename(spool->path, failed);
        spool->closed = true;
    }
    spool->entries.length = 0;
    errno = before;
}

static void add(Spool *spool, uint32_t tag, const void *bytes, size_t length) {
    pthread_mutex_lock(&spool->lock);
    buffer_append(&spool->entries, (uint32_t[]){tag, (uint32_t)length}, 8);
    buffer_append(&spool->entries, bytes, length);
    if (spool->entries.length >= WRITE_AT_BYTES || tag == BEGIN || tag == END) write_out(spool);
    spool->closed |= tag == END;
    pthread_mutex_unlock(&spool->lock);
}

static StringId add_string(void *recorder, Text text) {
    add(recorder, STRING, text.bytes, text.length);
    return ++((Spool *)recorder)->strings;
}

static void add_row(void *recorder, const Table *table, const int64_t *row, void *run) {
    add(recorder, FIRST_ROW + (uint32_t)(table - device_tables), row, 8 * (size_t)table->width);
}

static bool hears_all(void *recorder, void *run) { return true; }

static void add_loss(void *recorder, const char *family, const char *cause, int64_t count) {
    char text[200];
    add(recorder, LOSS, text, (size_t)snprintf(text, sizeof text, "%lld %s %s", (long long)count, family, cause));
}

static void add_unmatched(void *recorder, StringId name) {
    Map *noted = &((Spool *)recorder)->unmatched;
    if (!map_get(noted, name) && map_put(noted, name, 1)) add(recorder, UNMATCHED, &(int64_t){name}, 8);
}

static void add_problem(void *recorder, const char *message) { add(recorder, PROBLEM, message, strlen(message)); }
static void add_failure(void *recorder, const char *cause) { add(recorder, FAILURE, cause, strlen(cause)); }

static const Outlet OUTLET = {add_string, add_row, hears_all, add_loss, add_unmatched, add_problem, add_failure};

static void *flush_periodically(void *argument) {
    Spool *spool = argument;
    pthread_setname_np(pthread_self(), "profspec-spool");
    for (bool closed = false; !closed;) {
        clock_sleep(spool->flush_interval);
        if (families_wanted[spool - spools]) listeners_collect((Api)(spool - spools));
        pthread_mutex_lock(&spool->lock);
        if (spool->entries.length) write_out(spool);
        closed = spool->closed;
        pthread_mutex_unlock(&spool->lock);
    }
    return NULL;
}

static void start_flushing(Spool *spool) {
    pthread_t thread;
    if (!thread_start(&thread, flush_periodically, spool)) pthread_detach(thread);
}

static void close_spools(void) {
    for (Spool *spool = spools; spool < spools + API_COUNT; spool++) {
        Listener *listener = spool->listener;
        if (!listener) continue;
        spool->listener = NULL;
        listener_drain(listener);
        listener_close(listener);
        add(spool, END, &(int64_t){clock_now()}, 8);
    }
}

void spools_close_at_exit(void) {
    if (spools[OPENCL].listener || spools[CUDA].listener) atexit(close_spools);
}

void spools_forget(void) {
    for (Api api = 0; api < API_COUNT; api++) spools[api].listener = NULL;
}

static size_t read_file(const char *path, char *bytes, size_t room) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? 0 : read(file, bytes, room);
    if (file >= 0) close(file);
    return length > 0 ? (size_t)length : 0;
}

static void read_columns(Table *table) {
    for (const char *at = table->columns; *at; at += strspn(at, " ")) {
        at += strcspn(at, " ");
        table->types[table->width++] = at[-2] == ':' ? at[-1] : 'i';
    }
}

static void add_preamble(Spool *spool) {
    struct {
        int64_t time, pid;
        char command[4096];
    } begin = {clock_now(), getpid()};
    add(spool, BEGIN, &begin, 16 + read_file("/proc/self/cmdline", begin.command, sizeof begin.command));
    for (Table *table = device_tables; table < device_tables + TABLE_COUNT; table++) {
        char text[400];
        if (!table->width) read_columns(table);
        add(spool, TABLE, text, (size_t)snprintf(text, sizeof text, "%s %s", table->name, table->columns));
    }
}

void spool_open(Api api, int (*prepare)(const char *note)) {
    static char orders[API_COUNT][MOST_ORDER_BYTES + 1];
    const char *folder = secure_getenv(api == OPENCL ? "_PROFSPEC_OPENCL" : "_PROFSPEC_CUDA");
    Spool *spool = &spools[api];
    if (host || !folder || spool->path[0]) return;
    snprintf(spool->path, sizeof spool->path, "%s/orders", folder);
    size_t length = read_file(spool->path, orders[api], MOST_ORDER_BYTES), fixed = offsetof(Request, pattern);
    if (length <= fixed) return;  // The launcher has finished, and this is a straggler of its command.
    Request request;
    memcpy(&request, orders[api], fixed);
    const char *note = orders[api] + fixed;
    request.pattern = note + strlen(note) + 1;
    if (request.pattern_length > orders[api] + length - request.pattern) return;
    snprintf(spool->path, sizeof spool->path, "%s/%020lld-%d", folder, (long long)clock_now(), getpid());
    spool->flush_interval = request.flush_interval;
    pthread_mutex_init(&spool->lock, NULL);
    add_preamble(spool);
    int error = prepare ? prepare(note) : 0;
    if (!error) spool->listener = listener_open(api, &request, &OUTLET, spool, &error);
    if (error) {
        add(spool, API_ERROR, &(int64_t){error}, 8);
        add(spool, END, &(int64_t){clock_now()}, 8);
        return;
    }
    start_flushing(spool);
    spools_close_at_exit();
}
