#include "trace/staging.h"

#include "record/audience.h"
#include "record/writer.h"
#include "trace/source.h"
#include "trace/ticks.h"

// How much is done under one hold of LOCK_ROWS.
enum { ENTRIES_AT_ONCE = 2048, ORIGINS_AT_ONCE = 64 };

static Table CALL = {"call", "function:f end wall_ns children_ns recursive resumed thread task run",
                     "host_execution_events", FLUSH_OR_FAIL, FEED_CALLS};
static Table LINE = {"line", "function:f line end wall_ns hits thread run recursive", "executable_traces",
                     FLUSH_OR_FAIL, FEED_LINES};

Staging staging;
static Origin *origin_at_tail;  // Under LOCK_ROWS.

typedef struct {
    const Staged *first, *end;
    TickScale scale;
} Stretch;

static void write_calls(int64_t *restrict row, Stretch stretch, const Origin *origin, uint32_t since) {
    int64_t thread = origin->thread, task = origin->task, run = run_id(origin->run);
    for (const Staged *call = stretch.first; call < stretch.end; call++) {
        // A thread that moves to another processor may find its counter a few ticks behind.
        int64_t wall = call->wall > call->children ? call->wall : call->children;
        *row++ = call->function;
        *row++ = ticks_time(&stretch.scale, call->end);
        *row++ = wall > 0 ? ticks_length(&stretch.scale, wall) : 0;
        *row++ = call->children > 0 ? ticks_length(&stretch.scale, call->children) : 0;
        *row++ = call->detail >> 1 >= since;  // An outer call that this session will not get does not count.
        *row++ = call->detail & 1;
        *row++ = thread;
        *row++ = task;
        *row++ = run;
    }
}

static void write_lines(int64_t *row, Stretch stretch, const Origin *origin, uint32_t since) {
    for (const Staged *line = stretch.first; line < stretch.end; line++, row += LINE.width) {
        int64_t values[] = {line->function, line->line, line->end, line->wall, !(line->detail & 1), origin->thread,
                            run_id(origin->run), line->detail >> 1 >= since};
        memcpy(row, values, sizeof values);
    }
}

static void deliver(Listener *listener, const Origin *origin, void *argument) {
    Stretch stretch = *(Stretch *)argument;
    const Table *table = origin->view->of_lines ? &LINE : &CALL;
    size_t count = (size_t)(stretch.end - stretch.first);
    if (recorder_mutes(listener->recorder, origin->run)) {
        recorder_count_loss(listener->recorder, table->family, LEFT_OUT_BY_RUNS, (int64_t)count, true);
        return;
    }
    int64_t *rows = recorder_extend(listener->recorder, table, count);
    if (!rows) return;
    if (table == &CALL) return write_calls(rows, stretch, origin, listener->epoch);
    write_lines(rows, stretch, origin, listener->epoch);
    for (const Staged *line = stretch.first; line < stretch.end; line++)
        if (line == stretch.first || line->function != line[-1].function)
            source_describe(listener, origin->view, line->function);
}

// False once the tail has reached `head`.
static bool drain_some(uint64_t head) {
    Origin *finished[ORIGINS_AT_ONCE];
    int finished_count = 0;
    lock(LOCK_ROWS);
    uint64_t tail = staging.tail, stop = (tail / ENTRIES_AT_ONCE + 1) * ENTRIES_AT_ONCE;  // Never past the ring's end.
    if (stop > head) stop = head;
    TickScale scale = tail < stop ? ticks_scale() : (TickScale){0};
    while (tail < stop && finished_count < ORIGINS_AT_ONCE) {
        const Staged *first = &staging.entries[tail % STAGING_SIZE], *end = first;
        while (tail < stop && end->function) end++, tail++;
        if (end > first) origin_audience(origin_at_tail, deliver, &(Stretch){first, end, scale});
        if (tail == stop) break;
        finished[finished_count++] = origin_at_tail;
        origin_at_tail = end->origin;
        tail++;
    }
    __atomic_store_n(&staging.tail, tail, __ATOMIC_RELEASE);
    unlock(LOCK_ROWS);
    while (finished_count--) origin_release(finished[finished_count]);
    return tail < head;
}

static void drain(Recorder *recorder, FlushReason reason) {
    uint64_t head = __atomic_load_n(&staging.head, __ATOMIC_ACQUIRE);
    while (RACY(staging.tail) < head && drain_some(head)) continue;
}

static void ask_for_flush(Listener *listener, const Origin *origin, void *unused) {
    listener->recorder->wants_flush = true;
}

static void begin_round(const Origin *origin) {
    int error = errno;
    if (staging.head + STAGING_ROUND + 2 - __atomic_load_n(&staging.tail, __ATOMIC_ACQUIRE) > STAGING_SIZE)
        drain(NULL, FLUSH_PERIODIC);
    if (staging.limit) {
        lock(LOCK_ROWS);
        origin_audience(origin, ask_for_flush, NULL);
        unlock(LOCK_ROWS);
        writer_wake();
        staging.crowded = true;
    }
    staging.limit = staging.head + STAGING_ROUND;
    errno = error;
}

void staging_prepare(Origin *origin) {
    if (staging.head >= staging.limit) begin_round(origin);
    if (origin == staging.origin) return;
    origin->references++;
    staging.origin = staging.entries[staging.head % STAGING_SIZE].origin = origin;
    staging.entries[staging.head % STAGING_SIZE].function = 0;
    __atomic_store_n(&staging.head, staging.head + 1, __ATOMIC_RELEASE);
}

void staging_wait(void) {
    staging.crowded = false;
    Buffer full = {0};
    EACH_VIEW(view, live_views)
        MAP_EACH(entry, &view->listeners) {
            Recorder *recorder = ((Listener *)entry->value)->recorder;
            if (RACY(recorder->buffered) >= recorder->capacity && BUFFER_PUT(&full, Recorder *, recorder))
                recorder_retain(recorder);
        }
    BUFFER_EACH(Recorder *, entry, &full) {
        recorder_make_room(*entry);
        recorder_release(*entry);
    }
    buffer_free(&full);
}

void staging_empty(void) {
    drain(NULL, FLUSH_ASKED);
    lock(LOCK_ROWS);
    Origin *last = origin_at_tail;
    staging.origin = origin_at_tail = NULL;
    unlock(LOCK_ROWS);
    origin_release(last);
    staging.limit = 0;
}

void staging_init(void) {
    table_register(&CALL);
    table_register(&LINE);
    recorders_add_drain(drain);
}
