// Subscribes to CUPTI, lends it buffers, and remembers who made each call until the call's records have come back.
// CUPTI places a record in a buffer when the work is enqueued, and an unforced flush returns only finished buffers.
// So a call is settled once every buffer that was out when it returned is back, with no need to synchronise the device.
#include "device/cuda/collector.h"

#include <dlfcn.h>

#include "device/spool.h"
#include "support/clock.h"

enum { BUFFER_BYTES = 1 << 18, MOST_BUFFERS = 1024, MOST_CALLBACK_IDS = 4096, CANNOT_LOAD = -2 };

typedef struct Loan {
    int64_t serial;
    size_t filled;
    bool returned;
    struct Loan *next;
    _Alignas(16) uint8_t bytes[BUFFER_BYTES];
} Loan;

static const uint32_t KINDS[] = {ACTIVITY_KIND_CONCURRENT_KERNEL, ACTIVITY_KIND_MEMCPY, ACTIVITY_KIND_MEMCPY2,
                                 ACTIVITY_KIND_MEMSET, ACTIVITY_KIND_MEMORY2};
enum { KIND_COUNT = sizeof KINDS / sizeof *KINDS };

Nvidia nvidia;

// Guarded by the state lock.
static Loan *loans;  // Oldest first.
static int64_t last_serial, loan_count, dropped;
static Map calls;  // By correlation id.
static atomic_bool any_returned;
static atomic_int capturing;  // Streams whose launches go into a graph, and leave no record.

// Guarded by the delivery lock.
static struct CUpti_Subscriber_st *subscriber;
static bool enabled[KIND_COUNT];
static Timebase timebase;
static int64_t settled_through;  // Every buffer up to this one has been decoded.
static int64_t kernels_owed;     // Settled launches, less the records that have come.
static __thread bool collecting_here, in_callback;
static __thread int depth;

static void lend(uint8_t **bytes, size_t *size, size_t *most_records) {
    Loan *loan = malloc(sizeof *loan);
    lock_state();
    bool lent = loan && loan_count < MOST_BUFFERS;  // Otherwise CUPTI drops records, and counts them.
    if (lent) {
        Loan **link = &loans;
        while (*link) link = &(*link)->next;
        loan->serial = ++last_serial;
        loan->returned = false;
        loan->next = NULL;
        *link = loan;
        loan_count++;
    }
    unlock_state();
    if (!lent) free(loan);
    *bytes = lent ? loan->bytes : NULL;
    *size = lent ? BUFFER_BYTES : 0;
    *most_records = 0;
}

static void take_back(struct CUctx_st *context, uint32_t stream, uint8_t *bytes, size_t size, size_t filled) {
    size_t lost = 0;
    nvidia.cuptiActivityGetNumDroppedRecords(context, stream, &lost);
    lock_state();
    dropped += (int64_t)lost;
    for (Loan *loan = loans; loan; loan = loan->next) {
        if (loan->bytes != bytes) continue;
        loan->filled = filled;
        any_returned = loan->returned = true;
    }
    unlock_state();
}

Call *call_for(uint32_t correlation) {
    lock_state();
    Call *call = (Call *)map_get(&calls, correlation + UINT64_C(1));
    unlock_state();
    return call;
}

static void discard(Call *call) {
    origin_release(&call->command.origin);
    free(call);
}

static void note_entry(uint32_t correlation, const char *function) {
    Call *call = malloc(sizeof *call);
    if (!call) return;
    int table = strstr(function, "GraphLaunch") ? LAUNCH : strstr(function, "Launch") ? DISPATCH : TRANSFER;
    *call = (Call){correlation, INT64_MAX, false, {CUDA, table, .origin = origin_here()}};
    lock_state();
    // The runtime's call and the driver's call inside it share an id.
    uint64_t key = correlation + UINT64_C(1);
    bool kept = !map_get(&calls, key) && map_put(&calls, key, (uintptr_t)call);
    unlock_state();
    if (!kept) discard(call);
}

