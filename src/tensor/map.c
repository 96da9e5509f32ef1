/* Running an elementwise kernel over tensors of any strides and dtypes. */
#include "tensor/map.h"

#include "core/parallel.h"
#include "tensor/copy.h"

#include <stdalign.h>

/* In elements. ITEM_LENGTH is one item of the parallel loop. Runs shorter than SHORT_RUN are packed
 * together in the buffers, to fill the kernel's vectors. */
enum { ITEM_LENGTH = 64, MAX_BUFFER_LENGTH = 512, SHORT_RUN = 16 };

/* The stack space that a task's buffers share. */
enum { BUFFER_BYTES = 6144 };

typedef enum {
    DIRECT,    /* the kernel is given the tensor's own memory */
    BUFFERED,  /* gathered or cast through a buffer */
    BROADCAST, /* a single value, so its buffer is filled once */
} operand_mode;

typedef struct map_plan {
    const tl_map_job *job;
    tl_isa isa;
    tl_iterator iterator;
    operand_mode modes[TL_MAX_OPERANDS];
    size_t buffer_length; /* in elements, or SIZE_MAX if every operand is DIRECT */
    bool joins_runs;
} map_plan;

static void transfer_run(const map_plan *plan, size_t i, char *data, int64_t count, char *buffer,
                         tl_access direction) {
    const tl_map_operand *operand = &plan->job->operands[i];
    int64_t size = (int64_t)tl_element_size(operand->dtype);
    int64_t stride = plan->iterator.strides[i][0];
    if (direction == TL_READ) {
        tl_copy_run(plan->isa, (size_t)count, data, operand->tensor->dtype, stride, buffer,
                    operand->dtype, size);
    } else {
        tl_copy_run(plan->isa, (size_t)count, buffer, operand->dtype, size, data,
                    operand->tensor->dtype, stride);
    }
}

/* Copies `count` elements of one operand, from `start` on, to or from its buffer. */
static void transfer(const map_plan *plan, size_t i, const tl_cursor *start, int64_t count,
                     char *buffer, tl_access direction) {
    if (!plan->joins_runs) {
        transfer_run(plan, i, start->data[i], count, buffer, direction);
        return;
    }
    for (tl_cursor cursor = *start; count > 0;) {
        int64_t run = tl_min_int(tl_cursor_run(&cursor, &plan->iterator), count);
        transfer_run(plan, i, cursor.data[i], run, buffer, direction);
        tl_cursor_advance(&cursor, &plan->iterator, run);
        buffer += run * (int64_t)tl_element_size(plan->job->operands[i].dtype);
        count -= run;
    }
}

static void skip(tl_cursor *cursor, const tl_iterator *iterator, int64_t position, int64_t count) {
    if (count <= tl_cursor_run(cursor, iterator)) {
        tl_cursor_advance(cursor, iterator, count);
    } else if (position + count < iterator->count) {
        tl_cursor_seek(cursor, iterator, position + count);
    }
}

static void map_items(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const map_plan *plan = argument;
    const tl_map_job *job = plan->job;
    alignas(TL_ALIGNMENT) char memory[BUFFER_BYTES];
    char *buffers[TL_MAX_OPERANDS], *free_space = memory;
    size_t position = begin * ITEM_LENGTH;
    size_t stop = tl_min_size(end * ITEM_LENGTH, (size_t)plan->iterator.count);
    tl_cursor cursor;
    tl_cursor_seek(&cursor, &plan->iterator, (int64_t)position);
    for (size_t i = 0; i < job->operand_count; i++) {
        const tl_map_operand *operand = &job->operands[i];
        buffers[i] = free_space;
        if (plan->modes[i] != DIRECT) {
            free_space += plan->buffer_length * tl_element_size(operand->dtype);
        }
        if (plan->modes[i] == BROADCAST) {
            tl_copy_run(plan->isa, tl_min_size(stop - position, plan->buffer_length),
                        cursor.data[i], operand->tensor->dtype, 0, buffers[i], operand->dtype,
                        (int64_t)tl_element_size(operand->dtype));
        }
    }
    while (position < stop) {
        size_t count = tl_min_size(stop - position, plan->buffer_length);
        if (!plan->joins_runs) {
            count = tl_min_size(count, (size_t)tl_cursor_run(&cursor, &plan->iterator));
        }
        void *operands[TL_MAX_OPERANDS];
        for (size_t i = 0; i < job->operand_count; i++) {
            operands[i] = plan->modes[i] == DIRECT ? cursor.data[i] : buffers[i];
            if (plan->modes[i] == BUFFERED && (job->operands[i].access & TL_READ)) {
                transfer(plan, i, &cursor, (int64_t)count, buffers[i], TL_READ);
            }
        }
        job->kernel(count, operands, job->parameters, (int64_t)position);
        for (size_t i = 0; i < job->operand_count; i++) {
            if (plan->modes[i] == BUFFERED && (job->operands[i].access & TL_WRITE)) {
                transfer(plan, i, &cursor, (int64_t)count, buffers[i], TL_WRITE);
            }
        }
        skip(&cursor, &plan->iterator, (int64_t)position, (int64_t)count);
        position += count;
    }
}

