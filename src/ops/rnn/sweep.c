/* The time steps of a recurrent layer. The input projection is one large GEMM for many steps, and
 * only the hidden state's projection is done step by step. */
#include "ops/rnn/sweep.h"

#include "gemm/prepacked.h"
#include "gemm/quantized.h"
#include "kernels/nn/cell.h"
#include "kernels/prefetch.h"

#include <string.h>

enum { BLOCKS_PER_THREAD = 4, MIN_PARALLEL_K = 256 };

typedef struct sweep {
    const tl_rnn_sequence *sequence;
    const tl_rnn_pass *pass;
    bool backwards;
    const char *x;
    char *y, *kept;
    size_t size; /* of an element */
    tl_cell_kernel *apply_cell;
    tl_blocks blocks;
    size_t done;            /* the steps before this one */
    const char *from_input; /* for this step, and row `first_row` of the batch */
    size_t first_row;
} sweep;

/* The GEMM that projects the input (side 0) or the hidden state onto the gates from `column` on. */
static tl_gemm_args gate_sums(const sweep *job, size_t side, const void *a, size_t rows,
                              size_t column, size_t columns, void *sums) {
    const tl_rnn_pass *pass = job->pass;
    const char *weights = job->sequence->layer->base.weights;
    const tl_gemm_config *gemm = job->sequence->layer->base.gemm;
    return (tl_gemm_args){
        .m = rows,
        .n = columns,
        .k = pass->k[side],
        .a = a,
        .a_row_stride = (int64_t)(side == 0 ? pass->k[0] : job->sequence->state_row),
        .a_column_stride = 1,
        .b = weights + pass->matrix[side] + gemm->b_offset(gemm, tl_rnn_shape(pass, side), column),
        .b_is_packed = true,
        .c = sums,
        .c_row_stride = (int64_t)(side == 0 ? pass->row : columns),
        .epilogue.bias = weights + pass->bias[side] + column * job->size};
}

/* The A that the kernel takes for one of those GEMMs, which has at most `mc` rows. */
static const void *kernel_input(const sweep *job, const tl_gemm_args *args, uint32_t thread) {
    const tl_gemm_config *gemm = job->sequence->layer->base.gemm;
    return tl_is_quantized(gemm->weights)
               ? tl_qgemm_pack_rows(gemm, args, job->sequence->gemm_scratch, thread)
               : args->a;
}

/* Runs one on the calling thread, once `a` is its kernel_input. */
static void multiply(const sweep *job, tl_gemm_args *args, uint32_t thread) {
    args->scratch = tl_gemm_scratch_of(job->sequence->gemm_scratch, thread);
    job->sequence->layer->base.gemm->multiply(args);
}

/* The place in the sequence of the step that comes after `done` others. */
static size_t time_of(const sweep *job, size_t done) {
    return job->backwards ? job->sequence->steps - 1 - done : done;
}

static char *output_of(const sweep *job, size_t row, size_t unit) {
    size_t hidden = job->pass->k[1],
           directions = tl_rnn_directions(&job->sequence->layer->settings);
    size_t position = time_of(job, job->done) * job->sequence->batch + row;
    return job->y + ((position * directions + job->backwards) * hidden + unit) * job->size;
}

/* For one block of hidden units. `hidden_row` is the row stride of `from_hidden`. */
static void apply_gates(const sweep *job, tl_block block, size_t unit, const char *from_input,
                        const char *from_hidden, size_t hidden_row) {
    const tl_rnn_sequence *sequence = job->sequence;
    const size_t size = job->size, hidden = job->pass->k[1], time = time_of(job, job->done);
    tl_cell_step cell = {.units = tl_min_size(job->pass->nr, hidden - unit), .kept_stride = hidden};
    for (size_t i = 0, row = block.row; i < block.rows; i++, row++) {
        const size_t state = (row * sequence->state_row + unit) * size;
        cell.from_input = from_input + i * job->pass->row * size;
        cell.from_hidden = from_hidden + i * hidden_row * size;
        cell.hidden = sequence->hidden[job->done % 2] + state;
        cell.next_hidden = sequence->hidden[1 - job->done % 2] + state;
        cell.cell = sequence->cell != NULL ? sequence->cell + state : NULL;
        cell.output = output_of(job, row, unit);
        if (job->kept != NULL) {
            const size_t position = time * sequence->batch + row;
            cell.kept = job->kept + (position * TL_KEPT_PER_UNIT * hidden + unit) * size;
        }
        if (sequence->lengths != NULL && (int64_t)time >= sequence->lengths[row]) {
            memcpy(cell.next_hidden, cell.hidden, cell.units * size);
            memset(cell.output, 0, cell.units * size);
        } else {
            job->apply_cell(&cell);
        }
    }
}