static void on_call(void *unused, uint32_t domain, uint32_t id, const void *data) {
    if ((domain != CB_DOMAIN_DRIVER_API && domain != CB_DOMAIN_RUNTIME_API) || collecting_here) return;
    uint32_t correlation = Callback_correlationId(data);
    const char *function = Callback_functionName(data);
    if (Callback_callbackSite(data) == API_ENTER) {
        depth++;
        return note_entry(correlation, function);
    }
    bool outermost = depth <= 1, succeeded = !*(const int *)Callback_functionReturnValue(data);
    depth = outermost ? 0 : depth - 1;
    if (outermost && succeeded && strstr(function, "BeginCapture")) capturing++;
    if (outermost && capturing && strstr(function, "EndCapture")) capturing--;
    bool launched = outermost && succeeded && !capturing && strstr(function, "LaunchKernel");
    lock_state();
    Call *call = (Call *)map_get(&calls, correlation + UINT64_C(1));
    if (call && outermost) call->owes_kernel = launched;
    if (call) call->last_buffer = last_serial;
    unlock_state();
    if (!any_returned) return;
    in_callback = true;
    listeners_collect(CUDA);
    in_callback = false;
}

static void read_clock(void) {
    for (int tries = 0; tries < 3; tries++) {
        uint64_t time;
        int64_t before = clock_now();
        if (!nvidia.cuptiGetTimestamp(&time)) timebase_observe(&timebase, before, (int64_t)time, clock_now());
    }
}

static Loan *take_returned(void) {
    lock_state();
    Loan **link = &loans;
    while (*link && !(*link)->returned) link = &(*link)->next;
    Loan *loan = *link;
    if (loan) {
        *link = loan->next;
        loan_count--;
    } else {
        any_returned = false;
        settled_through = loans ? loans->serial - 1 : last_serial;
    }
    unlock_state();
    return loan;
}

// A call that left no record, as one that failed or went into a graph, is kept a while in case a record is late.
static void retire_calls(bool all) {
    Buffer settled = {0};
    int64_t long_ago = clock_now() - SECOND;
    lock_state();
    MAP_EACH(entry, &calls) {
        Call *call = (Call *)entry->value;
        if (call->last_buffer <= settled_through && call->owes_kernel) {
            call->owes_kernel = false;
            kernels_owed++;
        }
        if (all || (call->last_buffer <= settled_through && (call->heard_of || call->command.origin.time < long_ago)))
            BUFFER_PUT(&settled, Call *, call);
    }
    BUFFER_EACH(Call *, call, &settled) map_take(&calls, (*call)->correlation + UINT64_C(1));
    unlock_state();
    BUFFER_EACH(Call *, call, &settled) {
        if ((*call)->command.name && !all) deliver(&(*call)->command);
        discard(*call);
    }
    buffer_free(&settled);
}

static void decode_returned(void) {
    read_clock();
    for (Loan *loan; (loan = take_returned()); free(loan)) {
        void *record = NULL;
        uint32_t status = ERROR_MAX_LIMIT_REACHED;
        while (loan->filled && !(status = nvidia.cuptiActivityGetNextRecord(loan->bytes, loan->filled, &record))) {
            kernels_owed -= Kernel_kind(record) == ACTIVITY_KIND_CONCURRENT_KERNEL && !Kernel_graphId(record);
            decode(record, &timebase);
        }
        if (status != ERROR_MAX_LIMIT_REACHED) deliver_failure(CUDA, "cuda: CUPTI could not read its own buffer", 1);
    }
}

static void collect(bool hurry) {
    if (!subscriber) return;
    collecting_here = true;
    size_t lost = 0;
    if (!in_callback) {
        nvidia.cuptiActivityFlushAll(0);
        nvidia.cuptiActivityGetNumDroppedRecords(NULL, 0, &lost);
    }
    decode_returned();
    lock_state();
    int64_t all_lost = dropped + (int64_t)lost;
    dropped = 0;
    unlock_state();
    if (all_lost) deliver_failure(CUDA, "cuda: CUPTI dropped records; use a faster sink", all_lost);
    retire_calls(false);
    if ((kernels_owed -= all_lost) > 0) {
        deliver_failure(CUDA, "cuda: kernels were launched whose records never came, as when another tool such as "
                              "torch.profiler takes CUPTI over", kernels_owed);
        kernels_owed = 0;
    }
    collecting_here = false;
}

