/* If, Loop, Scan, sequences and optionals. */
#include "support/onnx.h"
#include "support/process.h"
#include "support/stack.h"

#include <pthread.h>

#define YES TENSOR("bool[]{1}")
#define NO TENSOR("bool[]{0}")

TEST(control, if_takes_one_branch_which_reads_outer_values) {
    static const char text[] = "input c bool, x f32; y = Neg(x);"
                               "z = If<then_branch={Abs(y)}, else_branch={output y}>(c); Add(z, y)";
    assert_gives("[0.0, 4]", text, YES, TENSOR("[1.0, -2]"));
    assert_gives("[-2.0, 4]", text, NO, TENSOR("[1.0, -2]"));
    assert_run_fails(TL_ERR_SHAPE, "(If): the condition has shape [2]", text, TENSOR("bool[2]{1}"),
                     TENSOR("[1.0]"));
    assert_load_fails(TL_ERR_FORMAT, "then_branch must have no inputs and 1 outputs",
                      "input c bool, x; If<then_branch={output x, c}, else_branch={output x}>(c)");
}

TEST(control, a_failure_names_the_innermost_node) {
    static const char text[] =
        "input c bool, x f32;"
        "If<then_branch={inner = Add(x, [1.0, 2])}, else_branch={output x}>(c)";
    assert_run_fails(TL_ERR_SHAPE, "model_run: node \"inner\" (Add): shapes do not broadcast", text,
                     YES, TENSOR("f32[3]{1}"));
}

#define DOUBLING                                                            \
    "Loop<body={input i i64[], c bool[], v; w = Add(v, v); d = Less(i, 4);" \
    "output d, w, i i64[], v f32[2]}>"

TEST(control, loop_ends_at_its_trip_count_or_condition) {
    static const char text[] =
        "input n i64, c bool, x f32; y, numbers, all = " DOUBLING "(n, c, x)";
    tl_tensor *x = TENSOR("[1.0, 3]");
    tl_tensor **ys = RUN_ALL(text, TENSOR("3"), YES, x);
    assert_values(ys[0], SHAPE(2), VALUES(8, 24));
    assert_values(ys[1], SHAPE(3), VALUES(0, 1, 2));
    assert_values(ys[2], SHAPE(3, 2), VALUES(1, 3, 2, 6, 4, 12));
    ys = RUN_ALL(text, TENSOR("1000000000000"), YES, x);
    assert_values(ys[0], SHAPE(2), VALUES(32, 96));
    assert_values(ys[1], SHAPE(5), VALUES(0, 1, 2, 3, 4));
    assert_gives("[32.0, 96]", "input x f32; y, a, b = " DOUBLING "(, , x); output y", x);

    ys = RUN_ALL(text, TENSOR("3"), NO, x);
    assert_values(ys[0], SHAPE(2), VALUES(1, 3));
    assert_same_bits(ys[1], zeros(TL_I64, SHAPE(0)));
    assert_same_bits(ys[2], zeros(TL_F32, SHAPE(0, 2)));
}

TEST(control, loop_never_overwrites_what_it_captures_or_swaps) {
    assert_gives("[-7.0]",
                 "input x f32; k = Neg(x); Loop<body={input i, c, v; w = Sub(v, Neg(k));"
                 "output c, w}>(6, , k)",
                 TENSOR("[1.0]"));
    tl_tensor **ys = RUN_ALL("input x f32; p, q = Loop<body={input i, c, a, b; s = Add(a, b);"
                             "output c, b, s}>(10, , Sub(x, x), Abs(x))",
                             TENSOR("[1.0]"));
    assert_values(ys[0], SHAPE(1), VALUES(55));
    assert_values(ys[1], SHAPE(1), VALUES(89));
}

