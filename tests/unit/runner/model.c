/* Running a model: its inputs and outputs, the promises, the profile, and sharing. */
#include "support/onnx.h"
#include "support/scratch_shm.h"

#include <string.h>

#define RUN_WITH(model, inputs, outputs) \
    tl_model_run(ctx, model, inputs, COUNT_OF(inputs), outputs, COUNT_OF(outputs))

#define SUM_AND_DIFFERENCE                                                                      \
    "input a f32[n, 2], b f32[n, ?]; sum = Add(a, b); less = Sub(a, b); output sum f32[n, 2], " \
    "less"

TEST(model, describes_itself) {
    const tl_model *model = MODEL("metadata \"author\" \"me\";" SUM_AND_DIFFERENCE);
    cr_assert(tl_model_input_count(model) == 2 && tl_model_output_count(model) == 2);
    const tl_model_port *b = tl_model_input_at(model, 1), *sum = tl_model_output_at(model, 0);
    cr_assert(strcmp(b->name, "b") == 0 && b->dtype == TL_F32 && b->rank == 2 && b->flags == 0);
    cr_assert(b->shape[0] == -1 && strcmp(b->dimensions[0], "n") == 0 && !b->dimensions[1]);
    cr_assert(strcmp(sum->name, "sum") == 0 && sum->shape[1] == 2);
    cr_assert(!tl_model_input_at(model, 2) && !tl_model_output_at(model, 2));
    cr_assert_str_eq(tl_model_metadata(model, "author"), "me");
    size_t keys = 0;
    for (; tl_model_metadata_key(model, keys) != NULL; keys++) {
        cr_assert_not_null(tl_model_metadata(model, tl_model_metadata_key(model, keys)));
    }
    cr_assert(keys >= 1 && !tl_model_metadata(model, "none"));

    model = MODEL("unread = Neg(x); Neg(x)");
    const tl_model_operator *neg = tl_model_operator_at(model, 0);
    cr_assert(strcmp(neg->name, "Neg") == 0 && neg->loaded == 2 && neg->optimized == 1);
    cr_assert_null(tl_model_operator_at(model, 1));
}

TEST(model, takes_and_gives_tensors_by_name) {
    const tl_model *model = MODEL(SUM_AND_DIFFERENCE);
    tl_model_input inputs[] = {{.name = "b", .tensor = TENSOR("f32[1, 1]{1}")},
                               {.name = "a", .tensor = TENSOR("f32[1, 2]{5, 7}")}};
    tl_model_output outputs[] = {{.name = "less"}};
    assert_ok(RUN_WITH(model, inputs, outputs));
    assert_values(keep(outputs[0].tensor), SHAPE(1, 2), VALUES(4, 6));

    outputs[0] = (tl_model_output){.name = "more"};
    assert_status(RUN_WITH(model, inputs, outputs), TL_ERR_NOT_FOUND,
                  "no output named \"more\": it has \"sum\", \"less\"");
    inputs[0].name = "a";
    assert_status(RUN_WITH(model, inputs, outputs), TL_ERR_ARGUMENT, "input \"a\" is given twice");
    assert_status(tl_model_run(ctx, NULL, NULL, 0, NULL, 0), TL_ERR_ARGUMENT, "model is NULL");
    assert_status(tl_model_run(ctx, model, NULL, 1, NULL, 0), TL_ERR_ARGUMENT, "inputs is NULL");
}

