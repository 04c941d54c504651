#include "memory/accounts.h"

#include "memory/guard.h"

#define LEVEL_SPACING (5 * MILLISECOND)
enum { LEVEL_STEP_BYTES = 64 << 10, MAX_LEVELS = 4096 };

Buffer books;

Book *book_of(const Recorder *recorder) {
    BUFFER_EACH(Book *, book, &books)
        if ((*book)->recorder == recorder) return *book;
    return NULL;
}

__attribute__((noinline)) void book_note_level(Book *book, int64_t now) {
    const Tally *tally = &book->whole.tally;
    Level level = {now, tally->requested, tally->in_use, book->level_highest, held_now().bytes[ALLOCATORS], ABSENT};
    if (level.held != ABSENT && level.held < level.in_use) level.held = level.in_use;
    size_t count = BUFFER_COUNT(&book->levels, Level);
    if (count && (now - book->level_began < LEVEL_SPACING || count == MAX_LEVELS)) {
        Level *last = (Level *)book->levels.bytes + count - 1;
        if (last->highest > level.highest) level.highest = last->highest;
        *last = level;
    } else {
        buffer_append(&book->levels, &level, sizeof level);
        book->level_began = now;
    }
    book->level_requested = book->level_highest = tally->requested;
}

Account *account_open(void **slot, Book *book, Account *outer) {
    Account *account = malloc(sizeof *account);
    if (!account) return NULL;
    *account = (Account){1, book, outer, *slot, .before = {ABSENT, ABSENT, ABSENT, ABSENT}};
    book->whole.references++;
    if (outer) outer->references++;
    return *slot = account;
}

Account *account_of_run(Book *book, Run *run) {
    if (!run || !book_hears(book, run)) return &book->whole;
    Account *account = account_in(run->slots[SLOT_MEMORY], book);
    if (account) return account;
    Account *outer = account_of_run(book, run->parent);
    if (!outer || !(account = account_open(&run->slots[SLOT_MEMORY], book, outer))) return NULL;
    account->run = run->id;
    account->unwritten = recorder_mutes(book->recorder, run);
    return account;
}

void account_release(Account *account) {
    while (account && account->book->generation == memory_generation && !--account->references) {
        Account *outer = account->outer, *whole = &account->book->whole;
        map_free(&account->sites);
        if (account == whole) return free(account->book);
        free(account);
        account_release(whole);
        account = outer;
    }
}

void accounts_release(void **slot) {
    for (Account *account; (account = *slot);) {
        *slot = account->next;
        account_release(account);
    }
}

static __attribute__((noinline)) Site *site_open(Account *account, SiteName name) {
    Site *outer = account->outer ? site_in(account->outer, name) : NULL, *site;
    if (account->outer && !outer) return NULL;
    if (!(site = malloc(sizeof *site)) || !map_put(&account->sites, name, (uintptr_t)site)) {
        free(site);
        site_release(outer);
        return NULL;
    }
    *site = (Site){1, account, outer, .name = name};
    account->references++;
    return site;
}

Site *site_in(Account *account, SiteName name) {
    Site *site = (Site *)map_get(&account->sites, name);
    if (!site) return site_open(account, name);
    site->references++;
    return site;
}

static __attribute__((noinline)) void site_free(Site *site) {
    Site *outer = site->outer;
    map_take(&site->account->sites, site->name);
    account_release(site->account);
    free(site);
    site_release(outer);
}

void site_release(Site *site) {
    if (site && !--site->references) site_free(site);
}

static inline Changes *changes_of(Site *site) {
    Book *book = site->account->book;
    if (!site->changed && !site->account->unwritten) {
        site->changed = true;
        site->references++;
        site->next_changed = book->changed;
        book->changed = site;
        book->changed_count++;
    }
    // Nothing is copied at a new peak. Each site finds out about it when it next changes.
    if (site->peak != site->account->peaks) {
        site->peak = site->account->peaks;
        site->at_peak = site->live;
    }
    return &site->changes;
}

// True at a new peak.
static bool tally_add(Tally *tally, const Amount *amount) {
    tally->allocated += amount->requested;
    tally->allocations += amount->count;
    if ((tally->in_use += amount->in_use) > tally->peak_in_use) tally->peak_in_use = tally->in_use;
    if ((tally->requested += amount->requested) <= tally->peak_requested) return false;
    tally->peak_requested = tally->requested;
    return true;
}

static void tally_take(Tally *tally, const Amount *amount) {
    tally->frees += amount->count;
    tally->requested -= amount->requested;
    tally->in_use -= amount->in_use;
}

void charge(Site *site, Account *op, const Amount *amount) {
    Book *book = site->account->book;
    tally_add(&book->allocators[allocator_of_site(site->name)], amount);
    for (; op; op = op->outer) tally_add(&op->tally, amount);
    for (; site; site = site->outer) {
        Changes *changes = changes_of(site);
        changes->allocated += amount->requested;
        changes->allocations += amount->count;
        changes->padding += amount->in_use - amount->requested;
        changes->estimated += amount->estimated;
        site->live += amount->requested;
        site->account->peaks += tally_add(&site->account->tally, amount);
    }
    int64_t requested = book->whole.tally.requested;
    if (requested > book->level_highest) book->level_highest = requested;
    if (requested - book->level_requested >= LEVEL_STEP_BYTES) book_note_level(book, clock_now());
}

void refund(Site *site, Account *op, const Amount *amount) {
    Book *book = site->account->book;
    if (!book->recorder) return;
    tally_take(&book->allocators[allocator_of_site(site->name)], amount);
    for (; op; op = op->outer) tally_take(&op->tally, amount);
    for (; site; site = site->outer) {
        Changes *changes = changes_of(site);
        changes->freed += amount->requested;
        changes->frees += amount->count;
        site->live -= amount->requested;
        tally_take(&site->account->tally, amount);
    }
    if (book->level_requested - book->whole.tally.requested >= LEVEL_STEP_BYTES) book_note_level(book, clock_now());
}

void mark_untouched(Site *site, int64_t bytes) {
    for (; site && bytes && site->account->book->recorder; site = site->outer) changes_of(site)->untouched += bytes;
}
