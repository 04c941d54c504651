// A book is one session's sums. It has an account for the whole session, and one for each run and each open op.
// The accounts of the session and of runs are divided into sites. Everything here needs the memory lock.
#pragma once

#include "follow/track.h"
#include "memory/held.h"
#include "memory/sieve.h"
#include "record/audience.h"

// Of one block, or of all that a sampled one stands for.
typedef struct {
    int64_t requested, in_use, count;
    int64_t estimated;  // `requested` if it was sampled, or 0.
} Amount;

typedef struct {
    int64_t requested, in_use, peak_requested, peak_in_use, allocated, allocations, frees;
} Tally;

typedef struct {
    int64_t requested, in_use, held, resident;
} ProcessFigures;

typedef struct Account {
    int64_t references;
    struct Book *book;
    struct Account *outer;  // An op's leads only to ops; a run's leads to the session's.
    struct Account *next;   // Another book's, of the same run or op.
    Tally tally;
    int64_t run, peaks;
    bool unwritten;  // Its sites give no rows.
    Map sites;
    ProcessFigures before;
} Account;

// One word, since it is the site's key in its account. Never 0.
typedef uint64_t SiteName;

static inline SiteName site_name(StackId stack, StringId op_name, Allocator allocator, bool native) {
    _Static_assert(MAX_STRINGS <= 1 << 24, "an op's name fits in a site's");
    return (uint64_t)stack << 32 | (uint64_t)op_name << 8 | allocator << 2 | native << 1 | 1;
}
static inline StackId stack_of_site(SiteName name) { return (StackId)(name >> 32); }
static inline StringId op_of_site(SiteName name) { return (uint32_t)name >> 8; }
static inline Allocator allocator_of_site(SiteName name) { return name >> 2 & 3; }
static inline bool site_is_native(SiteName name) { return name >> 1 & 1; }

// Since the site's last row.
typedef struct {
    int64_t allocated, freed, allocations, frees, padding, estimated, untouched;
} Changes;

typedef struct Site {
    int64_t references;  // Its blocks, the sites inside it, and the book's list while it has changes.
    Account *account;
    struct Site *outer, *next_changed;
    bool changed;
    SiteName name;
    int64_t live;
    int64_t peak, at_peak;  // What was live at that peak of the account, or at the site's last row if that is later.
    Changes changes;
} Site;

typedef struct {
    int64_t time, requested, in_use, highest, held, resident;
} Level;

typedef struct Book {
    Account whole;       // The book lasts as long as this.
    Recorder *recorder;  // NULL once it is closed.
    int generation;
    Sieve sieve;
    Tally allocators[ALLOCATORS];
    int64_t peak_held[ALLOCATORS + 1], peak_resident, earlier_peak_resident;
    int64_t blocks;
    Site *changed;
    size_t changed_count;
    Buffer levels;
    int64_t level_began, level_requested, level_highest;
    bool exhausted;  // Memory ran out, so blocks were missed.
    PyObject *arenas, *on_edge;  // Used with the GIL.
} Book;

extern Buffer books;  // Of Book *: the open ones. Changed only with the GIL as well.

static inline bool book_hears(const Book *book, const Run *run) {
    return !book->recorder->of_one_run || recorder_hears(book->recorder, run);
}

Book *book_of(const Recorder *recorder);
void book_note_level(Book *book, int64_t now);

static inline Account *account_in(void *slot, const Book *book) {
    Account *account = slot;
    while (account && account->book != book) account = account->next;
    return account;
}
Account *account_open(void **slot, Book *book, Account *outer);  // The slot has the reference. NULL without memory.
Account *account_of_run(Book *book, Run *run);  // Opens it if need be. Outside any run, the session's.
void account_release(Account *account);
void accounts_release(void **slot);

Site *site_in(Account *account, SiteName name);  // With a new reference. NULL if memory ran out.
void site_release(Site *site);

// `op` may be NULL.
void charge(Site *site, Account *op, const Amount *amount);
void refund(Site *site, Account *op, const Amount *amount);
void mark_untouched(Site *site, int64_t bytes);
