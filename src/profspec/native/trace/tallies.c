#include "trace/tallies.h"

#include "count/counting.h"

typedef struct {
    Tally *tally;
    StringId name;
    bool recursive, resumed;
} Pending;

Map tallies;

static void drop(Pending *pending) {
    if (pending) tally_drop(pending->tally);
    free(pending);
}

void tallies_begin(const Frame *frame, const Subject *subject, bool recursive, bool resumed) {
    drop((Pending *)map_take(&tallies, (uintptr_t)frame));  // Of a call whose views closed before it ended.
    Pending *pending = own_track ? malloc(sizeof *pending) : NULL;
    if (!pending || !map_put(&tallies, (uintptr_t)frame, (uintptr_t)pending)) {
        free(pending);
        views_fail(subject->hooked | subject->monitored, "memory ran out");
        return;
    }
    *pending = (Pending){counting_begin(own_track, subject->name), subject->name, recursive, resumed};
}

void tallies_end(const Frame *frame, Run *run) {
    Pending *pending = (Pending *)map_take(&tallies, (uintptr_t)frame);
    if (pending) counting_end(pending->tally, own_track, pending->name, run, pending->recursive, pending->resumed);
    free(pending);
}

void tallies_drop(void) {
    MAP_EACH(entry, &tallies) drop((Pending *)entry->value);
    map_free(&tallies);
}
