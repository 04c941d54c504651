#include "cpython.h"

#include "record/verdicts.h"

#include "follow/run.h"
#include "support/clock.h"

// The typical run is the median of a name's first few fast ones, since the very first is often a warm-up.
enum { TYPICAL_AMONG = 7, KEPT_GENERATION = 1 << 14, MAX_WINDOWS = 4096 };
#define TYPICAL_PATIENCE (10 * SECOND)
// A run reads its start a moment before it is listed as open.
#define LISTING_MARGIN (20 * MILLISECOND)

static Candidate *candidate_of(const Verdicts *verdicts, int64_t id) {
    uintptr_t place = id ? map_get(&verdicts->by_id, (uint64_t)id) : 0;
    return place ? (Candidate *)verdicts->candidates.bytes + place - 1 : NULL;
}

void verdicts_add(Verdicts *verdicts, Candidate candidate) {
    Candidate *known = candidate_of(verdicts, candidate.id);
    if (known) *known = candidate;
    else if (buffer_append(&verdicts->candidates, &candidate, sizeof candidate))
        map_put(&verdicts->by_id, (uint64_t)candidate.id, BUFFER_COUNT(&verdicts->candidates, Candidate));
}

static void add_open_run(const Run *run, void *verdicts) {
    verdicts_add(verdicts, (Candidate){run->id, run_id(run->parent), run->start, INT64_MAX, .eligible = true});
}

void verdicts_begin(Verdicts *verdicts) {
    verdicts->candidates.length = 0;
    map_free(&verdicts->by_id);
    verdicts->now = clock_now();
    verdicts->newest_id = runs_each_open(add_open_run, verdicts);
}

static bool was_kept(const Verdicts *verdicts, int64_t id) {
    return map_get(&verdicts->kept[0], (uint64_t)id) || map_get(&verdicts->kept[1], (uint64_t)id);
}

static void remember_kept(Verdicts *verdicts, int64_t id) {
    if (verdicts->kept[0].count >= KEPT_GENERATION) {
        map_free(&verdicts->kept[1]);
        verdicts->kept[1] = verdicts->kept[0];
        verdicts->kept[0] = (Map){0};
    }
    map_put(&verdicts->kept[0], (uint64_t)id, 1);
}

Verdict verdict_of_run(Verdicts *verdicts, int64_t id) {
    if (id < 0) return KEPT;  // A visit: whether its run is slow is known only in another process.
    const Candidate *candidate = candidate_of(verdicts, id);
    if (candidate) return candidate->verdict;
    return was_kept(verdicts, id) ? KEPT : id > verdicts->newest_id ? UNDECIDED : DROPPED;
}

static int compare(int64_t first, int64_t second) { return (first > second) - (first < second); }

static int by_name_and_wall(const void *first, const void *second) {
    const Candidate *a = *(Candidate *const *)first, *b = *(Candidate *const *)second;
    return a->name != b->name ? compare(a->name, b->name) : compare(a->end - a->start, b->end - b->start);
}

static int by_start(const void *first, const void *second) {
    return compare(((const Window *)first)->start, ((const Window *)second)->start);
}

static void choose_typical(Verdicts *verdicts, Candidate **fast, size_t count, bool hurry) {
    qsort(fast, count, sizeof *fast, by_name_and_wall);
    for (size_t first = 0, last; first < count; first = last) {
        bool ripe = hurry;
        for (last = first; last < count && fast[last]->name == fast[first]->name; last++)
            ripe |= verdicts->now - fast[last]->end > TYPICAL_PATIENCE;
        if (!ripe && last - first < TYPICAL_AMONG) continue;
        for (size_t index = first; index < last; index++) fast[index]->verdict = DROPPED;
        fast[(first + last - 1) / 2]->verdict = KEPT;
        map_put(&verdicts->names_with_typical, fast[first]->name + 1, 1);
    }
}

