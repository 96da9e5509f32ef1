/* LinearAttention: a recurrence on one matrix for each head of the keys, in f32. */
#include "core/parallel.h"
#include "runner/layers/attention.h"

enum { QUERY, KEY, VALUE, PAST_STATE, DECAY, BETA };

/* In the order of update_rule's alternatives. */
enum { GATED_DELTA, LINEAR, GATED, DELTA };

/* All but the state are `[B, H, T, E]`, and their rows are contiguous or broadcast. */
typedef struct recurrence {
    tl_tensor query, key, value, y;
    tl_tensor decay, beta; /* the dtype of each is 0 if the rule has none */
    tl_tensor state;       /* row-major */
    float scale;
    tl_thread_scratch scratch;
} recurrence;

static float *row_of(const tl_tensor *x, int64_t batch, int64_t head, int64_t token) {
    return (float *)x->data + batch * x->strides[0] + head * x->strides[1] + token * x->strides[2];
}

/* `y += weight * x`. The blocks of a fixed length are what lets -O2 vectorise it. */
static void add_scaled(size_t count, float weight, const float *restrict x, float *restrict y) {
    enum { BLOCK = 8 };
    for (; count >= BLOCK; count -= BLOCK, x += BLOCK, y += BLOCK) {
        for (size_t i = 0; i < BLOCK; i++) {
            y[i] += weight * x[i];
        }
    }
    for (size_t i = 0; i < count; i++) {
        y[i] += weight * x[i];
    }
}

/* The row vector `x` times the state. */
static void read_state(size_t rows, size_t columns, const float *x, const float *state, float *y) {
    memset(y, 0, columns * sizeof *y);
    for (size_t row = 0; row < rows; row++) {
        add_scaled(columns, x[row], state + row * columns, y);
    }
}

static void advance(const recurrence *job, int64_t batch, int64_t head, int64_t token,
                    float *correction) {
    const size_t rows = (size_t)job->state.shape[2], columns = (size_t)job->state.shape[3];
    const float *key = row_of(&job->key, batch, head, token);
    const float *value = row_of(&job->value, batch, head, token);
    float *state = row_of(&job->state, batch, head, 0);
    for (size_t row = 0; row < rows && job->decay.dtype != 0; row++) {
        const float decay =
            row_of(&job->decay, batch, head, token)[(int64_t)row * job->decay.strides[3]];
        for (size_t column = 0; column < columns; column++) {
            state[row * columns + column] *= decay;
        }
    }
    if (job->beta.dtype != 0) {
        const float beta = *row_of(&job->beta, batch, head, token);
        read_state(rows, columns, key, state, correction);
        for (size_t column = 0; column < columns; column++) {
            correction[column] = beta * (value[column] - correction[column]);
        }
        value = correction;
    }
    for (size_t row = 0; row < rows; row++) {
        add_scaled(columns, key[row], value, state + row * columns);
    }
    const int64_t group = job->query.shape[TL_HEADS] / job->key.shape[TL_HEADS];
    for (int64_t reader = head * group; reader < (head + 1) * group; reader++) {
        float *y = row_of(&job->y, batch, reader, token);
        read_state(rows, columns, row_of(&job->query, batch, reader, token), state, y);
        for (size_t column = 0; column < columns; column++) {
            y[column] *= job->scale;
        }
    }
}

static void run_heads(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const recurrence *job = argument;
    const int64_t heads = job->key.shape[TL_HEADS];
    for (int64_t item = (int64_t)begin; item < (int64_t)end; item++) {
        for (int64_t token = 0; token < job->key.shape[TL_TOKENS]; token++) {
            advance(job, item / heads, item % heads, token, tl_scratch_of(job->scratch, thread));
        }
    }
}

static tl_status run(tl_context *ctx, recurrence *job) {
    const int64_t *shape = job->state.shape;
    TL_TRY(tl_scratch_per_thread(ctx, (size_t)shape[3] * sizeof(float), &job->scratch));
    tl_parallel(ctx, (size_t)(shape[0] * shape[1]),
                (double)job->key.shape[TL_TOKENS] * (double)(shape[2] * shape[3]), run_heads, job);
    return TL_OK;
}

static tl_status check(tl_context *ctx, tl_step *step) {
    const uint32_t rule = tl_attr_choice(step, "update_rule");
    TL_REQUIRE(ctx,
               tl_has_in(step, DECAY) == (rule == GATED || rule == GATED_DELTA) &&
                   tl_has_in(step, BETA) == (rule == DELTA || rule == GATED_DELTA),
               TL_ERR_ARGUMENT, "exactly the gated rules take decay, and the delta rules beta");
    const int64_t groups = tl_attr_int(step, "kv_num_heads", 0);
    TL_REQUIRE(ctx, groups > 0 && tl_attr_int(step, "q_num_heads", 0) % groups == 0,
               TL_ERR_UNSUPPORTED, "q_num_heads that is not a multiple of kv_num_heads");
    return TL_OK;
}

