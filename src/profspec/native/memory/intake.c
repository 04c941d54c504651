#include "memory/intake.h"

#include "memory/origin.h"

int64_t finest_stride = STRIDE_OFF;
Sieve gil_sieve;

static pthread_key_t sieve_key;
static Sieve shared_sieve;  // For threads that are exiting, or found no memory for their own.

static void free_sieve(void *sieve) {
    memory_thread.sieve = &shared_sieve;
    free(sieve);
}

void intake_init(void) {
    pthread_key_create(&sieve_key, free_sieve);
    sieve_reset(&gil_sieve, STRIDE_OFF);
}

void intake_adjust(void) {
    int64_t finest = STRIDE_OFF;
    BUFFER_EACH(Book *, book, &books)
        if ((*book)->sieve.stride < finest) finest = (*book)->sieve.stride;
    if (finest == finest_stride) return;
    __atomic_store_n(&finest_stride, finest, __ATOMIC_SEQ_CST);
    sieve_reset(&gil_sieve, finest);
}

Sieve *thread_sieve_renew(void) {
    if (!memory_thread.sieve) {
        int error = errno;
        Sieve *sieve = calloc(1, sizeof *sieve);
        memory_thread.sieve = sieve ? sieve : &shared_sieve;
        if (sieve) pthread_setspecific(sieve_key, sieve);
        errno = error;
    }
    sieve_reset(memory_thread.sieve, RACY(finest_stride));
    return memory_thread.sieve;
}

// `weight` bytes were caught at the finest stride. A book with a longer one sifts them again, and may get 0.
static __attribute__((noinline)) Amount estimate_for(Book *book, const Allocation *allocation, int64_t weight) {
    if (!sieve_catches(&book->sieve, allocation->requested, weight)) return (Amount){0};
    weight = sieve_weigh(&book->sieve, allocation->requested, weight);
    // Rounding at random keeps the count unbiased.
    int64_t size = (int64_t)allocation->requested;
    int64_t count = (weight + (int64_t)random_below(&book->sieve.random, (uint64_t)size)) / size;
    return (Amount){weight, (int64_t)((__int128)weight * (int64_t)allocation->in_use / size), count, weight};
}

static Account *op_account(const Strand *strand, const Book *book) {
    const Span *span = strand ? strand->top : NULL;
    while (span && span->is_region) span = span->below;
    return span ? account_in(span->slots[SLOT_MEMORY], book) : NULL;
}

static void enter_in(Book *book, const Allocation *allocation, const Origin *origin, const Amount *amount) {
    StringId op_name = origin->strand ? origin->strand->op_name : 0;
    SiteName name = site_name(origin->stack, op_name, allocation->allocator, allocation->native);
    Account *account = account_of_run(book, origin->run), *op = op_account(origin->strand, book);
    Site *site = account ? site_in(account, name) : NULL;
    book->exhausted |= !site;
    if (!site) return;
    if (op) op->references++;
    charge(site, op, amount);
    block_keep(&(Block){(uintptr_t)allocation->address, site, op, *amount});
}

// False if nothing should be recorded. While the process forks, an origin without the GIL stays unknown.
static bool find_origin(bool has_gil, Origin *origin) {
    if (!has_gil && !gate_enter()) return true;
    // Once the last book has closed, nobody watches code objects any more, and the interpreter may be going.
    bool wanted = __atomic_load_n(&finest_stride, __ATOMIC_SEQ_CST) != STRIDE_OFF && origin_here(has_gil, origin);
    if (!has_gil) gate_leave();
    return wanted;
}

void intake_allocated(Sieve *sieve, const Allocation *allocation) {
    int64_t size = (int64_t)allocation->requested, weight = sieve ? sieve_weigh(sieve, (size_t)size, size) : size;
    int error = *own_errno();
    Origin origin = {0};
    memory_thread.within = ENTERED;
    if (!memory_thread.locked && find_origin(sieve == &gil_sieve, &origin) && memory_lock()) {
        // A block that is still known there was freed where no hook could see it.
        blocks_release((uintptr_t)allocation->address, false);
        BUFFER_EACH(Book *, book, &books) {
            if (!book_hears(*book, origin.run)) continue;
            if (!sieve || (weight == size && size >= (*book)->sieve.stride)) {
                enter_in(*book, allocation, &origin, &(Amount){size, (int64_t)allocation->in_use, 1});
            } else {
                Amount amount = estimate_for(*book, allocation, weight);
                if (amount.estimated) enter_in(*book, allocation, &origin, &amount);
            }
        }
        memory_unlock();
    }
    memory_thread.within = OUTSIDE;
    *memory_thread.error = error;
}

void intake_release(uintptr_t address) {
    if (!address || !memory_lock()) return;
    int error = *own_errno();
    blocks_release(address, true);
    *memory_thread.error = error;
    memory_unlock();
}

// No block has this address, and no other thread uses it.
static uintptr_t aside(void) { return (uintptr_t)&memory_thread | 1; }

static Resize move(uintptr_t from, uintptr_t to) {
    Resize resize = {0};
    if (!from || !memory_lock()) return resize;
    int error = errno;
    for (Block block; block_take(from, &block); block_keep(&block)) {
        block.address = to;
        resize = (Resize){(void *)from, block.amount.estimated ? resize.in_use : block.amount.in_use};
    }
    errno = error;
    memory_unlock();
    return resize;
}

Resize intake_set_aside(const void *address) { return move((uintptr_t)address, aside()); }

void intake_settle(Resize resize, bool freed) {
    if (freed) intake_release(aside());
    else move(aside(), (uintptr_t)resize.address);
}