TEST(model, a_wrong_input_is_named_with_what_was_expected) {
    tl_tensor *a = TENSOR("f32[3, 2]{1}");
    assert_run_fails(TL_ERR_ARGUMENT, "input \"b\" is missing: expected f32 of shape [n, ?]",
                     SUM_AND_DIFFERENCE, a);
    assert_run_fails(TL_ERR_ARGUMENT, "input 2 is past the model's 2 inputs", SUM_AND_DIFFERENCE, a,
                     a, a);
    assert_run_fails(TL_ERR_DTYPE, "input \"b\" is i64, expected f32", SUM_AND_DIFFERENCE, a,
                     TENSOR("i64[3, 2]{1}"));
    assert_run_fails(TL_ERR_SHAPE, "input \"a\" has shape [3, 1], expected [n, 2]",
                     SUM_AND_DIFFERENCE, TENSOR("f32[3, 1]{1}"), a);
    assert_run_fails(TL_ERR_SHAPE, "input \"b\" has shape [2], expected [n, ?]", SUM_AND_DIFFERENCE,
                     a, TENSOR("f32[2]{1}"));

    tl_tape *tape;
    assert_ok(tl_tape_create(ctx, &tape));
    assert_run_fails(TL_ERR_UNSUPPORTED, "input \"b\" is tracked", SUM_AND_DIFFERENCE, a,
                     RESULT(tl_tape_watch, tape, a));
    tl_tape_destroy(tape);
}

TEST(model, takes_the_shapes_that_onnx_runtime_takes) {
    assert_gives("f32[3, 2]{2}", "input a f32[n, 2], b f32[n, 2]; Add(a, b)",
                 TENSOR("f32[3, 2]{1}"), TENSOR("f32[1, 2]{1}"));
    assert_gives("-7", "input rate i64[]; Neg(rate)", TENSOR("[7]"));
    assert_gives("7", "input rate i64[]; output rate", TENSOR("i64[1, 1]{7}"));
    assert_run_fails(TL_ERR_SHAPE, "has shape [2], expected []", "input rate i64[]; Neg(rate)",
                     TENSOR("[7, 7]"));
    assert_run_fails(TL_ERR_DTYPE, "is i64", "input a i64[], b f32[]; Neg(a)", TENSOR("[7]"),
                     TENSOR("[7]"));
}

static bool runs_operator(const tl_model *model, const char *name) {
    const tl_model_operator *used;
    for (size_t i = 0; (used = tl_model_operator_at(model, i)) != NULL; i++) {
        if (strcmp(used->name, name) == 0) {
            return used->optimized != 0;
        }
    }
    return false;
}

TEST(model, weights_that_are_listed_as_inputs_are_packed) {
    static const char text[] = "input x f32[1, 600], w f32; w = f32[600, 600]{1}; MatMul(x, w)";
    tl_tensor *x = TENSOR("f32[1, 600]{1}"), *w = TENSOR("f32[600, 1]{2}");
    const tl_model *model = MODEL(text);
    cr_assert(tl_model_input_count(model) == 1 && !runs_operator(model, "MatMul"));
    assert_same_bits(RUN_MODEL(model, x)[0], TENSOR("f32[1, 600]{600}"));
    const tl_model_input inputs[] = {{.tensor = x}, {.name = "w", .tensor = w}};
    tl_model_output outputs[] = {{0}};
    assert_status(RUN_WITH(model, inputs, outputs), TL_ERR_NOT_FOUND, "TL_MODEL_KEEP_DEFAULTS");

    model = onnx_model(ONNX_CASE(text), OPTIONS(tl_model_options, .flags = TL_MODEL_KEEP_DEFAULTS));
    cr_assert(runs_operator(model, "MatMul"));
    assert_values(RUN_MODEL(model, x, w)[0], SHAPE(1, 1), VALUES(1200));
    model = MODEL("input state f32; state = f32[600, 600]{0}; MatMul(state, f32[600, 601]{1})");
    cr_assert_eq(tl_model_input_count(model), 1);

    const uint64_t both = TL_MODEL_FREEZE_DEFAULTS | TL_MODEL_KEEP_DEFAULTS;
    tl_model *none;
    assert_status(tl_model_load_bytes(ctx, "", 0, OPTIONS(tl_model_options, .flags = both), &none),
                  TL_ERR_ARGUMENT, "both frozen and kept");
}