/* The block's columns are all the gates of whole blocks of units. */
static void step_panels(const sweep *job, tl_block block, const void *hidden, uint32_t thread) {
    const tl_rnn_sequence *sequence = job->sequence;
    const tl_rnn_pass *pass = job->pass;
    char *gates = tl_scratch_of(sequence->gates, thread);
    const size_t width = block.columns, first_unit = block.column / pass->gates;

    /* The GEMM hides the cache misses on the rows that the cell is about to write. */
    for (size_t unit = first_unit; unit < first_unit + width / pass->gates; unit += pass->nr) {
        for (size_t i = 0; i < block.rows; i++) {
            tl_prefetch_for_write(output_of(job, block.row + i, unit));
        }
    }

    const char *from_input =
        job->from_input + ((block.row - job->first_row) * pass->row + block.column) * job->size;
    tl_gemm_args args = gate_sums(job, 1, hidden, block.rows, block.column, width, gates);
    if (sequence->layer->settings.cell == TL_CELL_LSTM) {
        args.epilogue.residual = from_input;
        args.epilogue.residual_row_stride = (int64_t)pass->row;
    }
    multiply(job, &args, thread);

    for (size_t at = 0, unit = first_unit; at < width; at += pass->gates * pass->nr) {
        apply_gates(job, block, unit, from_input + at * job->size, gates + at * job->size, width);
        unit += pass->nr;
    }
}

/* With few rows, the time goes into reading the weights. Every other step then reads them in
 * reverse, to start on those that are still in the cache. Several blocks of units go in one GEMM,
 * so that the latencies of their gates overlap. */
static void step_block(const sweep *job, tl_block block, uint32_t thread) {
    const tl_rnn_sequence *sequence = job->sequence;
    const tl_gemm_args rows = {.m = block.rows,
                               .k = job->pass->k[1],
                               .a = sequence->hidden[job->done % 2] +
                                    block.row * sequence->state_row * job->size,
                               .a_row_stride = (int64_t)sequence->state_row};
    const void *hidden = kernel_input(job, &rows, thread);
    bool few = block.rows <= TL_GEMV_ROWS;
    size_t most = job->pass->gates * job->pass->nr * (few ? 4 : 1);
    size_t parts = tl_divide_up(block.columns, most);
    for (size_t index = 0; index < parts; index++) {
        size_t start = (few && job->done % 2 == 1 ? parts - 1 - index : index) * most;
        tl_block part = {block.row, block.rows, block.column + start,
                         tl_min_size(most, block.columns - start)};
        step_panels(job, part, hidden, thread);
    }
}

static void step_blocks(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const sweep *job = argument;
    for (size_t index = begin; index < end; index++) {
        step_block(job, tl_block_at(&job->blocks, index), thread);
    }
}