TEST(control, loop_may_grow_what_it_carries_but_not_what_it_stacks) {
    static const char text[] =
        "input x f32; y, all = Loop<body={input i, c, v; w = Concat<axis=0>(v, x);"
        "output c, w, v}>(2, , x); output %s";
    assert_gives("[5.0, 5, 5]", formatted(text, "y"), TENSOR("[5.0]"));
    assert_run_fails(TL_ERR_SHAPE, "f32 [1] in one iteration, and f32 [2] in another",
                     formatted(text, "all"), TENSOR("[5.0]"));
    assert_load_fails(TL_ERR_FORMAT, "has 2 inputs and 2 outputs, expected 3 and 2",
                      "input x; Loop<body={input i, c; output c, i}>(2, , x)");
}

static void *cancel_soon(void *cancellation) {
    sleep_ns(10 * MILLISECONDS);
    tl_cancellation_cancel(cancellation);
    return NULL;
}

TEST(control, cancellation_ends_an_endless_loop) {
    tl_cancellation *cancellation;
    assert_ok(tl_cancellation_create(ctx, &cancellation));
    assert_ok(tl_context_set_cancellation(ctx, cancellation));
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, cancel_soon, cancellation), 0);
    assert_run_fails(TL_ERR_CANCELLED, "(Loop): the run was cancelled",
                     "input x f32; Loop<body={input i, c, v; w = Neg(v); output c, w}>(, , x)",
                     TENSOR("[1.0]"));
    pthread_join(thread, NULL);
    assert_ok(tl_context_set_cancellation(ctx, NULL));
    tl_cancellation_destroy(cancellation);
}

#define SUMS "body={input s, e; t = Add(s, e); output t, t}, num_scan_inputs=1"

TEST(control, scan_follows_its_axes_and_directions) {
    tl_tensor *start = TENSOR("[0.0, 10]"), *x = TENSOR("f32[2, 3]{1, 2, 3, 4, 5, 6}");
    static const char text[] =
        "input a f32, x f32; s, y = Scan<" SUMS ", scan_input_axes=[-1]%s>(a, x)";
    tl_tensor **ys = RUN_ALL(formatted(text, ""), start, x);
    assert_values(ys[0], SHAPE(2), VALUES(6, 25));
    assert_values(ys[1], SHAPE(3, 2), VALUES(1, 14, 3, 19, 6, 25));
    ys = RUN_ALL(formatted(text, ", scan_input_directions=[1], scan_output_axes=[1]"), start, x);
    assert_values(ys[1], SHAPE(2, 3), VALUES(3, 5, 6, 16, 21, 25));
    ys = RUN_ALL(formatted(text, ", scan_output_directions=[1]"), start, x);
    assert_values(ys[1], SHAPE(3, 2), VALUES(6, 25, 3, 19, 1, 14));
    assert_values(RUN(formatted(text, ""), start, zeros(TL_F32, SHAPE(2, 0))), SHAPE(2),
                  VALUES(0, 10));
    assert_load_fails(TL_ERR_FORMAT, "scan_output_axes has 2 items, expected 1",
                      formatted(text, ", scan_output_axes=[0, 0]"));
    assert_run_fails(
        TL_ERR_SHAPE, "lengths 2 and 3",
        "input a f32, b f32; Scan<body={input p, q; Add(p, q)}, num_scan_inputs=2>(a, b)", start,
        TENSOR("f32[3]{1}"));
}

TEST(control, scan_of_opset_8_has_a_batch_and_lengths) {
    tl_tensor *start = TENSOR("[0.0, 10]"), *x = TENSOR("f32[2, 3]{1, 2, 3, 4, 5, 6}");
    static const char text[] = "opset 8; input a f32, x f32; s, y = Scan<" SUMS "%s>(%s, a, x)";
    tl_tensor **ys = RUN_ALL(formatted(text, "", ""), start, x);
    assert_values(ys[0], SHAPE(2), VALUES(6, 25));
    assert_values(ys[1], SHAPE(2, 3), VALUES(1, 3, 6, 14, 19, 25));
    ys = RUN_ALL(formatted(text, ", directions=[1]", "[2, 1]"), start, x);
    assert_values(ys[0], SHAPE(2), VALUES(3, 14));
    assert_values(ys[1], SHAPE(2, 3), VALUES(2, 3, 0, 14, 0, 0));
    assert_run_fails(TL_ERR_ARGUMENT, "length is 4", formatted(text, "", "[4, 1]"), start, x);
    assert_run_fails(TL_ERR_SHAPE, "expected a batch of 2", formatted(text, "", "[1]"), start, x);
}

