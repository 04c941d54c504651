// Redirects what loaded libraries import, by rewriting the addresses that the dynamic linker gave them.
// profspec's own module, libc and the allocator's library are left alone. The aarch64 part has never run.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    const char *name;
    void *hook;
    bool essential;  // The figures would be wrong if something else had redirected it.
    bool local;      // Not in the global scope: `real` is whatever the first importer was given.
    void *real;
    void *stand_in;  // The address that a non-PIE program gives the function. It leads through that program's slot.
} Import;

void *definition_of(const char *name);

// With the GIL. Each returns how many libraries have calls that something else has redirected, or that are locked.
int imports_redirect(Import *imports, size_t count);
int imports_restore(void);

void imports_catch_up(void);  // Redirects the libraries that were loaded since. On any thread, with no lock held.