/* The threads divide each step's hidden units. */
static void sweep_by_units(tl_context *ctx, sweep *job) {
    const tl_rnn_sequence *sequence = job->sequence;
    const tl_rnn_pass *pass = job->pass;
    const tl_gemm_config *gemm = sequence->layer->base.gemm;
    job->blocks = tl_gemm_partition(
        ctx, 1, sequence->batch, pass->columns, pass->k[1],
        (tl_block_limits){gemm->mc, SIZE_MAX, gemm->mr, pass->gates * pass->nr,
                          sequence->batch > TL_GEMV_ROWS ? BLOCKS_PER_THREAD : 1});
    /* If one thread runs every step, a small input projection costs less to compute there than to
     * read from another core's cache. */
    bool alone = job->blocks.down * job->blocks.across == 1 && pass->k[0] < MIN_PARALLEL_K;
    while (job->done < sequence->steps) {
        size_t count = tl_min_size(sequence->chunk_steps, sequence->steps - job->done);
        size_t first = job->backwards ? sequence->steps - job->done - count : job->done;
        tl_gemm_args args =
            gate_sums(job, 0, job->x + first * sequence->batch * pass->k[0] * job->size,
                      count * sequence->batch, 0, pass->columns, sequence->from_input.base);
        if (alone) {
            args.a = kernel_input(job, &args, 0);
            multiply(job, &args, 0);
        } else {
            tl_any_gemm_run(ctx, gemm, &args, sequence->gemm_scratch);
        }
        for (size_t i = 0; i < count; i++, job->done++) {
            job->from_input = sequence->from_input.base + (job->backwards ? count - 1 - i : i) *
                                                              sequence->batch * pass->row *
                                                              job->size;
            tl_parallel(ctx, job->blocks.down * job->blocks.across, job->blocks.cycles, step_blocks,
                        job);
        }
    }
}

/* Takes the block's sequences through the next chunk of steps. */
static void sweep_chunk(sweep *job, tl_block block, uint32_t thread) {
    const tl_rnn_sequence *sequence = job->sequence;
    const size_t columns = job->pass->columns, row_bytes = job->pass->row * job->size;
    const size_t count = tl_min_size(sequence->chunk_steps, sequence->steps - job->done);
    const void *rows[TL_MC];
    for (size_t i = 0; i < count * block.rows; i++) {
        size_t time = time_of(job, job->done + i / block.rows);
        rows[i] = job->x + (time * sequence->batch + block.row + i % block.rows) * job->pass->k[0] *
                               job->size;
    }
    char *projections = tl_scratch_of(sequence->from_input, thread);
    tl_gemm_args args = gate_sums(job, 0, job->x, count * block.rows, 0, columns, projections);
    args.indirection = rows;
    args.taps = 1;
    args.a = kernel_input(job, &args, thread);
    multiply(job, &args, thread);
    for (size_t i = 0; i < count; i++, job->done++) {
        job->from_input = projections + i * block.rows * row_bytes;
        step_block(job, block, thread);
    }
}

static void sweep_sequences(const void *argument, size_t begin, size_t end, uint32_t thread) {
    sweep job = *(const sweep *)argument;
    const size_t batch = job.sequence->batch, batch_parts = job.sequence->batch_parts;
    for (size_t index = begin; index < end; index++) {
        size_t first = index * batch / batch_parts;
        tl_block block = {first, (index + 1) * batch / batch_parts - first, 0, job.pass->columns};
        job.first_row = first;
        for (job.done = 0; job.done < job.sequence->steps;) {
            sweep_chunk(&job, block, thread);
        }
    }
}

/* The threads divide the batch, so none waits for another or reads what it wrote. */
static void sweep_by_batch(tl_context *ctx, sweep *job) {
    const tl_rnn_sequence *sequence = job->sequence;
    double k = (double)(job->pass->k[0] + job->pass->k[1] + 64);
    double cycles =
        (double)(sequence->steps * sequence->batch) * (double)job->pass->columns * k / 16;
    tl_parallel(ctx, sequence->batch_parts, cycles / (double)sequence->batch_parts, sweep_sequences,
                job);
}

void tl_rnn_sweep(tl_context *ctx, const tl_rnn_sequence *sequence, const tl_rnn_pass *pass,
                  bool backwards, const void *x, void *y, void *kept) {
    const tl_layer *layer = &sequence->layer->base;
    const tl_cell_kernels *cells = tl_cell_kernels_for(layer->isa, layer->gemm->dtype);
    sweep job = {sequence, pass, backwards, x, y, kept, .size = sequence->size};
    if (sequence->layer->settings.cell == TL_CELL_LSTM) {
        job.apply_cell = kept != NULL ? cells->keeping_lstm : cells->lstm;
    } else {
        job.apply_cell = kept != NULL ? cells->keeping_gru : cells->gru;
    }
    (sequence->batch_parts > 1 ? sweep_by_batch : sweep_by_units)(ctx, &job);
}
