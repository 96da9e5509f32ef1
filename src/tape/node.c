/* Recording nodes on a tape, saving their tensors, and freeing them. */
#include "tape/node.h"

#include "tensor/copy.h"

#include <string.h>

enum { FIRST_BUCKET_COUNT = 64 };

/* A smaller result is not worth computing twice. */
enum { MIN_RECOMPUTED_BYTES = 256 << 10 };

static void describe(tl_variable *variable, const tl_tensor *x) {
    if (x != NULL) {
        variable->value = *x;
        variable->value.storage = NULL;
        variable->value.data = NULL;
        variable->value.read_only = true;
        variable->value.tracker = NULL;
    }
}

static void hold(tl_variable *variable, const tl_tensor *x) {
    /* Relaxed, because the caller's own handle keeps the count above zero. */
    atomic_fetch_add_explicit(&x->storage->references, 1, memory_order_relaxed);
    variable->value.storage = x->storage;
    variable->value.data = x->data;
}

static void let_go(tl_variable *variable) {
    tl_storage *storage = variable->value.storage;
    if (variable->pinned) {
        /* Release pairs with the acquire in tl_is_pinned: the rule's reads come before a write. */
        atomic_fetch_sub_explicit(&storage->pins, 1, memory_order_release);
        variable->pinned = false;
    }
    if (storage != NULL) {
        tl_storage_release(storage);
        variable->value.storage = NULL;
        variable->value.data = NULL;
    }
}

/* Copies each element of `x` once, however it is broadcast. */
static tl_status save_copy(tl_context *ctx, tl_variable *variable, const tl_tensor *x) {
    TL_TRY(tl_check_lease(ctx, "an operand", x));
    tl_tensor distinct = *x;
    for (size_t axis = 0; axis < x->rank; axis++) {
        distinct.shape[axis] =
            x->strides[axis] == 0 ? tl_min_int(x->shape[axis], 1) : x->shape[axis];
    }
    tl_tensor *copy;
    TL_TRY(tl_duplicate(ctx, &distinct, x->dtype, TL_LAYOUT_ANY, &copy));
    for (size_t axis = 0; axis < x->rank; axis++) {
        variable->value.strides[axis] = x->strides[axis] == 0 ? 0 : copy->strides[axis];
    }
    hold(variable, copy);
    tl_tensor_destroy(copy);
    return TL_OK;
}

/* Only a watched tensor and its views are both tracked and in shared memory. A slot or a board's
 * version has a lease, and is copied so that its buffer can be reused. */
static bool is_shared_parameter(const tl_context *ctx, const tl_tensor *x) {
    const tl_foreign_memory *memory = &x->storage->foreign;
    return x->tracker == ctx->tracker && memory->inode != 0 && memory->release != NULL &&
           memory->lease == NULL;
}

static tl_status save(tl_context *ctx, tl_variable *variable, const tl_tensor *x) {
    tl_storage *storage = x->storage;
    if (storage->frozen || is_shared_parameter(ctx, x)) {
        hold(variable, x);
        return TL_OK;
    }
    if (storage->is_foreign) {
        return save_copy(ctx, variable, x);
    }
    hold(variable, x);
    /* Release pairs with the acquire in tl_is_pinned, so whoever sees a pin sees a name. */
    atomic_store_explicit(&storage->pinned_for, ctx->frame->operation, memory_order_relaxed);
    atomic_fetch_add_explicit(&storage->pins, 1, memory_order_release);
    variable->pinned = true;
    return TL_OK;
}

tl_status tl_recompute_inputs(tl_context *ctx, tl_node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        tl_variable *input = &node->variables[i];
        if (input->recomputer != NULL) {
            tl_tensor *again = NULL;
            TL_TRY(TL_CALL(ctx, "tape", tl_tensor_allocate(ctx, &input->value, &again)));
            hold(input, again);
            tl_status status = input->recomputer->rule->recompute(ctx, input->recomputer, again);
            tl_tensor_destroy(again);
            TL_TRY(status);
        }
    }
    return TL_OK;
}

void tl_drop_recomputed(tl_node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->variables[i].recomputer != NULL) {
            let_go(&node->variables[i]);
        }
    }
}

static size_t variable_count(const tl_node *node) {
    return node->input_count + node->output_count + node->kept_count;
}

void tl_forget_results(tl_node *node) {
    for (size_t i = 0; i < node->output_count; i++) {
        let_go(&tl_outputs_of(node)[i]);
    }
}

void tl_forget_saved(tl_node *node) {
    if (node->rule != NULL && node->rule->release != NULL) {
        node->rule->release(node);
    }
    node->rule = NULL;
    for (size_t i = 0; i < variable_count(node); i++) {
        let_go(&node->variables[i]);
    }
}

