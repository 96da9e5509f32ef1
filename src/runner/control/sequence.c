/* The operators on sequences. A sequence holds handles, so none of them but the last copies. */
#include "runner/step.h"
#include "tenlane/move.h"

static tl_status sequence_in(tl_context *ctx, const tl_step *step, const tl_sequence **sequence) {
    *sequence = tl_in_value(step, 0)->sequence;
    TL_REQUIRE(ctx, *sequence != NULL, TL_ERR_ARGUMENT, "input 0 is not a sequence");
    for (size_t i = 1; i < tl_in_count(step); i++) {
        TL_REQUIRE(ctx, tl_in(step, i) != NULL || !tl_has_in(step, i), TL_ERR_ARGUMENT,
                   "input %zu is not a tensor", i);
    }
    return TL_OK;
}

/* The position in input `index`, or else `last`, which is the highest one allowed. */
static tl_status position_in(tl_context *ctx, const tl_step *step, size_t index, size_t count,
                             int64_t last, size_t *position) {
    int64_t given = last;
    TL_TRY(tl_in_int(ctx, step, index, &given));
    TL_REQUIRE(ctx, given >= -(int64_t)count && given <= last && last >= 0, TL_ERR_INDEX,
               "position %" PRId64 " is out of range for a sequence of %zu", given, count);
    *position = (size_t)(given < 0 ? given + (int64_t)count : given);
    return TL_OK;
}

static tl_status construct(tl_context *ctx, tl_step *step) {
    tl_sequence **out = &tl_out_value(step, 0)->sequence;
    TL_TRY(tl_sequence_new(ctx, out));
    for (size_t i = 0; i < tl_in_count(step); i++) {
        TL_TRY(tl_sequence_insert(ctx, *out, i, tl_in(step, i)));
    }
    return TL_OK;
}

static tl_status length(tl_context *ctx, tl_step *step) {
    const tl_sequence *sequence = NULL;
    TL_TRY(sequence_in(ctx, step, &sequence));
    tl_tensor *y = NULL;
    TL_TRY(tl_out_new(ctx, step, 0, TL_I64, NULL, 0, &y));
    *(int64_t *)y->data = (int64_t)sequence->count;
    return TL_OK;
}

static tl_status at(tl_context *ctx, tl_step *step) {
    const tl_sequence *sequence = NULL;
    size_t position = 0;
    TL_TRY(sequence_in(ctx, step, &sequence));
    TL_TRY(position_in(ctx, step, 1, sequence->count, (int64_t)sequence->count - 1, &position));
    return tl_out_view(ctx, step, 0, sequence->items[position]);
}

/* Makes the output the input sequence, to change. Its last reader takes it over, so appending in a
 * loop takes constant time. */
static tl_status edit(tl_context *ctx, tl_step *step, tl_sequence **sequence) {
    TL_TRY(tl_out_forward(ctx, step, 0, 0));
    TL_TRY(tl_own_sequence(ctx, tl_out_value(step, 0)));
    *sequence = tl_out_value(step, 0)->sequence;
    return TL_OK;
}

static tl_status insert(tl_context *ctx, tl_step *step) {
    const tl_sequence *old = NULL;
    tl_sequence *sequence = NULL;
    size_t position = 0;
    TL_TRY(sequence_in(ctx, step, &old));
    TL_TRY(position_in(ctx, step, 2, old->count, (int64_t)old->count, &position));
    TL_TRY(edit(ctx, step, &sequence));
    return tl_sequence_insert(ctx, sequence, position, tl_in(step, 1));
}

static tl_status erase(tl_context *ctx, tl_step *step) {
    const tl_sequence *old = NULL;
    tl_sequence *sequence = NULL;
    size_t position = 0;
    TL_TRY(sequence_in(ctx, step, &old));
    TL_TRY(position_in(ctx, step, 1, old->count, (int64_t)old->count - 1, &position));
    TL_TRY(edit(ctx, step, &sequence));
    tl_tensor **place = sequence->items + position;
    tl_tensor_destroy(*place);
    memmove(place, place + 1, (--sequence->count - position) * sizeof(tl_tensor *));
    return TL_OK;
}

/* `split` is a list of sizes, or one size for every part but the last, or by default 1. */
static tl_status split(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    size_t axis = 0;
    tl_ints sizes;
    TL_TRY(tl_axis_index(ctx, tl_attr_int(step, "axis", 0), x->rank, &axis));
    TL_TRY(tl_in_ints(ctx, step, 1, &sizes));
    const bool is_list = sizes.items != NULL && tl_in(step, 1)->rank == 1;
    const bool drops_axis = sizes.items == NULL && tl_attr_int(step, "keepdims", 1) == 0;
    const int64_t each = sizes.items != NULL && !is_list ? sizes.items[0] : 1;
    TL_REQUIRE(ctx, each > 0, TL_ERR_ARGUMENT, "split is %" PRId64 ", expected 1 or more", each);
    tl_sequence **out = &tl_out_value(step, 0)->sequence;
    TL_TRY(tl_sequence_new(ctx, out));
    int64_t left = x->shape[axis];
    size_t i = 0;
    for (; is_list ? i < sizes.count : left > 0; i++) {
        const int64_t size = is_list ? sizes.items[i] : tl_min_int(each, left);
        if (size < 0 || size > left) {
            break;
        }
        const tl_tensor part = drops_axis ? tl_selected(x, axis, x->shape[axis] - left)
                                          : tl_sliced(x, axis, x->shape[axis] - left, size, 1);
        TL_TRY(tl_sequence_insert(ctx, *out, i, &part));
        left -= size;
    }
    TL_REQUIRE(ctx, left == 0 && (!is_list || i == sizes.count), TL_ERR_SHAPE,
               "the sizes in split do not add up to %" PRId64, x->shape[axis]);
    return TL_OK;
}

static tl_status concatenate(tl_context *ctx, tl_step *step) {
    const tl_sequence *sequence = NULL;
    TL_TRY(sequence_in(ctx, step, &sequence));
    TL_REQUIRE(ctx, sequence->count != 0, TL_ERR_SHAPE, "the sequence is empty");
    const bool stacks = tl_attr_int(step, "new_axis", 0) != 0;
    size_t axis = 0;
    TL_TRY(
        tl_axis_index(ctx, tl_attr_int(step, "axis", 0), sequence->items[0]->rank + stacks, &axis));
    return (stacks ? tl_stack : tl_concatenate)(ctx, (const tl_tensor *const *)sequence->items,
                                                sequence->count, (int32_t)axis, tl_out(step, 0));
}

const tl_operator tl_sequence_operators[] = {
    TL_OPERATOR("SequenceEmpty", construct, 0, 0, .attributes = "dtype:d"),
    TL_OPERATOR("SequenceConstruct", construct, 1, TL_MANY),
    TL_OPERATOR("SequenceLength", length, 1, 1, .flags = TL_ANY_VALUES),
    TL_OPERATOR("SequenceAt", at, 2, 2, .flags = TL_ANY_VALUES),
    TL_OPERATOR("SequenceInsert", insert, 2, 3, .flags = TL_ANY_VALUES),
    TL_OPERATOR("SequenceErase", erase, 1, 2, .flags = TL_ANY_VALUES),
    TL_OPERATOR("SplitToSequence", split, 1, 2, .attributes = "axis:i keepdims:i"),
    TL_OPERATOR("ConcatFromSequence", concatenate, 1, 1, .flags = TL_ANY_VALUES,
                .attributes = "axis:i! new_axis:i"),
    {0},
};
