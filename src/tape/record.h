/* What a differentiable operation does to be recorded. It is the only part of the tape that a
 * program links if it does not train. tensor/check.h refuses tracked inputs to other operations. */
#ifndef TL_TAPE_RECORD_H
#define TL_TAPE_RECORD_H

#include "tape/rules.h"
#include "tensor/result.h"

/* A call, as its rule (tape/rule.h) will see it. */
typedef struct tl_tape_entry {
    tl_rule_name rule;
    /* The caller's own handles, of which any may be NULL. They must include every floating
     * tensor that the call reads: see also tl_rule's `constants`. */
    const tl_tensor *const *inputs;
    size_t input_count;
    /* The `result` or `out` parameters that can be floating, of which any may be NULL. Or else an
     * array of new handles. */
    tl_tensor **const *results;
    tl_tensor **result_array;
    size_t result_count;
    /* Plain data, which the tape copies. */
    const void *attributes;
    size_t attribute_bytes;
} tl_tape_entry;

#define TL_INPUTS(...)                                 \
    .inputs = (const tl_tensor *const[]){__VA_ARGS__}, \
    .input_count = sizeof((const tl_tensor *const[]){__VA_ARGS__}) / sizeof(tl_tensor *)
#define TL_RESULTS(...)                             \
    .results = (tl_tensor * *const[]){__VA_ARGS__}, \
    .result_count = sizeof((tl_tensor **const[]){__VA_ARGS__}) / sizeof(tl_tensor **)
#define TL_ATTRIBUTES(...) .attributes = &(__VA_ARGS__), .attribute_bytes = sizeof(__VA_ARGS__)

/* TL_CALL for a differentiable operation. After `body` come its rule and the other fields of its
 * entry, which are evaluated only once `body` has succeeded on a tracked input:
 *     return TL_RECORDED(ctx, "softmax", softmax(ctx, x, axis, result), TL_RULE_SOFTMAX,
 *                        TL_INPUTS(x), TL_RESULTS(result), TL_ATTRIBUTES(axis));
 * Recording can fail, and then destroys the results. So state that the operation updates (see
 * tl_check_state) is written by a cleanup, on success. */
#define TL_RECORDED(ctx, operation, body, ...)                                       \
    (!tl_enter(ctx, operation) ? tl_refusal(ctx)                                     \
     : ((ctx)->has_rule = true, (ctx)->outcome = (body), tl_needs_recording(ctx))    \
         ? tl_leave(ctx, tl_record_call(ctx, &(tl_tape_entry){.rule = __VA_ARGS__})) \
         : tl_leave(ctx, (ctx)->outcome))

/* The same for TL_CALL_OUT. `out` is the entry's one result. */
#define TL_RECORDED_OUT(ctx, operation, out, body, ...)                                 \
    ((out) != NULL ? (void)(*(out) = NULL) : (void)0,                                   \
     TL_RECORDED(ctx, operation,                                                        \
                 (out) != NULL ? (body) : tl_fail(ctx, TL_ERR_ARGUMENT, "out is NULL"), \
                 __VA_ARGS__, TL_RESULTS(out)))

/* Whether an input that the call has checked so far is tracked. */
static inline bool tl_is_recording(const tl_context *ctx) {
    return ctx->tracker != NULL;
}

static inline bool tl_needs_recording(const tl_context *ctx) {
    return __builtin_expect(tl_is_recording(ctx), 0) && ctx->outcome == TL_OK;
}

/* If the call is being recorded, has the tape save `tensor` too, for tl_kept. It may be a temporary
 * or a view of one, but not scratch, and may be filled later. Call it in the outermost frame. */
tl_status tl_keep(tl_context *ctx, const tl_tensor *tensor);

/* The rest is for TL_RECORDED and tape/node.c. */
tl_status tl_record_call(tl_context *ctx, const tl_tape_entry *entry);

/* The tensor that a cleanup of the frame holds for tl_keep, or NULL. */
const tl_tensor *tl_kept_by(const tl_cleanup *cleanup);

/* Result `index` of the call, which the frame may not have delivered yet, or NULL. */
tl_tensor *tl_entry_result(const tl_context *ctx, const tl_tape_entry *entry, size_t index);

#endif