TEST(model, an_initializer_that_is_an_input_is_its_default) {
    static const char text[] = "input x f32, w f32[1]; w = [10.0]; Add(x, Neg(w))";
    tl_tensor *x = TENSOR("[1.0]");
    const tl_model *model = MODEL(text);
    cr_assert_eq(tl_model_input_at(model, 1)->flags, TL_PORT_HAS_DEFAULT);
    assert_values(RUN_MODEL(model, x, TENSOR("[3.0]"))[0], SHAPE(1), VALUES(-2));
    assert_values(RUN_MODEL(model, x)[0], SHAPE(1), VALUES(-9));
    const tl_model *frozen[] = {
        onnx_model(ONNX_CASE(text), OPTIONS(tl_model_options, .flags = TL_MODEL_FREEZE_DEFAULTS)),
        MODEL(formatted("ir 3; %s", text))};
    for (size_t i = 0; i < COUNT_OF(frozen); i++) {
        cr_assert_eq(tl_model_input_count(frozen[i]), 1);
        assert_values(RUN_MODEL(frozen[i], x)[0], SHAPE(1), VALUES(-9));
    }
}

TEST(model, outputs_are_contiguous_and_share_memory_with_nothing) {
    const tl_model *model = MODEL("input x f32; k = f32[2, 2]{5}; y = Neg(x); t = Transpose(y);"
                                  "z = Identity(y); output x, k, y, t, z");
    tl_tensor *x = RESULT(tl_contiguous, TENSOR("f32[2, 2]{1, 2, 3, 4}"));
    const double first[] = {2, 5, -2, -3, -2};
    for (int round = 0; round < 2; round++) {
        tl_tensor **ys = RUN_MODEL(model, x);
        for (size_t i = 0; i < COUNT_OF(first); i++) {
            cr_assert(tl_tensor_is_contiguous(ys[i]) && element(ys[i], 1) == first[i]);
            assert_ok(tl_fill(ctx, 99, ys[i]));
        }
    }
}

TEST(model, a_value_is_overwritten_only_by_its_last_reader) {
    tl_tensor *x = RESULT(tl_contiguous, TENSOR("[1.0, -2]"));
    assert_gives("[-1.0, 2]", "Neg(Reshape(x, [2]))", x);
    assert_gives("[0.0, 4]", "y = Neg(x); v = Reshape(y, [2]); Add(Abs(y), v)", x);
    assert_gives("[0.0, 4]", "y = Neg(x); s = SequenceConstruct(y); Add(Abs(y), SequenceAt(s, 0))",
                 x);
    assert_gives("[1.0, 4]", "y = Neg(x); Mul(y, y)", x);
}

TEST(model, given_outputs_may_be_the_inputs) {
    const tl_model *model =
        MODEL("input a f32, b f32; p = Identity(b); q = Identity(a); output p, q");
    tl_tensor *a = TENSOR("[1.0, 2]"), *b = scrambled(TENSOR("[3.0, 4]"), 1);
    const tl_model_input inputs[] = {{.tensor = a}, {.tensor = b}};
    tl_model_output outputs[] = {{.tensor = a}, {.tensor = b}};
    assert_ok(RUN_WITH(model, inputs, outputs));
    assert_values(a, SHAPE(2), VALUES(3, 4));
    assert_values(b, SHAPE(2), VALUES(1, 2));
}

