#include "gauge/gauge.h"

#include "count/io.h"
#include "gauge/program.h"
#include "support/background.h"
#include "support/clock.h"
#include "support/locks.h"

static void serve(void);
static Background gauge = {"profspec-gauge", serve, .own_descriptors = true};
static Routine *routines;  // Guarded by LOCK_GAUGE.
static Bell answer;

static bool is_called_for(const Routine *routine, Occasion occasion, int64_t now) {
    if (routine->state != ROUTINE_ACTIVE) return routine->state != ROUTINE_GONE;
    return occasion == OCCASION_DUE ? now >= routine->due : routine->counters & PERF_COUNTERS;
}

// Returns when the next routine is due.
static int64_t make_round(Occasion occasion) {
    int64_t now = clock_now(), next = now + 3600 * SECOND;
    Counters wanted = 0;
    bool any = false, asked = false;
    lock(LOCK_GAUGE);
    for (Routine *routine = routines; routine; routine = routine->next) {
        wanted |= routine->counters;
        any |= is_called_for(routine, occasion, now);
        asked |= routine->state != ROUTINE_ACTIVE;
    }
    program_follow(wanted, gauge.descriptors_apart);
    const Totals *program = any ? program_read(asked) : NULL;
    int64_t read_at = clock_now();
    for (Routine *routine = routines; routine; routine = routine->next) {
        if (is_called_for(routine, occasion, now)) {
            bool joining = routine->state == ROUTINE_JOINING, leaving = routine->state == ROUTINE_LEAVING;
            routine->read(routine, joining ? OCCASION_FIRST : leaving ? OCCASION_LAST : occasion, program, read_at);
            if (joining) routine->due = read_at;
            // After a stall, one longer interval stands for those that were missed.
            if (routine->due <= read_at)
                routine->due += ((read_at - routine->due) / routine->period + 1) * routine->period;
            routine->state = leaving ? ROUTINE_GONE : ROUTINE_ACTIVE;
        }
        if (routine->due < next) next = routine->due;
    }
    unlock(LOCK_GAUGE);
    if (asked) bell_ring(&answer);
    return next;
}

static void serve(void) {
    for (int64_t next = make_round(OCCASION_RESUMING); background_wait(&gauge, next);) next = make_round(OCCASION_DUE);
    make_round(OCCASION_PARKING);
    lock(LOCK_GAUGE);
    program_let_go();
    unlock(LOCK_GAUGE);
}

static void on_background(Background *background, bool ending) {
    if (!gauge.wanted) return;
    program_notice(background, ending);
    if (!ending && background != &gauge) bell_ring(&gauge.bell);
}

static void await_state(Routine *routine, int state) {
    bell_ring(&gauge.bell);
    while (gauge.running && (int)routine->state != state) bell_wait(&answer, clock_now() + 10 * MILLISECOND);
}

static void watch_io(int change) {
    lock(LOCK_COUNTERS);
    io_watchers += change;
    unlock(LOCK_COUNTERS);
}

int gauge_join(Routine *routine) {
    background_watcher = on_background;
    watch_io(1);
    io_excuse_catch_up();
    lock(LOCK_GAUGE);
    if (!routines) program_forget();
    routine->state = ROUTINE_JOINING;
    routine->next = routines;
    routines = routine;
    unlock(LOCK_GAUGE);
    int error = background_start(&gauge);
    if (error) gauge_leave(routine);
    else await_state(routine, ROUTINE_ACTIVE);
    return error;
}

void gauge_leave(Routine *routine) {
    io_excuse_catch_up();
    lock(LOCK_GAUGE);
    routine->state = ROUTINE_LEAVING;
    unlock(LOCK_GAUGE);
    await_state(routine, ROUTINE_GONE);
    lock(LOCK_GAUGE);
    Routine **link = &routines;
    while (*link != routine) link = &(*link)->next;
    *link = routine->next;
    unlock(LOCK_GAUGE);
    watch_io(-1);
    if (!routines) background_stop(&gauge);
}
