/* The structs of a tape and of its nodes. */
#ifndef TL_TAPE_NODE_H
#define TL_TAPE_NODE_H

#include "tape/record.h"
#include "tape/rule_type.h"
#include "tape/sparse.h"
#include "tenlane/tape.h"

/* An input, a result or a kept tensor of a node. A tracked handle points to a result. */
typedef struct tl_variable {
    tl_tensor value; /* its dtype is 0 if it is absent, and it holds a reference to any storage */
    bool pinned;     /* it counts in its storage's `pins` */
    /* For a result, the sum so far. For an input, what the rule gave, until that is added. */
    tl_tensor *gradient;
    struct tl_variable *source; /* for a tracked input, the result that it was */
    bool watched;               /* it is the one result of a node with no rule */
    tl_sparse_term *sparse;     /* for a watched tensor, terms to add to `gradient` */
    /* For a result, its node if that can recompute it. For an input, the same if it is to be. */
    const tl_node *recomputer;
} tl_variable;

typedef struct tl_intermediates {
    size_t count;
    tl_tensor *tensors[TL_MAX_INTERMEDIATES];
} tl_intermediates;

struct tl_node {
    tl_node *earlier;
    const tl_rule *rule;   /* NULL for a watched tensor, and once the saved tensors are freed */
    const char *operation; /* static text */
    tl_node *next_watched; /* in its bucket */
    tl_intermediates *intermediates; /* while its rule runs */
    bool took_first_step;            /* of its rule, in the pass that has reached it */
    size_t input_count, output_count, kept_count;
    tl_variable variables[]; /* the inputs, the results and the kept; then come the attributes */
};

struct tl_tape {
    tl_tracker tracker; /* first, because the last tracked handle releases the block through it */
    const tl_context *owner;
    tl_node *last;

    /* The watched tensors, hashed by their first element's address. */
    tl_node **buckets;
    size_t bucket_count, watched_count;

    /* A backward pass that has begun and not ended: its loss, and the node that it has reached. */
    const tl_variable *loss;
    tl_node *reached;
    tl_variable seed; /* as an input whose source is the loss */
    bool retains, running;
};

static inline tl_variable *tl_outputs_of(tl_node *node) {
    return node->variables + node->input_count;
}

/* Adds the current call to the tape that tracks its inputs, and makes its results tracked. */
tl_status tl_record_node(tl_context *ctx, const tl_tape_entry *entry, const tl_rule *rule);

/* The variable of the watched tensor `x`, or NULL. */
tl_variable *tl_find_watched(const tl_tape *tape, const tl_tensor *x);

/* Sets `*out` to a tracked handle on `x`, which the tape watches from now on. */
tl_status tl_watch(tl_context *ctx, tl_tape *tape, const tl_tensor *x, tl_tensor **out);

/* Gives the node the saved inputs that it does not hold, until tl_drop_recomputed. It is a series
 * of public calls. */
tl_status tl_recompute_inputs(tl_context *ctx, tl_node *node);
void tl_drop_recomputed(tl_node *node);

/* Frees the results that the node has saved. */
void tl_forget_results(tl_node *node);

/* Frees what the node has saved, so that its rule cannot run again. */
void tl_forget_saved(tl_node *node);

/* Frees every node, and the tape's table of them. */
void tl_free_nodes(tl_tape *tape);

/* Whether the tape may write to a gradient, because nothing else can see its elements. */
bool tl_owns_gradient(const tl_tensor *gradient);

/* Replaces a variable's gradient by a copy in the variable's axis order, or sets it to zeros. */
tl_status tl_renew_gradient(tl_context *ctx, tl_variable *variable);

#endif