TEST(model, a_failure_writes_no_output_and_draws_no_number) {
    const tl_model *model = MODEL("input x f32; p = Neg(x); q = RandomUniformLike(x); output p, q");
    const tl_model_input inputs[] = {{.tensor = TENSOR("[1.0, 2]")}};
    tl_tensor *first = TENSOR("[7.0, 7]");
    const struct {
        tl_tensor *second;
        tl_status status;
        const char *part;
    } cases[] = {
        {TENSOR("[0.0]"), TL_ERR_SHAPE, "for output \"q\" has shape [1], expected [2]"},
        {TENSOR("[0, 0]"), TL_ERR_DTYPE, "for output \"q\" is i64, expected f32"},
        {RESULT(tl_tensor_read_only, first), TL_ERR_READ_ONLY, "output \"q\" is read-only"},
        {first, TL_ERR_ARGUMENT, "are the same tensor"},
    };
    assert_ok(tl_context_seed(ctx, 1, 0));
    const tl_tensor *drawn = RUN_MODEL(model, inputs[0].tensor)[1];
    assert_ok(tl_context_seed(ctx, 1, 0));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tl_model_output outputs[] = {{.tensor = first}, {.tensor = cases[i].second}};
        assert_status(RUN_WITH(model, inputs, outputs), cases[i].status, cases[i].part);
        assert_values(first, SHAPE(2), VALUES(7, 7));
    }
    assert_same_bits(RUN_MODEL(model, inputs[0].tensor)[1], drawn);
    cr_assert_neq(element(RUN_MODEL(model, inputs[0].tensor)[1], 0), element(drawn, 0));
}

TEST(model, keeps_to_the_memory_limit_by_freeing_values) {
    enum { ELEMENTS = 1 << 18, BYTES = 4 * ELEMENTS };
    const char *chain = "x";
    for (int i = 0; i < 20; i++) {
        chain = formatted("CumSum(%s, 0)", chain);
    }
    const tl_model *model = MODEL(formatted("input x f32; %s", chain));
    const tl_model_input input = {.tensor = zeros(TL_F32, SHAPE(ELEMENTS))};
    for (uint64_t limit = 3 * BYTES / 2; limit <= 3 * (uint64_t)BYTES; limit *= 2) {
        tl_runtime *small;
        tl_context *context;
        assert_ok(
            tl_runtime_create(OPTIONS(tl_runtime_options, .memory_limit = limit), NULL, &small));
        assert_ok(tl_context_create(small, NULL, NULL, &context));
        tl_model_output output = {0};
        cr_assert_eq(tl_model_run(context, model, &input, 1, &output, 1),
                     limit < 2 * (uint64_t)BYTES ? TL_ERR_MEMORY : TL_OK);
        cr_assert(output.tensor != NULL || strstr(tl_context_error(context), "(CumSum)") != NULL);
        cr_assert_leq(live_counts(small).peak_bytes, limit);
        tl_tensor_destroy(output.tensor);
        tl_context_destroy(context);
        destroy_unleaked(small);
    }
}

#define NETWORK                                                                             \
    "input x f32[n, 256]; h = Tanh(MatMul(x, f32[256, 256]~1));"                            \
    "y = Loop<body={input i, c, v; w = Softmax(MatMul(v, f32[256, 256]~2)); output c, w}>(" \
    "3, , h)"

typedef struct trial {
    const tl_model *model;
    const tl_tensor *x, *expected;
} trial;

static trial new_trial(void) {
    trial made = {MODEL(NETWORK), TENSOR("f32[64, 256]~3"), NULL};
    made.expected = RUN_MODEL(made.model, made.x)[0];
    return made;
}

static tl_status try_run(tl_context *context, const tl_model *model, const trial *with) {
    tl_model_output output = {0};
    const tl_status status =
        tl_model_run(context, model, &(tl_model_input){.tensor = with->x}, 1, &output, 1);
    CHECK(status != TL_OK || memcmp(tl_tensor_data(output.tensor), tl_tensor_data(with->expected),
                                    (size_t)tl_tensor_count(with->expected) * sizeof(float)) == 0);
    tl_tensor_destroy(output.tensor);
    return status;
}

static void run_on_own_context(void *user, int number) {
    const trial *with = user;
    tl_context *context;
    CHECK(tl_context_create(runtime, OPTIONS(tl_context_options, .threads = (uint32_t)number + 1),
                            NULL, &context) == TL_OK);
    for (int round = 0; round < 5; round++) {
        CHECK_OK(context, try_run(context, with->model, with));
    }
    tl_context_destroy(context);
}

