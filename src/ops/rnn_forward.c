/* Running a recurrent layer. The input's share of the gates is one large product for many steps,
 * and only the hidden state's share is done step by step, unless the batch is large enough to
 * split. */
#include "kernels/cell.h"
#include "ops/blocks.h"
#include "ops/rnn.h"
#include "tensor/copy.h"
#include "tensor/view.h"

#include <string.h>

enum { HIDDEN, CELL };

typedef struct sequence {
    const tl_rnn *layer;
    size_t steps, batch;
    const int64_t *lengths;      /* may be NULL */
    tl_tensor first[2], last[2]; /* a state that is not given, or not wanted, has no data */

    size_t chunk_steps; /* 0 where each thread takes its own sequences through all the steps */
    float *from_input;  /* for one chunk of steps */
    size_t state_row;   /* the hidden size, padded to whole panels */
    float *hidden[2];   /* steps read one and write the other in turn */
    float *cell;
    tl_thread_scratch gates; /* some panels' sums from the hidden state, and from the input */
} sequence;

/* One layer in one direction. `x` and `y` are row-major `[steps, batch, ...]`. */
typedef struct sweep {
    const sequence *s;
    const tl_rnn_pass *pass;
    bool backwards;
    const float *x;
    float *y;
    tl_blocks blocks;
    size_t done;             /* the steps before this one */
    const float *from_input; /* for this step, or NULL if it is still to be worked out */
} sweep;

/* The sums of the gates from `column` on, from the input (side 0) or the hidden state. */
static tl_product gate_sums(const sweep *job, size_t side, const float *a, size_t rows,
                            size_t column, size_t columns, float *sums) {
    const tl_rnn_pass *pass = job->pass;
    const char *weights = job->s->layer->base.weights;
    return (tl_product){.m = rows,
                        .n = columns,
                        .k = pass->terms[side],
                        .a = a,
                        .a_row = (int64_t)(side == 0 ? pass->terms[0] : job->s->state_row),
                        .a_step = 1,
                        .b = (const float *)(weights + pass->matrix[side]) +
                             column * pass->terms[side],
                        .packed = true,
                        .c = sums,
                        .c_row = (int64_t)columns,
                        .epilogue.bias = (const float *)(weights + pass->bias[side]) + column};
}

static size_t time_of(const sweep *job) {
    return job->backwards ? job->s->steps - 1 - job->done : job->done;
}

static float *output_of(const sweep *job, size_t row, size_t unit) {
    size_t hidden = job->pass->terms[1], directions = tl_rnn_directions(&job->s->layer->is);
    return job->y + ((time_of(job) * job->s->batch + row) * directions + job->backwards) * hidden +
           unit;
}

/* One panel of hidden units, whose sums are in rows of `input_row` and `hidden_row` elements. */
static void apply_gates(const sweep *job, tl_block block, size_t unit, const float *from_input,
                        size_t input_row, const float *from_hidden, size_t hidden_row) {
    const sequence *s = job->s;
    const tl_cell_kernels *cells = tl_cell_kernels_for(s->layer->base.isa);
    for (size_t i = 0, row = block.row; i < block.rows; i++, row++) {
        size_t state = row * s->state_row + unit;
        tl_cell_step cell = {
            .units = tl_min_size(job->pass->panel, job->pass->terms[1] - unit),
            .from_input = from_input + i * input_row,
            .from_hidden = from_hidden + i * hidden_row,
            .hidden = s->hidden[job->done % 2] + state,
            .next_hidden = s->hidden[1 - job->done % 2] + state,
            .cell = s->cell + state,
            .output = output_of(job, row, unit),
        };
        if (s->lengths != NULL && (int64_t)time_of(job) >= s->lengths[row]) {
            memcpy(cell.next_hidden, cell.hidden, cell.units * sizeof(float));
            memset(cell.output, 0, cell.units * sizeof(float));
        } else {
            (s->layer->is.cell == TL_CELL_LSTM ? cells->lstm : cells->gru)(&cell);
        }
    }
}

