// What is known of each live code object. An entry goes when its code object does, so no address is mistaken.
#pragma once

#include "cpython.h"

#include "record/names.h"
#include "sample/peek.h"

typedef struct {
    FunctionId function;
    StringId name;
    bool hidden;       // The interpreter's own glue.
    bool ours;         // Part of profspec.
    bool is_selector, is_asyncio;
    int first_traceable, units;
    int32_t lines[];  // For each code unit.
} Code;

// Under LOCK_BARRIER, and valid until it is released. NULL if the frame holds no live code object.
const Code *code_of(const Frame *frame, Read read);

extern uint32_t codes_epoch;  // With the GIL. Changes whenever a code object's address may have come to mean another.

// With the GIL. Calls nest. `code_of` may be used only while someone watches, as any open session does.
void codes_watch(bool watch);