static void free_node(tl_node *node) {
    tl_forget_saved(node);
    for (size_t i = 0; i < variable_count(node); i++) {
        tl_tensor_destroy(node->variables[i].gradient);
        while (node->variables[i].sparse != NULL) {
            tl_drop_sparse_term(&node->variables[i].sparse);
        }
    }
    tl_release(node);
}

void tl_free_nodes(tl_tape *tape) {
    while (tape->last != NULL) {
        tl_node *node = tape->last;
        tape->last = node->earlier;
        free_node(node);
    }
    tl_tensor_destroy(tape->seed.gradient);
    tl_release((void *)tape->buckets);
}

static tl_node *new_node(tl_context *ctx, const tl_tape_entry *entry, size_t kept_count) {
    size_t count = entry->input_count + entry->result_count + kept_count;
    size_t bytes = sizeof(tl_node) + count * sizeof(tl_variable);
    tl_node *node = tl_allocate(ctx, bytes + entry->attribute_bytes);
    if (node != NULL) {
        memset(node, 0, bytes);
        node->operation = ctx->frame->operation;
        node->input_count = entry->input_count;
        node->output_count = entry->result_count;
        node->kept_count = kept_count;
        if (entry->attribute_bytes != 0) {
            memcpy(node->variables + count, entry->attributes, entry->attribute_bytes);
        }
    }
    return node;
}

static void append(tl_tape *tape, tl_node *node) {
    node->earlier = tape->last;
    tape->last = node;
}

static void track(tl_tape *tape, tl_variable *variable, tl_tensor *handle) {
    /* Relaxed, because the user's handle on the tape keeps the count above zero. */
    atomic_fetch_add_explicit(&tape->tracker.references, 1, memory_order_relaxed);
    handle->tracker = &tape->tracker;
    handle->variable = variable;
    handle->read_only = true;
}

static bool has_input(tl_node_set set, size_t index) {
    return (set & TL_INPUT(tl_min_size(index, TL_INPUT_BITS - 1))) != 0;
}

static bool has_output(tl_node_set set, size_t index) {
    return (set & TL_OUTPUT(tl_min_size(index, TL_OUTPUT_BITS - 1))) != 0;
}

static tl_status link_inputs(tl_context *ctx, const tl_tape_entry *entry, const tl_rule *rule,
                             tl_node *node) {
    for (size_t i = 0; i < entry->input_count; i++) {
        const tl_tensor *x = entry->inputs[i];
        describe(&node->variables[i], x);
        if (x != NULL && x->tracker == ctx->tracker) {
            TL_REQUIRE(ctx, !has_input(rule->constants, i), TL_ERR_UNSUPPORTED,
                       "tensor argument %zu is tracked, but has no gradient: detach it", i + 1);
            node->variables[i].source = x->variable;
        }
    }
    return TL_OK;
}

static tl_status save_tensors(tl_context *ctx, const tl_tape_entry *entry, const tl_rule *rule,
                              tl_node *node) {
    tl_node_set saves = rule->saves | (rule->also_saves != NULL ? rule->also_saves(node) : 0);
    for (size_t i = 0; i < node->input_count; i++) {
        if (entry->inputs[i] != NULL && has_input(saves, i)) {
            tl_variable *input = &node->variables[i];
            input->recomputer = input->source != NULL ? input->source->recomputer : NULL;
            TL_TRY(input->recomputer == NULL ? save(ctx, input, entry->inputs[i]) : TL_OK);
        }
    }
    for (size_t i = 0; i < node->output_count; i++) {
        const tl_tensor *y = has_output(saves, i) ? tl_entry_result(ctx, entry, i) : NULL;
        if (y != NULL) {
            TL_TRY(save(ctx, &tl_outputs_of(node)[i], y));
        }
    }
    tl_variable *kept = node->variables + variable_count(node);
    for (const tl_cleanup *cleanup = ctx->cleanups; cleanup != NULL; cleanup = cleanup->next) {
        if (tl_kept_by(cleanup) != NULL) {
            describe(--kept, tl_kept_by(cleanup));
            TL_TRY(save(ctx, kept, tl_kept_by(cleanup)));
        }
    }
    return tl_confirm_leases(ctx);
}

static bool is_floating(const tl_tensor *y) {
    return y != NULL && tl_is_float(y->dtype);
}

