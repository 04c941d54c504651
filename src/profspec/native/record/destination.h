// The file that a recorder appends to. The program may close our descriptor and reuse its number,
// so each use checks that it is still the same file, and opens the path again if not.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

typedef struct {
    char *path;
    dev_t device;
    ino_t inode;
    bool hold;  // Keeping it open survives a rename or a change of user; not doing so lets thousands exist.
    int fd;  // The gauge reads this and `path` with no lock, to leave ours out of the program's count.
} Destination;

// Each returns 0 or an errno. Opening closes the file that it had, once the new one is open.
int destination_open(Destination *destination, const char *path, bool hold);
int destination_append(Destination *destination, const void *bytes, size_t length);
void destination_close(Destination *destination);