static void run_on_one_context(void *user, int number) {
    const trial *with = user;
    (void)number;
    for (int round = 0; round < 20; round++) {
        const tl_status status = try_run(ctx, with->model, with);
        CHECK(status == TL_OK || status == TL_ERR_BUSY);
    }
}

TEST(model, threads_run_one_model_to_the_same_bits) {
    trial with = new_trial();
    run_threads(4, run_on_own_context, &with);
    run_threads(4, run_on_one_context, &with);
    assert_gives_everywhere(with.expected, 1e-3, 1e-5, NETWORK, with.x);
}

static void run_inherited(void *user) {
    const trial *with = user;
    for (int round = 0; round < 2; round++) {
        CHECK_OK(ctx, try_run(ctx, with->model, with));
    }
    CHECK(tl_context_threads(ctx) == 2);
    tl_context_destroy(ctx);
}

TEST(model, a_forked_child_runs_it_on_an_inherited_context) {
    assert_ok(tl_context_set_threads(ctx, 2));
    trial with = new_trial();
    cr_assert_eq(run_child(run_inherited, &with), 0);
    assert_ok(try_run(ctx, with.model, &with));
}

TEST(model, is_profiled_by_node) {
    const trial with = new_trial();
    tl_node_profile_entry entry = {.size = sizeof entry};
    assert_ok(tl_profile_start(ctx));
    cr_assert_not(tl_profile_get_by_node(ctx, 0, &entry));
    const int64_t started = now_ns();
    for (int round = 0; round < 2; round++) {
        assert_ok(try_run(ctx, with.model, &with));
    }
    const uint64_t elapsed = (uint64_t)(now_ns() - started);
    RUN_ALL(
        "input x f32, c bool; other = If<then_branch={taken = Neg(x)}, else_branch={Abs(x)}>(c)",
        with.x, TENSOR("bool[]{1}"));
    drop_kept(); /* the profile outlasts the models */

    uint64_t total = 0, previous = UINT64_MAX, others = 0;
    double flops = 0;
    for (size_t i = 0; tl_profile_get_by_node(ctx, i, &entry); i++) {
        cr_assert_leq(entry.nanoseconds, previous);
        previous = entry.nanoseconds;
        const bool is_other = strcmp(entry.node, "other") == 0 || strcmp(entry.node, "taken") == 0;
        others += is_other;
        total += is_other ? 0 : entry.nanoseconds;
        flops += entry.flops;
        cr_assert((entry.flops != 0) == (entry.kernel != NULL));
        cr_assert(strcmp(entry.node, "w") != 0 || entry.calls == 6);
        cr_assert(strcmp(entry.node, "y") != 0 || strcmp(entry.operator_name, "Loop") == 0);
        cr_assert(strcmp(entry.operator_name, "Abs") != 0);
    }
    cr_assert(others == 2 && total > 0 && total <= elapsed);
    cr_assert_eq(flops, 2 * 4 * (2.0 * 64 * 256 * 256));
    assert_ok(tl_profile_start(ctx));
    cr_assert_not(tl_profile_get_by_node(ctx, 0, &entry));
}

static void open_and_run(void *user) {
    tl_context *context = context_beside(ctx);
    tl_model *model;
    CHECK_OK(context, tl_model_open(context, "net", NULL, &model));
    tl_live_counts counts = {.size = sizeof counts};
    CHECK(tl_runtime_live_counts(tl_context_runtime(context), &counts) == TL_OK);
    CHECK(counts.peak_bytes < sizeof(float) * 256 * 256 / 2);
    CHECK_OK(context, try_run(context, model, user));
    tl_model_destroy(model);
}