TEST(control, nesting_to_the_limit_fits_a_small_stack) {
    const char *text = "Neg(v)";
    for (int depth = 1; depth <= TL_MAX_MODEL_DEPTH + 1; depth++) {
        text = formatted(depth % 2 ? "Loop<body={input i, c, v; w = %s; output c, w}>(1, , v)"
                                   : "Scan<body={input v, e; %s}, num_scan_inputs=1>(v, [0])",
                         text);
        if (depth == TL_MAX_MODEL_DEPTH) {
            const message file = ONNX_BYTES(formatted("input v f32; %s", text));
            const tl_model_input input = {.tensor = TENSOR("[2.0]")};
            tl_model_output output = {0};
            tl_model *model;
            paint_stack();
            assert_ok(tl_model_load_bytes(ctx, file.data, file.size, NULL, &model));
            cr_assert_leq(stack_used(), MOST_STACK, "loading takes %zu", stack_used());
            paint_stack();
            assert_ok(tl_model_run(ctx, keep_model(model), &input, 1, &output, 1));
            cr_assert_leq(stack_used(), MOST_STACK, "running takes %zu", stack_used());
            assert_values(keep(output.tensor), SHAPE(1), VALUES(-2));
        }
    }
    assert_load_fails(TL_ERR_LIMIT, "TL_MAX_MODEL_DEPTH", formatted("input v f32; %s", text));
}

/* The tensors of the sequence that `text` makes of `s`, which is [1], [2, 3]. */
static const char *joined(const char *text) {
    return formatted("input x f32; s = SequenceConstruct(x, [2.0, 3]);"
                     "ConcatFromSequence<axis=0>(%s)",
                     text);
}

TEST(control, sequences_are_edited_by_position) {
    tl_tensor *x = TENSOR("[1.0]");
    assert_gives("[1.0, 2, 3, 9]", joined("SequenceInsert(s, [9.0])"), x);
    assert_gives("[1.0, 9, 2, 3]", joined("SequenceInsert(s, [9.0], -1)"), x);
    assert_gives("[1.0]", joined("SequenceErase(s)"), x);
    assert_gives("[2.0, 3, 1]", joined("SequenceInsert(SequenceErase(s, 0), SequenceAt(s, -2))"),
                 x);
    assert_gives("i64[]{1}", "SequenceLength(SequenceInsert(SequenceEmpty(), x))", x);
    assert_run_fails(TL_ERR_INDEX, "position 3 is out of range for a sequence of 2",
                     joined("SequenceInsert(s, x, 3)"), x);
    assert_run_fails(TL_ERR_INDEX, "position -3", joined("SequenceErase(s, -3)"), x);
    assert_run_fails(TL_ERR_INDEX, "of 0", joined("SequenceErase(SequenceEmpty())"), x);
    assert_run_fails(TL_ERR_DTYPE, "f32 cannot hold i64", joined("SequenceInsert(s, [1])"), x);
    assert_run_fails(TL_ERR_ARGUMENT, "input 0 is not a sequence", joined("x"), x);
    assert_run_fails(TL_ERR_ARGUMENT, "input 1 is not a tensor", joined("SequenceAt(s, s)"), x);
    assert_run_fails(TL_ERR_ARGUMENT, "input 0 is a sequence, expected a tensor", joined("Neg(s)"),
                     x);
}

