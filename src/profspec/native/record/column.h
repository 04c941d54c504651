// Encodes one column as docs/bundle-format.md describes.
#pragma once

#include "support/buffer.h"

enum { PLAIN, SIGNED, RISING, STEPPING, REPEATING };

// Overwrites `values`, and uses `scratch`, which has room for as many.
void encode_column(Buffer *out, int64_t *values, int64_t *scratch, size_t count);