tl_status tl_record_node(tl_context *ctx, const tl_tape_entry *entry, const tl_rule *rule) {
    bool any_floating = false;
    for (size_t i = 0; !any_floating && i < entry->result_count; i++) {
        any_floating = is_floating(tl_entry_result(ctx, entry, i));
    }
    if (!any_floating) {
        return TL_OK;
    }
    size_t kept_count = 0;
    for (const tl_cleanup *cleanup = ctx->cleanups; cleanup != NULL; cleanup = cleanup->next) {
        kept_count += tl_kept_by(cleanup) != NULL;
    }
    tl_node *node = new_node(ctx, entry, kept_count);
    TL_TRY(tl_allocated(node));
    for (size_t i = 0; i < node->output_count; i++) {
        describe(&tl_outputs_of(node)[i], tl_entry_result(ctx, entry, i));
    }
    tl_status status = link_inputs(ctx, entry, rule, node);
    status = status == TL_OK ? save_tensors(ctx, entry, rule, node) : status;
    if (status != TL_OK) {
        free_node(node);
        return status;
    }

    tl_tape *tape = (tl_tape *)ctx->tracker;
    node->rule = rule;
    append(tape, node);
    tl_variable *first = tl_outputs_of(node);
    if (rule->can_recompute != NULL && tl_bytes(&first->value) >= MIN_RECOMPUTED_BYTES &&
        rule->can_recompute(node)) {
        first->recomputer = node;
    }
    for (size_t i = 0; i < node->output_count; i++) {
        tl_tensor *y = tl_entry_result(ctx, entry, i);
        if (is_floating(y)) {
            track(tape, &tl_outputs_of(node)[i], y);
        }
    }
    return TL_OK;
}

/* Fibonacci hashing. The count of buckets is a power of two. */
static tl_node **bucket_of(const tl_tape *tape, const tl_tensor *x) {
    uint64_t hash = (uint64_t)(uintptr_t)x->data * UINT64_C(0x9E3779B97F4A7C15);
    return &tape->buckets[(hash >> 32) & (tape->bucket_count - 1)];
}

tl_variable *tl_find_watched(const tl_tape *tape, const tl_tensor *x) {
    tl_node *node = tape->watched_count != 0 ? *bucket_of(tape, x) : NULL;
    for (; node != NULL; node = node->next_watched) {
        const tl_tensor *watched = &node->variables[0].value;
        if (watched->storage == x->storage && tl_is_same_view(watched, x)) {
            return &node->variables[0];
        }
    }
    return NULL;
}

static void add_to_bucket(tl_tape *tape, tl_node *node) {
    tl_node **bucket = bucket_of(tape, &node->variables[0].value);
    node->next_watched = *bucket;
    *bucket = node;
}

static tl_status grow_buckets(tl_context *ctx, tl_tape *tape) {
    tl_node **old = tape->buckets;
    size_t old_count = tape->bucket_count;
    size_t count = old_count != 0 ? 2 * old_count : FIRST_BUCKET_COUNT;
    tl_node **buckets = (tl_node **)tl_allocate(ctx, count * sizeof(tl_node *));
    TL_TRY(tl_allocated((void *)buckets));
    memset((void *)buckets, 0, count * sizeof(tl_node *));
    tape->buckets = buckets;
    tape->bucket_count = count;
    for (size_t i = 0; i < old_count; i++) {
        for (tl_node *node = old[i], *next; node != NULL; node = next) {
            next = node->next_watched;
            add_to_bucket(tape, node);
        }
    }
    tl_release((void *)old);
    return TL_OK;
}

/* The node references the storage, so that no other tensor can come to have its address. */
static tl_status add_watched(tl_context *ctx, tl_tape *tape, const tl_tensor *x,
                             tl_variable **variable) {
    if (tape->watched_count == tape->bucket_count) {
        TL_TRY(grow_buckets(ctx, tape));
    }
    tl_node *node = new_node(ctx, &(tl_tape_entry){.result_count = 1}, 0);
    TL_TRY(tl_allocated(node));
    *variable = &node->variables[0];
    describe(*variable, x);
    hold(*variable, x);
    (*variable)->watched = true;
    append(tape, node);
    add_to_bucket(tape, node);
    tape->watched_count++;
    return TL_OK;
}

tl_status tl_watch(tl_context *ctx, tl_tape *tape, const tl_tensor *x, tl_tensor **out) {
    tl_variable *variable = tl_find_watched(tape, x);
    if (variable == NULL) {
        TL_TRY(add_watched(ctx, tape, x, &variable));
    }
    TL_TRY(tl_tensor_handle(ctx, x, out));
    track(tape, variable, *out);
    return TL_OK;
}

bool tl_owns_gradient(const tl_tensor *gradient) {
    /* Acquire orders the reads of an owner that has gone before the tape's writes. */
    return atomic_load_explicit(&gradient->storage->references, memory_order_acquire) == 1 &&
           !gradient->storage->is_foreign && !gradient->read_only &&
           !tl_may_overlap_itself(gradient);
}

tl_status tl_renew_gradient(tl_context *ctx, tl_variable *variable) {
    tl_tensor description = variable->value;
    tl_set_layout_like(&description, &variable->value);
    tl_tensor *renewed;
    TL_TRY(tl_tensor_allocate(ctx, &description, &renewed));
    if (variable->gradient != NULL) {
        tl_copy_elements(ctx, variable->gradient, renewed);
    } else {
        tl_fill_elements(ctx, 0, renewed);
    }
    tl_tensor_destroy(variable->gradient);
    variable->gradient = renewed;
    return TL_OK;
}
