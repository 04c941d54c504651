// Names and descriptions of what rows refer to. They last as long as the process. Safe on any thread.
#pragma once

#include <pthread.h>

#include "device/outlet.h"

#define EXPORTED __attribute__((visibility("default")))

typedef enum { OPENCL, CUDA, API_COUNT } Api;

// Guards the library's maps and lists. Never held across a call to a driver or an outlet.
extern pthread_mutex_t state_lock;
static inline void lock_state(void) { pthread_mutex_lock(&state_lock); }
static inline void unlock_state(void) { pthread_mutex_unlock(&state_lock); }

// In this library's rows, the word of an `s` column points to a Name, or is 0.
typedef struct Name {
    Text text;
    StringId ids[1 + API_COUNT];  // The host's and each spool's; 0 until it is first written there.
    struct Name *next;
} Name;

Name *name_of(const char *text);  // Never NULL. Takes the state lock.
#define NAME(literal)                                        \
    ({                                                       \
        static Name name_ = {{literal, sizeof literal - 1}}; \
        &name_;                                              \
    })
static inline Name *api_name(Api api) { return api == OPENCL ? NAME("opencl") : NAME("cuda"); }

// A row of metadata, which each listener is given once, before the first record that refers to it.
typedef struct Description {
    const Table *table;
    int64_t row[5];
    const struct Description *needs;
} Description;

Description *description_new(Description description);  // NULL if memory ran out.

enum { DISPATCH, TRANSFER, LAUNCH, QUEUE_EVENT, MEMORY_EVENT, DEVICE, PROGRAM, KERNEL, RECORDED, TABLE_COUNT };
extern Table device_tables[TABLE_COUNT];

// The bits of profiling_spec.DataFamily.
enum {
    QUEUE_EVENTS = 1 << 0,
    DEVICE_QUEUE_EVENTS = 1 << 2,
    DISPATCH_EVENTS = 1 << 3,
    EXECUTABLE_METADATA = 1 << 5,
    MEMORY_EVENTS = 1 << 7,
    COMMAND_REGION_EVENTS = 1 << 9,
};

int64_t next_id(void);  // For commands, buffers, programs and kernels.
Name *queue_name(Api api, int64_t device, int64_t queue);