/* The block's columns are whole panels of each gate. */
static void step_panels(const sweep *job, tl_block block, float *gates) {
    const sequence *s = job->s;
    const tl_rnn_pass *pass = job->pass;
    const tl_product_kernels *products = tl_product_kernels_for(s->layer->base.isa, TL_F32);
    const size_t width = block.columns, first_unit = block.column / pass->gates;

    /* The products hide the wait for the rows that the gates are to write. */
    for (size_t unit = first_unit; unit < first_unit + width / pass->gates; unit += pass->panel) {
        for (size_t i = 0; i < block.rows; i++) {
            __builtin_prefetch(output_of(job, block.row + i, unit), 1);
        }
    }

    const float *from_input = gates + block.rows * width;
    size_t input_row = width;
    if (job->from_input != NULL) {
        input_row = pass->columns;
        from_input = job->from_input + block.row * input_row + block.column;
    } else {
        const float *x = job->x + (time_of(job) * s->batch + block.row) * pass->terms[0];
        tl_product product =
            gate_sums(job, 0, x, block.rows, block.column, width, gates + block.rows * width);
        products->multiply(&product);
    }
    const float *hidden = s->hidden[job->done % 2] + block.row * s->state_row;
    tl_product product = gate_sums(job, 1, hidden, block.rows, block.column, width, gates);
    if (s->layer->is.cell == TL_CELL_LSTM) {
        product.epilogue.residual = from_input;
        product.epilogue.residual_row = (int64_t)input_row;
    }
    products->multiply(&product);

    for (size_t at = 0, unit = first_unit; at < width; at += pass->gates * pass->panel) {
        apply_gates(job, block, unit, from_input + at, input_row, gates + at, width);
        unit += pass->panel;
    }
}

/* With few rows, the time goes into reading the weights. Every other step then goes backwards, so
 * that it starts on those that are still in the cache. A few panels go together, so that their
 * gates do not wait for each other. */
static void step_block(const sweep *job, tl_block block, uint32_t thread) {
    bool few = block.rows <= 3;
    size_t most = job->pass->gates * job->pass->panel * (few ? 4 : 1);
    size_t parts = tl_divide_up(block.columns, most);
    for (size_t index = 0; index < parts; index++) {
        size_t start = (few && job->done % 2 == 1 ? parts - 1 - index : index) * most;
        tl_block part = {block.row, block.rows, block.column + start,
                         tl_min_size(most, block.columns - start)};
        step_panels(job, part, tl_scratch_of(job->s->gates, thread));
    }
}

static void step_blocks(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const sweep *job = argument;
    for (size_t index = begin; index < end; index++) {
        step_block(job, tl_block_at(&job->blocks, index), thread);
    }
}

/* The threads share each step, by its hidden units. */
static void sweep_together(tl_context *ctx, sweep *job) {
    const sequence *s = job->s;
    const tl_rnn_pass *pass = job->pass;
    job->blocks =
        tl_cut_product(ctx, 1, s->batch, pass->columns, pass->terms[1],
                       (tl_block_limits){TL_BLOCK_ROWS, SIZE_MAX, pass->gates * pass->panel,
                                         s->batch > 3 ? 4 : 1});
    /* If the caller does every step, short sums cost less to do than to fetch from another core. */
    bool alone = job->blocks.down * job->blocks.across == 1 && pass->terms[0] < 256;
    while (job->done < s->steps) {
        size_t count = tl_min_size(s->chunk_steps, s->steps - job->done);
        size_t first = job->backwards ? s->steps - job->done - count : job->done;
        tl_product product = gate_sums(job, 0, job->x + first * s->batch * pass->terms[0],
                                       count * s->batch, 0, pass->columns, s->from_input);
        if (alone) {
            tl_product_kernels_for(s->layer->base.isa, TL_F32)->multiply(&product);
        } else {
            tl_multiply_packed(ctx, s->layer->base.isa, TL_F32, &product);
        }
        for (size_t i = 0; i < count; i++, job->done++) {
            job->from_input =
                s->from_input + (job->backwards ? count - 1 - i : i) * s->batch * pass->columns;
            tl_parallel(ctx, job->blocks.down * job->blocks.across, job->blocks.cycles, step_blocks,
                        job);
        }
    }
}

static void sweep_sequences(const void *argument, size_t begin, size_t end, uint32_t thread) {
    sweep job = *(const sweep *)argument;
    for (size_t index = begin; index < end; index++) {
        size_t first = index * job.s->batch / job.blocks.down;
        tl_block block = {first, (index + 1) * job.s->batch / job.blocks.down - first, 0,
                          job.pass->columns};
        for (job.done = 0; job.done < job.s->steps; job.done++) {
            step_block(&job, block, thread);
        }
    }
}

/* Each thread has sequences of its own, so none waits for another or reads what it wrote. */
static void sweep_apart(tl_context *ctx, sweep *job) {
    const sequence *s = job->s;
    job->blocks.down = tl_round_up(tl_divide_up(s->batch, TL_BLOCK_ROWS), ctx->threads);
    double terms = (double)(job->pass->terms[0] + job->pass->terms[1] + 64);
    double cycles = (double)(s->steps * s->batch) * (double)job->pass->columns * terms / 16;
    tl_parallel(ctx, job->blocks.down, cycles / (double)job->blocks.down, sweep_sequences, job);
}