static tl_status read_heads(tl_context *ctx, tl_step *step, size_t index, const char *name,
                            int64_t heads, tl_tensor *view) {
    TL_TRY(tl_check_dtype(ctx, name, tl_in(step, index)->dtype, TL_FLOATS & ~TL_ONLY(TL_F64)));
    TL_TRY(tl_in_as(ctx, step, index, TL_F32, TL_LAYOUT_ADJACENT_ROWS, view));
    return tl_split_heads(ctx, name, view, heads, view);
}

static tl_status read_gates(tl_context *ctx, tl_step *step, recurrence *job) {
    const int64_t *key = job->key.shape, single[] = {key[0], key[1], key[2], 1};
    if (tl_has_in(step, DECAY)) {
        TL_TRY(read_heads(ctx, step, DECAY, "decay", key[TL_HEADS], &job->decay));
        TL_TRY(tl_check_broadcasts_to(ctx, "decay", &job->decay, key, 4));
        TL_LET(step, job->decay, tl_unary, TL_UNARY_EXP, &job->decay);
        job->decay = tl_broadcast_to(&job->decay, key, 4);
    }
    if (tl_has_in(step, BETA)) {
        TL_TRY(tl_check_rank(ctx, "beta", tl_in(step, BETA), 3, 3));
        TL_TRY(read_heads(ctx, step, BETA, "beta", tl_in(step, BETA)->shape[2], &job->beta));
        TL_TRY(tl_check_broadcasts_to(ctx, "beta", &job->beta, single, 4));
        job->beta = tl_broadcast_to(&job->beta, single, 4);
    }
    return TL_OK;
}

static tl_status linear_attention(tl_context *ctx, tl_step *step) {
    const int64_t heads = tl_attr_int(step, "q_num_heads", 0);
    const int64_t groups = tl_attr_int(step, "kv_num_heads", 0);
    const tl_tensor *past = tl_in(step, PAST_STATE);
    recurrence job = {0};
    TL_TRY(read_heads(ctx, step, QUERY, "query", heads, &job.query));
    TL_TRY(read_heads(ctx, step, KEY, "key", groups, &job.key));
    TL_TRY(read_heads(ctx, step, VALUE, "value", groups, &job.value));
    const int64_t batch = job.query.shape[TL_BATCH], tokens = job.query.shape[TL_TOKENS];
    const int64_t rows = job.query.shape[TL_FEATURES], columns = job.value.shape[TL_FEATURES];
    TL_TRY(tl_check_shape(ctx, "the key", &job.key, TL_SHAPE(batch, groups, tokens, rows)));
    TL_TRY(tl_check_shape(ctx, "the value", &job.value, TL_SHAPE(batch, groups, tokens, columns)));
    TL_TRY(read_gates(ctx, step, &job));
    TL_LET(step, job.state, tl_tensor_full, TL_F32, TL_SHAPE(batch, groups, rows, columns), 0);
    if (past != NULL) {
        TL_TRY(tl_check_shape(ctx, "past_state", past, job.state.shape, 4));
        TL_TRY(tl_copy(ctx, past, &job.state));
    }
    TL_TRY(tl_temp_view(ctx, step, TL_F32, TL_SHAPE(batch, tokens, heads, columns),
                        TL_LAYOUT_ROW_MAJOR, &job.y));
    job.y = tl_transposed(&job.y, TL_HEADS, TL_TOKENS);
    job.scale = (float)tl_attention_scale(step, &job.query);
    TL_TRY(TL_CALL(ctx, "linear_attention", run(ctx, &job)));
    TL_TRY(tl_out_as(ctx, step, 1, &job.state, (past != NULL ? past : tl_in(step, QUERY))->dtype));
    return tl_out_merged(ctx, step, 0, &job.y, tl_in(step, QUERY)->dtype);
}

#define ATTRIBUTES                                         \
    "q_num_heads:i! kv_num_heads:i! scale:f chunk_size:i " \
    "update_rule:s=gated_delta|linear|gated|delta"

const tl_operator tl_linear_attention_operators[] = {
    TL_OPERATOR("LinearAttention", linear_attention, 3, 6, .outputs = 2, .since = 27,
                .check = check, .attributes = ATTRIBUTES),
    TL_OPERATOR("LinearAttention", linear_attention, 3, 6, .outputs = 2,
                .domain = TL_DOMAIN_MICROSOFT, .check = check, .attributes = ATTRIBUTES),
    {0},
};