static void decide_outermost(Verdicts *verdicts, int64_t slower_than, bool hurry, bool force) {
    Buffer fast = {0};
    BUFFER_EACH(Candidate, run, &verdicts->candidates) {
        bool open = run->end == INT64_MAX;
        if (run->parent) continue;
        if (!run->eligible) run->verdict = DROPPED;
        else if ((open ? verdicts->now : run->end) - run->start >= slower_than || was_kept(verdicts, run->id))
            run->verdict = KEPT;
        else if (open) run->verdict = force ? KEPT : UNDECIDED;
        else if (map_get(&verdicts->names_with_typical, run->name + 1)) run->verdict = DROPPED;
        else run->verdict = BUFFER_PUT(&fast, Candidate *, run) ? UNDECIDED : KEPT;
    }
    if (fast.length) choose_typical(verdicts, (Candidate **)fast.bytes, BUFFER_COUNT(&fast, Candidate *), hurry);
    buffer_free(&fast);
}

static void merge_windows(Buffer *buffer) {
    Window *windows = (Window *)buffer->bytes;
    size_t count = BUFFER_COUNT(buffer, Window), merged = 0;
    if (!count) return;
    qsort(windows, count, sizeof *windows, by_start);
    for (size_t index = 1; index < count; index++) {
        if (windows[index].start > windows[merged].end) windows[++merged] = windows[index];
        else if (windows[index].end > windows[merged].end) windows[merged].end = windows[index].end;
    }
    buffer->length = ++merged * sizeof *windows;
}

static void forget_old_windows(Buffer *windows) {
    size_t limit = MAX_WINDOWS * sizeof(Window);
    if (windows->length <= limit) return;
    memmove(windows->bytes, windows->bytes + windows->length - limit, limit);
    windows->length = limit;
}

void verdicts_decide(Verdicts *verdicts, int64_t slower_than, bool hurry, bool force) {
    decide_outermost(verdicts, slower_than, hurry || force, force);
    forget_old_windows(&verdicts->windows);
    verdicts->undecided_since = verdicts->now - LISTING_MARGIN;
    BUFFER_EACH(Candidate, run, &verdicts->candidates) {
        const Candidate *outermost = run;
        for (const Candidate *outer; (outer = candidate_of(verdicts, outermost->parent));) outermost = outer;
        run->verdict = outermost->parent ? verdict_of_run(verdicts, outermost->parent) : outermost->verdict;
        // One that outlives the run around it can be slow on its own.
        int64_t end = run->end == INT64_MAX ? verdicts->now : run->end;
        if (run->parent && run->eligible && run->verdict != KEPT) {
            if (end - run->start >= slower_than || (force && run->end == INT64_MAX)) run->verdict = KEPT;
            else if (run->end == INT64_MAX) run->verdict = UNDECIDED;
        }
        if (run->verdict == UNDECIDED && run->start < verdicts->undecided_since) verdicts->undecided_since = run->start;
        if (run->verdict != KEPT) continue;
        remember_kept(verdicts, run->id);
        buffer_append(&verdicts->windows, &(Window){run->start, end}, sizeof(Window));
    }
    merge_windows(&verdicts->windows);
}

Verdict verdict_of_time(const Verdicts *verdicts, int64_t start, int64_t end) {
    const Window *windows = (const Window *)verdicts->windows.bytes;
    size_t count = BUFFER_COUNT(&verdicts->windows, Window), low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (windows[middle].end < start) low = middle + 1;
        else high = middle;
    }
    if (low < count && windows[low].start <= end) return KEPT;
    return end >= verdicts->undecided_since ? UNDECIDED : DROPPED;
}

void verdicts_free(Verdicts *verdicts) {
    buffer_free(&verdicts->candidates);
    buffer_free(&verdicts->windows);
    map_free(&verdicts->by_id);
    map_free(&verdicts->kept[0]);
    map_free(&verdicts->kept[1]);
    map_free(&verdicts->names_with_typical);
}
