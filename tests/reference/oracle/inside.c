/* What the oracle needs of the library, and the public API has no way to ask for. */
#include "core/context.h"
#include "tape/node.h"

#include <string.h>

void split_small_jobs(tl_context *ctx);
void note_rules(tl_tape *tape);
bool was_recorded(int rule);

/* Lets small cases reach every thread. */
void split_small_jobs(tl_context *ctx) {
    ctx->grain = (tl_grain){.cycles = 1e-3};
}

static bool recorded[TL_RULE_COUNT];
static tl_status (*record)(tl_context *ctx, const tl_tape_entry *entry);

static tl_status note_and_record(tl_context *ctx, const tl_tape_entry *entry) {
    recorded[entry->rule] = true;
    return record(ctx, entry);
}

/* From now on, `was_recorded` tells which rules this new tape has met. */
void note_rules(tl_tape *tape) {
    memset(recorded, 0, sizeof recorded);
    record = tape->tracker.record;
    tape->tracker.record = note_and_record;
}

bool was_recorded(int rule) {
    return recorded[rule];
}
