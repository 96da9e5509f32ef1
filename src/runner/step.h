/* What an operator (operator.h) can ask of its step, which is one node being run.
 *
 * An operator runs outside any call, on a context that no other thread can enter. It computes with
 * public functions, or under a TL_CALL of its own, and can return at any point: the runner frees
 * what it made, and puts the node's name before the message. TL_REQUIRE, tl_check_dtype,
 * tl_check_rank, tl_resolve_axis, tl_tensor_new, tl_copy_elements, the views of tensor/view.h and
 * everything here work inside a call and outside. Whatever uses a frame (tl_check_input, tl_result,
 * tl_scratch, tl_defer) works only inside one.
 *
 * Inputs have any strides, zero and negative ones included, and may be empty. So may outputs. */
#ifndef TL_RUNNER_STEP_H
#define TL_RUNNER_STEP_H

#include "runner/attribute.h"
#include "runner/operator.h"
#include "runner/value.h"
#include "tensor/result.h"
#include "tensor/view.h"

/* A run holds its values in numbered slots. Slot 0 stays empty, for inputs that are left out. */
typedef struct tl_link {
    uint32_t slot;
    bool is_last; /* nothing reads the slot after this input, or at all after this output */
} tl_link;

/* A node of a model. */
typedef struct tl_instruction {
    const tl_operator *op;
    const tl_link *inputs, *outputs;
    const uint32_t *released; /* the slots to clear afterwards */
    uint32_t input_count, output_count, released_count, attribute_count;
    const tl_attribute *attributes;
    void *state;
    const char *name;
    int32_t opset;
    uint32_t number; /* among all the model's nodes */
} tl_instruction;

enum { TL_INLINE_TEMPS = 16 };

typedef struct tl_temps {
    struct tl_temps *previous;
    size_t count;
    tl_tensor *tensors[TL_INLINE_TEMPS];
} tl_temps;

struct tl_step {
    const tl_instruction *node;
    tl_value *slots;
    tl_context *ctx;
    struct tl_node_clock *clock; /* NULL unless the context is being profiled */
    tl_temps *temps;             /* the newest group */
    bool lacks_memory;           /* tl_temp returned NULL */
    bool is_blamed;              /* the message already names a node, of a subgraph */
};

/* The node's version of its domain, its operator's `code`, and what `open` made. */
static inline int32_t tl_opset(const tl_step *step) {
    return step->node->opset;
}

static inline int32_t tl_code(const tl_step *step) {
    return step->node->op->code;
}

static inline const void *tl_state(const tl_step *step) {
    return step->node->state;
}

/* Inputs. */

static inline size_t tl_in_count(const tl_step *step) {
    return step->node->input_count;
}

static inline bool tl_has_in(const tl_step *step, size_t index) {
    return index < tl_in_count(step) && step->node->inputs[index].slot != 0;
}

static inline const tl_value *tl_in_value(const tl_step *step, size_t index) {
    return &step->slots[index < tl_in_count(step) ? step->node->inputs[index].slot : 0];
}

/* NULL if it is left out. */
static inline const tl_tensor *tl_in(const tl_step *step, size_t index) {
    return tl_in_value(step, index)->tensor;
}

/* All the inputs as an array, which lasts until the operator returns. */
tl_status tl_in_all(tl_context *ctx, tl_step *step, const tl_tensor *const **tensors);

/* The elements of an integer input of rank 0 or 1, valid until the operator returns. */
tl_status tl_in_ints(tl_context *ctx, tl_step *step, size_t index, tl_ints *list);

/* The one element of an input of any rank. If it is left out, `*value` keeps its default. The first
 * takes integers and bool, and the second any dtype. */
tl_status tl_in_int(tl_context *ctx, const tl_step *step, size_t index, int64_t *value);
tl_status tl_in_float(tl_context *ctx, const tl_step *step, size_t index, double *value);

/* Whether the operator may write over an input: it is a dense tensor whose storage nothing else
 * uses, and this is its last reader. */
