// Reads the stack of a thread that is running.
//
// A sampler that reads slowly, and discards what changed under it, favours the stacks that change least. So frames
// are read with plain loads wherever the memory is known to stay mapped: in a thread's data stack, whose chunks are
// freed behind LOCK_BARRIER, and on the C stack of a thread that has a track. Any other address is only peeked at.
#include "sample/stack.h"
#include "support/arenas.h"

enum { ATTEMPTS = 8, GENERATOR_LOOKS = 24, SNAPSHOT_BYTES = 1024, MAX_FRAMES_VISITED = 4 * MAX_STACK_DEPTH };

void glimpses_allow(bool allow) { arenas_hook(ARENAS_FOR_GLIMPSES, allow); }

// These reads race with their thread by design, and may find a C frame that has returned. What they give is checked
// before it is believed, so the sanitizers are told to look away from them, and from nothing else.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
__attribute__((no_sanitize("address", "thread"), noinline)) static void copy_moving(void *to, const void *from,
                                                                                    size_t length) {
    // Not memcpy, which they intercept. By words, since a pointer must not be torn.
    for (size_t at = 0; at < length; at += sizeof(uintptr_t)) {
        size_t piece = length - at < sizeof(uintptr_t) ? length - at : sizeof(uintptr_t);
        uintptr_t word = *(const volatile uintptr_t *)((const char *)from + at);
        memcpy((char *)to + at, &word, piece);
    }
}
#else
#define copy_moving memcpy
#endif

typedef struct {
    PyThreadState *thread;
    const Track *track;
    _PyStackChunk *chunk;
    // The top of the data stack, where frames come and go, copied at one moment.
    uintptr_t copied_from, copied_to;
    char copy[SNAPSHOT_BYTES];
} View;

static bool within(const void *address, size_t length, uintptr_t low, uintptr_t high) {
    return (uintptr_t)address >= low && (uintptr_t)address < high && high - (uintptr_t)address >= length;
}

static bool in_chunk(const _PyStackChunk *chunk, const void *address, size_t length) {
    size_t size = 0;
    if (chunk) copy_moving(&size, &chunk->size, sizeof size);
    return size && within(address, length, (uintptr_t)chunk->data, (uintptr_t)chunk + size);
}

static bool read_from(View *view, void *to, const void *address, size_t length) {
    if (within(address, length, view->copied_from, view->copied_to))
        return read_directly(to, view->copy + ((uintptr_t)address - view->copied_from), length);
    _PyStackChunk *previous = NULL;
    if (view->chunk) copy_moving(&previous, &view->chunk->previous, sizeof previous);
    if (in_chunk(previous, address, length)) view->chunk = previous;
    bool mapped = in_chunk(view->chunk, address, length) ||
                  within(address, length, (uintptr_t)view->thread, (uintptr_t)(view->thread + 1)) ||
                  (view->track && within(address, length, view->track->stack_low, view->track->stack_high));
    if (mapped) copy_moving(to, address, length);
    return mapped || peek(to, address, length);
}

// The main thread's stack only grows, so whatever was read from it once stays mapped.
static void note_stack_growth(const Track *track, const void *address) {
    uintptr_t low = track ? track->stack_low : 0;
    bool just_below = (uintptr_t)address < low && low - (uintptr_t)address < (512 << 10);  // Within the guard gap.
    if (just_below && track->stack_grows) ((Track *)track)->stack_low = (uintptr_t)address;
}

static bool find_innermost(View *view, Frame **innermost) {
    view->copied_from = view->copied_to = 0;
    view->chunk = RACY(view->thread->datastack_chunk);
    Frame **slot = thread_frame_slot(view->thread);
    if (!read_from(view, innermost, slot, sizeof *slot)) return false;
    if (in_chunk(view->chunk, *innermost, FRAME_HEADER_SIZE)) {
        uintptr_t to = (uintptr_t)*innermost + FRAME_HEADER_SIZE, bottom = (uintptr_t)view->chunk->data;
        uintptr_t from = to - bottom > SNAPSHOT_BYTES ? to - SNAPSHOT_BYTES : bottom;
        copy_moving(view->copy, (void *)from, to - from);
        view->copied_from = from;
        view->copied_to = to;
    }
    note_stack_growth(view->track, slot);
    return true;
}

static bool read_frame(View *view, const Frame *address, Frame *frame) {
    // The sample already belongs to this generator. If it has yielded since, see who resumes it next.
    for (int look = 0; look < GENERATOR_LOOKS; look++) {
        if ((uintptr_t)address % sizeof(void *) || !read_from(view, frame, address, FRAME_HEADER_SIZE)) return false;
        if (frame->previous || !frame_is_generators(frame)) break;
    }
    note_stack_growth(view->track, address);
    return true;
}

static bool attempt(View *view, bool last, StackMemo *memo, Glimpse *glimpse) {
    Frame *address, frame;
    if (!find_innermost(view, &address)) return false;
    int depth = 0;
    bool in_selector = false;
    glimpse->in_event_loop = false;
    for (int visited = 0; address && depth < MAX_STACK_DEPTH; address = frame.previous) {
        if (++visited > MAX_FRAMES_VISITED || !read_frame(view, address, &frame) || frame.previous == address)
            return false;
        FrameVerdict verdict = walk_frame(&frame, peek, &walked[depth]);
        if (verdict == FRAME_BROKEN) return false;
        // A generator is outermost only when C resumes it on a thread of its own, and then it is so every time.
        if (!frame.previous && (!frame_can_be_outermost(&frame) || (frame_is_generators(&frame) && !last))) return false;
        if (verdict != FRAME_TAKEN) continue;
        // asyncio's loop waits in a selector. A loop in C, as uvloop is, waits in the call from which it steps tasks.
        if (!depth)
            glimpse->in_event_loop = view->track && RACY(view->track->loop_instruction) == frame_instruction(&frame);
        if (depth++ == 1) glimpse->in_event_loop |= in_selector && code_of(&frame, peek)->is_asyncio;
        else if (depth == 1) in_selector = code_of(&frame, peek)->is_selector;
    }
    glimpse->stack = intern_walked(depth, address != NULL, memo);
    return true;
}

bool glimpse_thread(PyThreadState *thread, const Track *track, StackMemo *memo, Glimpse *glimpse) {
    View view;
    view.thread = thread;
    view.track = track;
    for (int tries = 1; tries <= ATTEMPTS; tries++)
        if (attempt(&view, tries == ATTEMPTS, memo, glimpse)) return true;
    return false;
}