static operand_mode mode_of(const map_plan *plan, size_t i) {
    const tl_map_operand *operand = &plan->job->operands[i];
    const int64_t *strides = plan->iterator.strides[i];
    bool contiguous = operand->dtype == operand->tensor->dtype;
    bool broadcast = operand->access == TL_READ;
    int64_t dense_stride = (int64_t)tl_element_size(operand->dtype);
    for (size_t axis = 0; axis < plan->iterator.rank; axis++) {
        contiguous =
            contiguous && (strides[axis] == dense_stride || (axis > 0 && !plan->joins_runs));
        broadcast = broadcast && strides[axis] == 0;
        dense_stride *= plan->iterator.shape[axis];
    }
    return contiguous ? DIRECT : broadcast ? BROADCAST : BUFFERED;
}

static __attribute__((noinline)) void map_strided(tl_context *ctx, const tl_map_job *job) {
    const tl_tensor *tensors[TL_MAX_OPERANDS] = {0};
    for (size_t i = 0; i < job->operand_count; i++) {
        tensors[i] = job->operands[i].tensor;
    }
    map_plan plan;
    plan.job = job;
    plan.isa = ctx->isa;
    tl_iterator_init(&plan.iterator, tensors, job->operand_count, job->order);
    plan.joins_runs = plan.iterator.rank > 1 && plan.iterator.shape[0] < SHORT_RUN;
    size_t item_bytes = 0;
    double cycles = job->element_cycles;
    for (size_t i = 0; i < job->operand_count; i++) {
        plan.modes[i] = mode_of(&plan, i);
        item_bytes +=
            plan.modes[i] != DIRECT ? ITEM_LENGTH * tl_element_size(job->operands[i].dtype) : 0;
        cycles += plan.modes[i] == BUFFERED ? 0.5 : 0;
    }
    plan.buffer_length =
        item_bytes == 0 ? SIZE_MAX
                        : tl_min_size(BUFFER_BYTES / item_bytes * ITEM_LENGTH, MAX_BUFFER_LENGTH);
    tl_parallel(ctx, tl_divide_up((size_t)plan.iterator.count, ITEM_LENGTH), ITEM_LENGTH * cycles,
                map_items, &plan);
}

/* Setting up the iterator costs more than a small job does, so small contiguous operands go
 * straight to the kernel. */
void tl_map(tl_context *ctx, const tl_map_job *job) {
    void *operands[TL_MAX_OPERANDS];
    int64_t count = tl_count(job->operands[0].tensor);
    bool direct = true;
    for (size_t i = 0; direct && i < job->operand_count; i++) {
        const tl_tensor *x = job->operands[i].tensor;
        direct = x->dtype == job->operands[i].dtype && tl_count(x) == count &&
                 tl_has_layout(x, TL_LAYOUT_ROW_MAJOR);
        operands[i] = x->data;
    }
    if (direct && !tl_may_split(ctx, (double)count * job->element_cycles)) {
        job->kernel((size_t)count, operands, job->parameters, 0);
    } else {
        map_strided(ctx, job);
    }
}