static void each_pending(void (*visit)(const Command *, void *), void *argument) {
    lock_state();
    MAP_EACH(entry, &calls) {
        const Call *call = (Call *)entry->value;
        bool may_come = !call->heard_of || call->command.table == LAUNCH;
        if (call->last_buffer == INT64_MAX || call->last_buffer <= settled_through || !may_come) continue;
        Command command = {CUDA, call->command.table, .origin = call->command.origin};
        visit(&command, argument);
        command.table = DISPATCH;  // Those who want only a graph's kernels must wait for it too.
        if (call->command.table == LAUNCH) visit(&command, argument);
    }
    unlock_state();
}

static bool starts_work(const char *function) {
    static const char *const PARTS[] = {"Launch", "Memcpy", "Memset", "Malloc", "MemAlloc", "Free",
                                        "BeginCapture", "EndCapture"};
    for (size_t index = 0; index < sizeof PARTS / sizeof *PARTS; index++)
        if (strstr(function, PARTS[index])) return !strstr(function, "Node");
    return false;
}

static uint32_t subscribe(void) {
    uint32_t error = nvidia.cuptiSubscribe(&subscriber, on_call, NULL);
    if (error) subscriber = NULL;
    kernels_owed = capturing = 0;
    return error ? error : nvidia.cuptiActivityRegisterCallbacks(lend, take_back);
}

static uint32_t watch_calls(void) {
    uint32_t error = 0;
    for (uint32_t domain = CB_DOMAIN_DRIVER_API; domain <= CB_DOMAIN_RUNTIME_API; domain++) {
        for (uint32_t id = 1; id < MOST_CALLBACK_IDS && !error; id++) {
            const char *function = NULL;
            if (!nvidia.cuptiGetCallbackName(domain, id, &function) && function && starts_work(function))
                error = nvidia.cuptiEnableCallback(1, subscriber, domain, id);
        }
    }
    return error;
}

// CUPTI has one subscriber at a time, so it is given up whenever nobody listens.
static void unsubscribe(void) {
    collecting_here = true;
    nvidia.cuptiActivityFlushAll(ACTIVITY_FLAG_FLUSH_FORCED);
    nvidia.cuptiUnsubscribe(subscriber);
    subscriber = NULL;
    for (Loan *loan; (loan = take_returned());) free(loan);
    lock_state();
    dropped = 0;
    unlock_state();
    retire_calls(true);
    decoder_reset();
    collecting_here = false;
}

static int retune(int64_t families) {
    if (families && !nvidia.cuptiSubscribe) return CANNOT_LOAD;
    bool first = families && !subscriber;
    uint32_t error = first ? subscribe() : 0;
    for (int index = 0; index < KIND_COUNT && subscriber && !error; index++) {
        bool wanted = KINDS[index] == ACTIVITY_KIND_MEMORY2 ? families & MEMORY_EVENTS : families;
        if (wanted && !enabled[index]) error = nvidia.cuptiActivityEnable(KINDS[index]);
        if (!wanted && enabled[index]) nvidia.cuptiActivityDisable(KINDS[index]);
        enabled[index] = wanted && !error;
    }
    if (first && !error) error = watch_calls();  // Last, so that each call that is seen has its records.
    if (subscriber && !families) unsubscribe();
    return (int)error;
}

// The subscription itself is inherited, so a child that listens carries on with it.
static void forget(void) {
    calls = (Map){0};
    loans = NULL;
    loan_count = dropped = 0;
}

const Source cuda_source = {retune, collect, each_pending, forget};

EXPORTED int profspec_cuda_load(const char *cupti_path) {
    if (nvidia.cuptiSubscribe) return 0;
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY), *library = driver ? dlopen(cupti_path, RTLD_LAZY) : NULL;
    Nvidia found;
#define FIND(name, ...) \
    if (!library || !(found.name = dlsym(library, #name))) return CANNOT_LOAD;
    CUPTI_FUNCTIONS(FIND)
    library = driver;
    DRIVER_FUNCTIONS(FIND)
    nvidia = found;
    return 0;
}

// The driver calls this in the library that CUDA_INJECTION64_PATH names, as it initialises.
EXPORTED int InitializeInjection(void) {
    spool_open(CUDA, profspec_cuda_load);
    return 1;
}
