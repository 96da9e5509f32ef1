/* Finding each value's last reader, as the bodies of a program are decoded in order. */
#ifndef TL_RUNNER_PROGRAM_LIFETIMES_H
#define TL_RUNNER_PROGRAM_LIFETIMES_H

#include "runner/model.h"

typedef struct tl_lifetime {
    /* The last node of the value's own body that reads it, even if only in a subgraph, or else the
     * one that makes it. It is NULL for an input that nothing reads, and for an output. */
    tl_instruction *last_node;
    tl_link *last_link; /* NULL unless one link alone is the last to need the value */
    uint32_t depth;     /* of its body, from 1; or 0 for a constant */
    bool is_in_scope;
} tl_lifetime;

typedef struct tl_lifetimes {
    tl_lifetime *values;
    uint32_t depth;
    /* The node that is being decoded at each depth, or NULL once that body is at its outputs. */
    tl_instruction *current[TL_MAX_MODEL_DEPTH + 2];
} tl_lifetimes;

/* Notes that the current node makes a value, by `link`, or that the body takes it if that is NULL.
 */
void tl_note_made(tl_lifetimes *all, uint32_t slot, tl_link *link);

/* Notes that the current node, or the body's list of outputs, reads a value that is in scope. */
void tl_note_read(tl_lifetimes *all, tl_link *link);

/* Takes the body's values out of scope, and sets each `is_last` and list of released slots. */
tl_status tl_end_lifetimes(tl_context *ctx, tl_lifetimes *all, tl_arena *arena,
                           const tl_body *body);

#endif
