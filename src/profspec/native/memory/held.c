#include "memory/held.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/syscall.h>

#include "count/io.h"
#include "memory/accounts.h"
#include "memory/imports.h"

// Asking malloc may take this small a share of the time.
enum { PATIENCE = 50, UNREAD_LIMIT = 256 << 10, LARGE_RELEASE = 1 << 20 };

// struct mallinfo2, which older headers lack.
typedef struct {
    size_t in_heaps, unused[3], in_mapped_chunks, more_unused[5];
} MallocStatistics;

void *const *program_break;
void *break_seen;

static MallocStatistics (*ask_malloc)(void);
static _Atomic int64_t followed[ALLOCATORS];  // For malloc, its mapped chunks.
static _Atomic int64_t heaps_beside_break, next_asking;
static atomic_bool arenas_known;

Held held_now(void) {
    Held held = {{arenas_known ? followed[PYMALLOC] : ABSENT, ABSENT, followed[MMAP], ABSENT}};
    if (!program_break) return held;
    held.bytes[MALLOC] = (intptr_t)RACY(*program_break) + heaps_beside_break + followed[MALLOC];
    if (arenas_known) held.bytes[ALLOCATORS] = held.bytes[PYMALLOC] + held.bytes[MALLOC] + held.bytes[MMAP];
    return held;
}

static void raise_peaks(int64_t resident) {
    if (!memory_lock()) return;
    Held held = held_now();
    BUFFER_EACH(Book *, entry, &books) {
        Book *book = *entry;
        for (int index = 0; index <= ALLOCATORS; index++)
            if (held.bytes[index] > book->peak_held[index]) book->peak_held[index] = held.bytes[index];
        if (resident > book->peak_resident) book->peak_resident = resident;
    }
    memory_unlock();
}

void held_changes(Allocator allocator, int64_t bytes) {
    if (bytes <= -LARGE_RELEASE) resident_now();  // It may be at its peak.
    followed[allocator] += bytes;
    if (bytes > 0) raise_peaks(ABSENT);
}

// Returns the bytes of the mapped chunks.
static int64_t measure_heaps(void) {
    int64_t began = clock_now();
    void *before = RACY(*program_break);
    MallocStatistics statistics = ask_malloc();
    if (before == RACY(*program_break)) heaps_beside_break = (int64_t)statistics.in_heaps - (intptr_t)before;
    next_asking = began + (clock_now() - began) * PATIENCE;
    return (int64_t)statistics.in_mapped_chunks;
}

void held_refresh(void) {
    if (!program_break || clock_now() < next_asking) return;
    int64_t believed = followed[MALLOC], mapped = measure_heaps();
    // Makes up for frees that no hook saw. It must not rise here: a hook may be about to add the same chunk.
    if (mapped < believed) atomic_compare_exchange_strong(&followed[MALLOC], &believed, mapped);
    raise_peaks(ABSENT);
}

void held_follow_chunk(const void *block) {
    size_t header = chunk_header(block)[1];
    if (header & CHUNK_MAPPED) return held_changes(MALLOC, mapped_bytes_of(block));
    if (header & CHUNK_OF_THREAD) {
        if ((memory_thread.unread_bytes += (uint32_t)header) < UNREAD_LIMIT) return;
        memory_thread.unread_bytes = 0;
        return held_refresh();
    }
    __atomic_store_n(&break_seen, RACY(*program_break), __ATOMIC_RELAXED);
    raise_peaks(ABSENT);
}

static bool same_library(const void *one, const void *other) {
    Dl_info first, second;
    return one && other && dladdr(one, &first) && dladdr(other, &second) && first.dli_fbase == second.dli_fbase;
}

void held_begin(int64_t arenas) {
    static bool looked;
    if (!looked) {
        looked = true;
        void *ask = dlsym(RTLD_DEFAULT, "mallinfo2"), *glibc = dlsym(RTLD_DEFAULT, "gnu_get_libc_version");
        ask_malloc = (MallocStatistics (*)(void))ask;
        if (same_library(ask, glibc) && same_library(definition_of("malloc"), glibc))
            program_break = dlsym(RTLD_DEFAULT, "__curbrk");
        sbrk(0);  // The break is unset until its first use.
        dlerror();
    }
    arenas_known = arenas >= 0;
    followed[PYMALLOC] = arenas * PYMALLOC_ARENA_BYTES;
    followed[MMAP] = 0;
    followed[MALLOC] = program_break ? measure_heaps() : 0;
}

// By system calls, since libc's wrappers would make `free` a point where a thread can be cancelled.
static bool read_text(const char *path, char *text, size_t room) {
    int error = errno;
    long file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC), length = -1;
    if (file >= 0) {
        length = syscall(SYS_read, file, text, room - 1);
        syscall(SYS_close, file);
        io_note_read(length);
    }
    text[length > 0 ? length : 0] = 0;
    errno = error;
    return length > 0;
}

int64_t resident_now(void) {
    char text[128];
    const char *second = read_text("/proc/self/statm", text, sizeof text) ? strchr(text, ' ') : NULL;
    if (!second) return ABSENT;
    int64_t resident = atoll(second) * getpagesize();
    raise_peaks(resident);
    return resident;
}

int64_t resident_peak(void) {
    char text[4096];
    const char *line = read_text("/proc/self/status", text, sizeof text) ? strstr(text, "\nVmHWM:") : NULL;
    return line ? atoll(line + strlen("\nVmHWM:")) * 1024 : ABSENT;
}
