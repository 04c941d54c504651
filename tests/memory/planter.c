// A library that allocates exactly what a test tells it to, and keeps the blocks in numbered slots.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void *PyMem_RawMalloc(size_t), *PyMem_Malloc(size_t), *PyObject_Malloc(size_t), *PyObject_Calloc(size_t, size_t);
void *PyMem_RawRealloc(void *, size_t), *PyMem_Realloc(void *, size_t), *PyObject_Realloc(void *, size_t);
void PyMem_RawFree(void *), PyMem_Free(void *), PyObject_Free(void *);

enum { MALLOC, CALLOC, POSIX_MEMALIGN, ALIGNED_ALLOC, MEMALIGN, TABLE, MMAP, RAW, MEM, OBJECT, OBJECT_CALLOC };

static struct {
    long kind;
    char *at;
    size_t size;
} slots[64];

struct {
    void *(*allocate)(size_t);
    void (*release)(void *);
} table = {malloc, free};

void plant(long slot, long kind, long size) {
    void *at = NULL;
    switch (kind) {
    case MALLOC: at = malloc(size); break;
    case CALLOC: at = calloc(size, 1); break;
    case POSIX_MEMALIGN: posix_memalign(&at, 256, size); break;
    case ALIGNED_ALLOC: at = aligned_alloc(64, size); break;
    case MEMALIGN: at = memalign(4096, size); break;
    case TABLE: at = table.allocate(size); break;
    case MMAP: at = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); break;
    case RAW: at = PyMem_RawMalloc(size); break;
    case MEM: at = PyMem_Malloc(size); break;
    case OBJECT: at = PyObject_Malloc(size); break;
    case OBJECT_CALLOC: at = PyObject_Calloc(1, size); break;
    }
    slots[slot].kind = kind, slots[slot].at = at, slots[slot].size = size;
}

// False if it failed.
int resize(long slot, long size) {
    long kind = slots[slot].kind;
    void *at = slots[slot].at;
    at = kind < MMAP    ? realloc(at, size)
         : kind == MMAP ? mremap(at, slots[slot].size, size, MREMAP_MAYMOVE)
         : kind == RAW  ? PyMem_RawRealloc(at, size)
         : kind == MEM  ? PyMem_Realloc(at, size)
                        : PyObject_Realloc(at, size);
    if (!at || at == MAP_FAILED) return 0;
    slots[slot].at = at, slots[slot].size = size;
    return 1;
}

void release(long slot) {
    long kind = slots[slot].kind;
    void *at = slots[slot].at;
    if (kind == MMAP) munmap(at, slots[slot].size);
    else (kind == TABLE ? table.release : kind < MMAP ? free : kind == RAW ? PyMem_RawFree
          : kind == MEM ? PyMem_Free : PyObject_Free)(at);
}

void touch(long slot) { memset(slots[slot].at, 1, slots[slot].size); }
void unmap_part(long slot, long offset, long length) { munmap(slots[slot].at + offset, length); }
long usable(long slot) { return malloc_usable_size(slots[slot].at); }

void churn(long count, long size) {
    while (count--) free(malloc(size));
}

static void *plant_slot_zero(void *size) {
    plant(0, MALLOC, (long)size);
    return NULL;
}

void plant_on_own_thread(long size) {
    pthread_t thread;
    pthread_create(&thread, NULL, plant_slot_zero, (void *)size);
    pthread_join(thread, NULL);
}

// As OpenBLAS does: its handler waits for a worker that frees memory.
static void *churn_a_little(void *unused) {
    churn(10, 100000);
    return NULL;
}

static void around_fork(void) {
    pthread_t thread;
    churn_a_little(NULL);
    pthread_create(&thread, NULL, churn_a_little, NULL);
    pthread_join(thread, NULL);
}

static void in_child(void) { churn_a_little(NULL); }
void allocate_in_fork_handlers(void) { pthread_atfork(around_fork, in_child, in_child); }

int calls_the_real_malloc(void) {
    return table.allocate == dlsym(RTLD_DEFAULT, "malloc") && calloc == dlsym(RTLD_DEFAULT, "calloc");
}

// The default scope of a local library includes itself, so this is found only if dlsym knows its true caller.
int finds_itself(void) { return dlsym(RTLD_DEFAULT, "finds_itself") != NULL; }