TEST(control, a_tensor_splits_to_a_sequence) {
    tl_tensor *x = TENSOR("f32[2, 3]{1, 2, 3, 4, 5, 6}");
    assert_gives("f32[2, 1]{3, 6}", "SequenceAt(SplitToSequence<axis=1>(x, 2), 1)", x);
    assert_gives("f32[2, 2]{2, 3, 5, 6}", "SequenceAt(SplitToSequence<axis=-1>(x, [1, 0, 2]), 2)",
                 x);
    assert_gives("f32[3, 2]{1, 4, 2, 5, 3, 6}",
                 "ConcatFromSequence<axis=-1, new_axis=1>(SplitToSequence<keepdims=0>(x))", x);
    assert_run_fails(TL_ERR_SHAPE, "do not add up to 2", "SplitToSequence(x, [2, 1])", x);
    assert_run_fails(TL_ERR_ARGUMENT, "split is 0", "SplitToSequence(x, 0)", x);
}

TEST(control, sequences_pass_through_maps_and_loops) {
    tl_tensor *x = TENSOR("[1.0]");
    assert_gives("[2.0, 5, 10]",
                 joined("SequenceMap<body={input a, b, c; Add(Mul(a, b), c)}>(s, s, x)"), x);
    assert_run_fails(TL_ERR_SHAPE, "input 1 has 1 tensors, expected 2",
                     joined("SequenceMap<body={input a, b; Add(a, b)}>(s, SequenceErase(s))"), x);
    assert_gives(
        "[1.0, 2, 3, 1, 1, 1]",
        joined("Loop<body={input i, c, v; w = SequenceInsert(v, x); output c, w}>(3, , s)"), x);
}

TEST(control, sequences_go_in_and_out_of_a_model) {
    const tl_model *model = MODEL("input s seq(f32); t = SequenceInsert(s, [7.0]); output t, s");
    const tl_tensor *items[] = {TENSOR("[1.0, 2]"), TENSOR("[3.0]"), TENSOR("[4]")};
    tl_sequence *given;
    assert_status(tl_sequence_create(ctx, items, 3, &given), TL_ERR_DTYPE, "cannot hold i64");
    assert_ok(tl_sequence_create(ctx, items, 2, &given));
    tl_model_output outputs[2] = {0};
    assert_ok(tl_model_run(ctx, model, &(tl_model_input){.sequence = given}, 1, outputs, 2));
    cr_assert(tl_sequence_count(given) == 2 && tl_sequence_count(outputs[1].sequence) == 2);
    assert_values(tl_sequence_at(outputs[0].sequence, 2), SHAPE(1), VALUES(7));
    cr_assert_null(tl_sequence_at(outputs[0].sequence, 3));
    for (size_t i = 0; i < 2; i++) {
        assert_same_bits(tl_sequence_at(outputs[i].sequence, 0), items[0]);
        cr_assert_neq(tl_tensor_data(tl_sequence_at(outputs[i].sequence, 0)),
                      tl_tensor_data(items[0]));
        tl_sequence_destroy(outputs[i].sequence);
    }
    outputs[0].tensor = TENSOR("[0.0]");
    assert_status(tl_model_run(ctx, model, &(tl_model_input){.sequence = given}, 1, outputs, 1),
                  TL_ERR_ARGUMENT, "output \"t\" is a sequence");
    assert_status(tl_model_run(ctx, model, &(tl_model_input){.tensor = items[0]}, 1, NULL, 0),
                  TL_ERR_ARGUMENT, "input \"s\" is a tensor, expected a sequence");
    tl_sequence_destroy(given);
}

TEST(control, an_optional_may_be_absent) {
    static const char text[] = "input o optional(f32); If<then_branch={OptionalGetElement(o)},"
                               "else_branch={Identity([9.0])}>(OptionalHasElement(o))";
    assert_gives("[1.0]", text, TENSOR("[1.0]"));
    assert_gives("[9.0]", text);
    assert_gives("bool[]{0}", "OptionalHasElement(Optional())");
    assert_run_fails(TL_ERR_ARGUMENT, "absent", "input o optional(f32); OptionalGetElement(o)");
    cr_assert_null(RUN("input o optional(f32); Identity(o)"));
}