static tl_tensor state_view(const sequence *s, const float *state) {
    tl_tensor view =
        tl_over(state, TL_F32, (int64_t[]){(int64_t)s->batch, (int64_t)s->state_row}, 2);
    view.shape[1] = (int64_t)s->layer->is.hidden;
    return view;
}

static void move_states(tl_context *ctx, const sequence *s, size_t number, bool inwards) {
    for (size_t i = HIDDEN; i <= CELL; i++) {
        const tl_tensor *outer = inwards ? &s->first[i] : &s->last[i];
        tl_tensor own =
            state_view(s, i == HIDDEN ? s->hidden[inwards ? 0 : s->steps % 2] : s->cell);
        if (inwards) {
            memset(own.data, 0, s->batch * s->state_row * sizeof(float));
        }
        if (outer->data != NULL) {
            tl_tensor theirs = tl_selected(outer, 0, (int64_t)number);
            tl_copy_elements(ctx, inwards ? &theirs : &own, inwards ? &own : &theirs);
        }
    }
}

static tl_status floats(tl_context *ctx, size_t rows, size_t columns, float **memory) {
    *memory = tl_scratch(ctx, tl_size_product(tl_size_product(rows, columns), sizeof(float)));
    return tl_allocated(*memory);
}

/* `x` and `y` are `[steps, batch, ...]`, and the batch is not empty. */
static tl_status run(tl_context *ctx, sequence *s, const tl_tensor *x, const tl_tensor *y) {
    const tl_rnn_settings *is = &s->layer->is;
    size_t directions = tl_rnn_directions(is);
    tl_rnn_pass pass = tl_rnn_pass_at(s->layer->base.isa, is, 0, 0);
    s->state_row = pass.columns / pass.gates;
    /* Apart, each thread reads all the weights at each step, which takes enough rows to pay for. */
    bool apart = ctx->threads > 1 && s->batch >= 2 * TL_TILE_ROWS * ctx->threads;
    s->chunk_steps = apart ? 0 : tl_min_size(tl_max_size(TL_BLOCK_ROWS / s->batch, 1), s->steps);
    TL_TRY(tl_arrange(ctx, &x, TL_F32, TL_LAYOUT_ROW_MAJOR));
    TL_TRY(floats(ctx, s->chunk_steps * s->batch, pass.columns, &s->from_input));
    TL_TRY(floats(ctx, 3 * s->batch, s->state_row, &s->hidden[0]));
    s->hidden[1] = s->hidden[0] + s->batch * s->state_row;
    s->cell = s->hidden[1] + s->batch * s->state_row;
    memset(s->hidden[1], 0, s->batch * s->state_row * sizeof(float));
    TL_TRY(tl_scratch_per_thread(ctx, 2 * TL_BLOCK_ROWS * pass.gates * pass.panel * sizeof(float),
                                 &s->gates));
    /* Layers write to these in turn, so that the last writes the first. */
    tl_tensor outputs[2] = {*y, *y};
    for (size_t i = tl_has_layout(y, TL_LAYOUT_ROW_MAJOR); i < tl_min_size(is->layers, 2); i++) {
        tl_tensor *spare;
        TL_TRY(tl_temporary(ctx, TL_F32, y->shape, 3, &spare));
        outputs[i] = *spare;
    }

    pass.end = 0;
    for (size_t number = 0; number < is->layers * directions; number++) {
        size_t turn = (is->layers - 1 - number / directions) % 2;
        const char *input = number < directions ? x->data : outputs[1 - turn].data;
        pass = tl_rnn_pass_at(s->layer->base.isa, is, number, pass.end);
        ctx->flops += 2.0 * (double)(s->steps * s->batch) * (double)(pass.gates * is->hidden) *
                      (double)(pass.terms[0] + pass.terms[1]);
        move_states(ctx, s, number, true);
        sweep job = {s,
                     &pass,
                     number % directions != 0,
                     (const float *)input,
                     (float *)outputs[turn].data,
                     .done = 0};
        (apart ? sweep_apart : sweep_together)(ctx, &job);
        move_states(ctx, s, number, false);
    }
    if (outputs[0].data != y->data) {
        tl_copy_elements(ctx, &outputs[0], y);
    }
    return TL_OK;
}

