// Which runs keep their detail under `runs.slower_than`: the slow ones, and one typical run of each name.
// A nested run shares the fate of the run around it.
#pragma once

#include "record/recorder.h"

// In rising order of claim: what has two, takes the higher.
typedef enum { DROPPED = 1, UNDECIDED, KEPT } Verdict;

typedef struct {
    int64_t id, parent, start, end;  // `end` is INT64_MAX while it is open.
    StringId name;
    bool eligible;  // Neither discarded nor left out by `skip_first` or `one_in`.
    Verdict verdict;
} Candidate;

typedef struct {
    int64_t start, end;
} Window;

typedef struct {
    // Of this flush.
    Buffer candidates;
    Map by_id;
    int64_t newest_id, now;
    int64_t undecided_since;  // What ends after this may yet overlap a kept run.
    Buffer windows;           // Of the kept runs, sorted and merged.

    Map kept[2];  // Recent runs, for work that outlives its block. The newer generation is first.
    Map names_with_typical;
} Verdicts;

void verdicts_begin(Verdicts *verdicts);  // Adds the open runs.
void verdicts_add(Verdicts *verdicts, Candidate candidate);
// `hurry` chooses typical runs from the few there are. `force` also keeps every run that is still open.
void verdicts_decide(Verdicts *verdicts, int64_t slower_than, bool hurry, bool force);
Verdict verdict_of_run(Verdicts *verdicts, int64_t id);
Verdict verdict_of_time(const Verdicts *verdicts, int64_t start, int64_t end);
void verdicts_free(Verdicts *verdicts);
