// Turns a book's sums into records.
#pragma once

#include "memory/accounts.h"

enum { SITE_ROW_BYTES = 15 * 8 };

void rows_init(void);
// All that has changed in its book, if it has one. On any thread, with no lock. Only one call may be the `last`.
void rows_write(Recorder *recorder, bool last);
