// The device library holds no Python, since drivers load it into any program. Its rows leave through an outlet:
// the recorders of `_native` if a session is open in this process, or else a spool that the launcher reads.
#pragma once

#include "record/table.h"

// Who asked for a piece of device work, and when.
typedef struct {
    int64_t time, thread, run_id, op;
    void *run;  // A reference, or NULL.
} Origin;

// Every member is safe on any thread, without the GIL.
typedef struct {
    StringId (*intern)(void *recorder, Text text);
    void (*write)(void *recorder, const Table *table, const int64_t *row, void *run);  // May wait for room.
    bool (*hears)(void *recorder, void *run);
    void (*count_loss)(void *recorder, const char *family, const char *cause, int64_t count);  // Static strings.
    void (*note_unmatched)(void *recorder, StringId name);
    void (*report_problem)(void *recorder, const char *message);
    void (*fail)(void *recorder, const char *cause);
} Outlet;

// What `_native` lends to the library.
typedef struct {
    Outlet outlet;
    void (*find_run)(Origin *origin);  // Fills in the calling thread's run and op.
    void (*retain_run)(void *run);
    void (*release_run)(void *run);
    bool (*register_table)(Table *table);
} Host;

// The library calls nothing of the host's but `register_table` in here. It answers with what to call before a flush.
typedef void (*BeforeFlush)(void *recorder, bool last);
typedef BeforeFlush (*Connect)(const Host *host);
