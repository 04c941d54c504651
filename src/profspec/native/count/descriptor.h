// Descriptors that stay open in the program's own table. The program may close one and reuse its number,
// so each is recognised again before it is read or closed.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

// All zeros is closed.
typedef struct {
    bool open, apart;
    int fd;
    uint64_t device, inode, event;  // All perf events share one inode, and differ by `event`.
} Descriptor;

extern atomic_int descriptors_held;  // In the program's table.

// Takes over `fd`, which may be -1, and moves it above the numbers that programs expect, unless the calling thread
// has a table `apart`. False, with errno set and `fd` closed, if there is no room.
bool descriptor_keep(Descriptor *descriptor, int fd, bool is_event, bool apart);
bool descriptor_is_ours(const Descriptor *descriptor);
void descriptor_close(Descriptor *descriptor);