bool tl_owns_in(const tl_step *step, size_t index);

/* Sets the empty `*to` to an input's value, which it takes over if this is its last reader. */
tl_status tl_take_in(tl_context *ctx, tl_step *step, size_t index, tl_value *to);

/* Attributes. Their types were checked at load. Each lookup compares a few names. */

static inline const tl_attribute *tl_attr(const tl_step *step, const char *name) {
    return tl_find_attribute(step->node->attributes, step->node->attribute_count, name);
}

int64_t tl_attr_int(const tl_step *step, const char *name, int64_t fallback);
float tl_attr_float(const tl_step *step, const char *name, float fallback);
const char *tl_attr_text(const tl_step *step, const char *name, const char *fallback);
tl_dtype tl_attr_dtype(const tl_step *step, const char *name, tl_dtype fallback);
tl_ints tl_attr_ints(const tl_step *step, const char *name);
const tl_tensor *tl_attr_tensor(const tl_step *step, const char *name);

/* The index of a text among its declared alternatives, and 0 if it is not given. */
uint32_t tl_attr_choice(const tl_step *step, const char *name);

/* The attribute if the node has it, and otherwise the input, which later opsets made of it. */
tl_status tl_attr_or_in_ints(tl_context *ctx, tl_step *step, const char *name, size_t index,
                             tl_ints *list);

/* Turns an axis from -rank to rank - 1 into an index. */
tl_status tl_axis_index(tl_context *ctx, int64_t axis, size_t rank, size_t *index);

/* Intermediates, which last until the operator returns. */

/* An empty `result` or `out` parameter. There is no limit on their number. Past TL_INLINE_TEMPS it
 * is NULL if memory runs out, which a public function refuses and the runner reports rightly. */
tl_tensor **tl_temp(tl_step *step);

/* An uninitialised row-major tensor. */
tl_status tl_temp_new(tl_context *ctx, tl_step *step, tl_dtype dtype, const int64_t *shape,
                      size_t rank, tl_tensor **y);

/* Uninitialised memory, or NULL as from tl_allocate. */
void *tl_temp_bytes(tl_context *ctx, tl_step *step, size_t bytes);

/* Replaces `*x` by a copy unless it is NULL, or has this dtype and layout. */
tl_status tl_temp_as(tl_context *ctx, tl_step *step, const tl_tensor **x, tl_dtype dtype,
                     tl_layout layout);

/* For the runner: destroys them all. */
void tl_release_temps(tl_step *step);

/* Outputs. The operator must set each one that tl_wants_out, and may set the others. */

static inline size_t tl_out_count(const tl_step *step) {
    return step->node->output_count;
}

static inline bool tl_wants_out(const tl_step *step, size_t index) {
    return index < tl_out_count(step) && !step->node->outputs[index].is_last;
}

/* `index` is below the count. */
static inline tl_value *tl_out_value(tl_step *step, size_t index) {
    return &step->slots[step->node->outputs[index].slot];
}

/* The `result` or `out` parameter of an output. Past the count, it is a new tl_temp. */
static inline tl_tensor **tl_out(tl_step *step, size_t index) {
    return index < tl_out_count(step) ? &tl_out_value(step, index)->tensor : tl_temp(step);
}

/* The same, but if tl_owns_in(input), that is the destination. It must then have the output's dtype
 * and shape. tl_in still gives it. */
tl_tensor **tl_out_over(tl_step *step, size_t index, size_t input);

/* Sets an output to a new handle on `view`: an input, an intermediate, or a view of either. */
tl_status tl_out_view(tl_context *ctx, tl_step *step, size_t index, const tl_tensor *view);

/* Sets an output to an input's value, of any kind. */
tl_status tl_out_forward(tl_context *ctx, tl_step *step, size_t index, size_t input);

/* Sets an output to an uninitialised row-major tensor, for the operator to fill. */
tl_status tl_out_new(tl_context *ctx, tl_step *step, size_t index, tl_dtype dtype,
                     const int64_t *shape, size_t rank, tl_tensor **y);

#endif