/* The lengths may be changing in shared memory, so it is a copy that is checked and used. */
static tl_status take_lengths(tl_context *ctx, const tl_tensor *lengths, bool batched,
                              sequence *s) {
    TL_TRY(tl_check_input(ctx, "lengths", lengths, TL_INTEGERS));
    TL_TRY(tl_check_shape(ctx, "lengths", lengths, (int64_t[]){(int64_t)s->batch},
                          batched || lengths->rank != 0));
    TL_TRY(tl_snapshot(ctx, &lengths, TL_I64, TL_LAYOUT_ROW_MAJOR));
    s->lengths = (const int64_t *)lengths->data;
    for (size_t i = 0; i < s->batch; i++) {
        TL_REQUIRE(ctx, s->lengths[i] >= 0 && s->lengths[i] <= (int64_t)s->steps, TL_ERR_INDEX,
                   "length %" PRId64 " of sequence %zu is not from 0 to the %zu steps of x",
                   s->lengths[i], i, s->steps);
    }
    return TL_OK;
}

static tl_tensor time_major(const tl_rnn *layer, const tl_tensor *x) {
    return x->rank == 2 ? tl_unsqueezed(x, 1)
                        : tl_transposed(x, 0, (layer->is.flags & TL_RNN_BATCH_FIRST) != 0);
}

static tl_status forward(tl_context *ctx, const tl_rnn *layer, const tl_tensor *x,
                         const tl_tensor *lengths, const tl_tensor *const first[2],
                         tl_tensor **result, tl_tensor **const last[2]) {
    static const char names[][16] = {"hidden", "cell", "hidden_result", "cell_result"};
    TL_REQUIRE_POINTER(ctx, layer);
    const tl_rnn_settings *is = &layer->is;
    TL_REQUIRE(ctx, is->cell == TL_CELL_LSTM || (first[CELL] == NULL && last[CELL] == NULL),
               TL_ERR_ARGUMENT, "a GRU has no cell state");
    TL_TRY(tl_check_input(ctx, "x", x, TL_ONLY(TL_F32)));
    TL_TRY(tl_check_rank(ctx, "x", x, 2, 3));
    TL_REQUIRE(ctx, (uint64_t)x->shape[x->rank - 1] == is->inputs, TL_ERR_SHAPE,
               "x has shape %s, and the layer takes %" PRIu64 " inputs on the last axis",
               tl_shape_of(x).text, is->inputs);
    bool batched = x->rank == 3;
    tl_tensor input = time_major(layer, x);
    sequence s = {.layer = layer, .steps = (size_t)input.shape[0], .batch = (size_t)input.shape[1]};
    if (lengths != NULL) {
        TL_TRY(take_lengths(ctx, lengths, batched, &s));
    }
    int64_t state_shape[] = {(int64_t)(is->layers * tl_rnn_directions(is)),
                             batched ? input.shape[1] : (int64_t)is->hidden, (int64_t)is->hidden};
    for (size_t i = HIDDEN; i <= CELL; i++) {
        if (first[i] != NULL) {
            TL_TRY(tl_check_matching(ctx, names[i], first[i], x));
            TL_TRY(tl_check_shape(ctx, names[i], first[i], state_shape, x->rank));
            s.first[i] = *first[i];
        }
        TL_TRY(tl_check_distinct(ctx, "result", result, names[2 + i], last[i]));
    }
    TL_TRY(tl_check_distinct(ctx, names[2 + HIDDEN], last[HIDDEN], names[2 + CELL], last[CELL]));

    tl_tensor *y;
    int64_t shape[] = {x->shape[0], x->shape[1], 0};
    shape[x->rank - 1] = (int64_t)(tl_rnn_directions(is) * is->hidden);
    TL_TRY(tl_result(ctx, result,
                     &(tl_result_spec){.dtype = TL_F32, .shape = shape, .rank = x->rank}, &y));
    for (size_t i = HIDDEN; i <= CELL; i++) {
        tl_tensor *state;
        if (last[i] != NULL) {
            TL_TRY(tl_result(
                ctx, last[i],
                &(tl_result_spec){
                    .dtype = TL_F32, .shape = state_shape, .rank = x->rank, .name = names[2 + i]},
                &state));
            s.last[i] = batched ? *state : tl_unsqueezed(state, 1);
        }
    }
    tl_tensor output = time_major(layer, y);
    return s.batch == 0 ? TL_OK : run(ctx, &s, &input, &output);
}

tl_status tl_rnn_forward(tl_context *ctx, const tl_rnn *layer, const tl_tensor *x,
                         const tl_tensor *lengths, const tl_tensor *hidden, const tl_tensor *cell,
                         tl_tensor **result, tl_tensor **hidden_result, tl_tensor **cell_result) {
    return TL_CALL(ctx, "rnn_forward",
                   forward(ctx, layer, x, lengths, (const tl_tensor *[]){hidden, cell}, result,
                           (tl_tensor * *[]){hidden_result, cell_result}));
}