SHM_TEST(model, workers_open_one_packed_copy_by_name) {
    trial with = new_trial();
    tl_model *shared, *again;
    bool created = true;
    assert_status(tl_model_open(ctx, "net", NULL, &shared), TL_ERR_NOT_FOUND, "model_open: ");
    assert_status(tl_model_share(ctx, "net", with.model,
                                 SHARED_OPTIONS(.flags = TL_SHARED_PERSISTENT), &shared),
                  TL_ERR_UNSUPPORTED, "persistent");
    assert_ok(tl_model_share(ctx, "net", with.model, NULL, &shared));
    run_children(2, open_and_run, &with);
    assert_status(tl_model_share(ctx, "net", with.model, NULL, &again), TL_ERR_EXISTS, "net");
    assert_ok(tl_model_share(ctx, "net", with.model,
                             SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN, .created = &created),
                             &again));
    cr_assert_not(created);
    tl_model_destroy(shared);
    assert_ok(try_run(ctx, again, &with));
    cr_assert_eq(count_segments(ctx), 1);
    tl_model_destroy(again);
    cr_assert_eq(count_segments(ctx), 0);
}

/* Opens `packed` with another program. */
static tl_status open_with(const tl_bundle *packed, const tl_tensor *program, tl_model **model) {
    tl_bundle *bundle;
    assert_ok(tl_bundle_create(ctx, &bundle));
    for (size_t i = 0; i < tl_bundle_count(packed); i++) {
        tl_tensor *x;
        assert_ok(tl_bundle_get(ctx, packed, tl_bundle_name(packed, i), &x));
        assert_ok(tl_bundle_add(ctx, bundle, tl_bundle_name(packed, i), i == 0 ? program : x));
        tl_tensor_destroy(x);
    }
    const tl_status status = tl_model_from_packed(ctx, bundle, model);
    tl_bundle_destroy(bundle);
    return status;
}

TEST(model, a_damaged_program_is_refused_or_runs_safely) {
    const tl_model *original =
        MODEL("input x f32[n], c bool; y = Add(x, [1.0]);"
              "If<then_branch={Elu<alpha=0.5>(y)}, else_branch={output y}>(c)");
    tl_bundle *packed;
    tl_model *model;
    assert_ok(tl_model_packed(ctx, original, &packed));
    tl_tensor *program = RESULT(tl_contiguous, RESULT(tl_bundle_get, packed, "program"));
    const tl_model_input inputs[] = {{.tensor = TENSOR("[2.0]")}, {.tensor = TENSOR("bool[]{1}")}};
    assert_ok(open_with(packed, program, &model));
    assert_values(RUN_MODEL(keep_model(model), inputs[0].tensor, inputs[1].tensor)[0], SHAPE(1),
                  VALUES(3));
    unsigned char *bytes = tl_tensor_data_mut(program);
    size_t versions = 0;
    for (int64_t i = 0; i < tl_tensor_count(program); i++) {
        tl_tensor *cut;
        assert_ok(tl_tensor_slice(ctx, program, 0, 0, i, 1, &cut));
        cr_assert_neq(open_with(packed, cut, &model), TL_OK);
        tl_tensor_destroy(cut);
        for (unsigned bit = 1; bit < 256; bit *= 2) {
            bytes[i] ^= bit;
            tl_model_output outputs[] = {{0}};
            const tl_status status = open_with(packed, program, &model);
            versions += status == TL_ERR_VERSION;
            cr_assert(status != TL_ERR_MEMORY && (status == TL_OK) == (model != NULL));
            if (status == TL_OK && RUN_WITH(model, inputs, outputs) == TL_OK) {
                tl_tensor_destroy(outputs[0].tensor);
            }
            tl_model_destroy(model);
            bytes[i] ^= bit;
        }
    }
    cr_assert_gt(versions, 0);
    tl_bundle_destroy(packed);
    assert_ok(tl_bundle_create(ctx, &packed));
    assert_status(tl_model_from_packed(ctx, packed, &model), TL_ERR_FORMAT, "not a packed model");
    tl_bundle_destroy(packed);
}
