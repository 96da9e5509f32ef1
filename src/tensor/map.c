/* Running an elementwise kernel over tensors of any strides and dtypes. */
#include "tensor/map.h"

#include "core/parallel.h"
#include "tensor/copy.h"

#include <stdalign.h>

/* In elements. Runs shorter than SHORT_RUN are put together in the buffers, to fill the vectors. */
enum { ITEM = 64, LONGEST_BUFFER = 512, SHORT_RUN = 16 };

/* The stack that a task's buffers share. */
enum { BUFFER_BYTES = 6144 };

typedef enum {
    IN_PLACE, /* the kernel is given the tensor's own memory */
    BUFFERED,
    REPEATED, /* one value for the whole walk, so its buffer is filled once */
} passage;

typedef struct plan {
    const tl_map_job *job;
    tl_isa isa;
    tl_iterator iterator;
    passage passages[TL_MAX_OPERANDS];
    size_t buffer_length; /* in elements, or SIZE_MAX if every operand is in place */
    bool joins_runs;
} plan;

/* Copies `count` elements of one operand, from the cursor on, to or from its buffer. */
static void transfer(const plan *p, size_t i, tl_cursor cursor, int64_t count, char *buffer,
                     tl_access direction) {
    const tl_map_operand *operand = &p->job->operands[i];
    int64_t size = (int64_t)tl_element_size(operand->dtype);
    int64_t stride = p->iterator.strides[i][0];
    while (count > 0) {
        int64_t run = tl_min_int(tl_cursor_run(&cursor, &p->iterator), count);
        if (direction == TL_READ) {
            tl_copy_run(p->isa, (size_t)run, cursor.data[i], operand->tensor->dtype, stride, buffer,
                        operand->dtype, size);
        } else {
            tl_copy_run(p->isa, (size_t)run, buffer, operand->dtype, size, cursor.data[i],
                        operand->tensor->dtype, stride);
        }
        tl_cursor_advance(&cursor, &p->iterator, run);
        buffer += run * size;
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
    const plan *p = argument;
    const tl_map_job *job = p->job;
    alignas(TL_ALIGNMENT) char memory[BUFFER_BYTES];
    char *buffers[TL_MAX_OPERANDS], *unused = memory;
    size_t position = begin * ITEM;
    size_t stop = tl_min_size(end * ITEM, (size_t)p->iterator.count);
    tl_cursor cursor;
    tl_cursor_seek(&cursor, &p->iterator, (int64_t)position);
    for (size_t i = 0; i < job->operand_count; i++) {
        const tl_map_operand *operand = &job->operands[i];
        buffers[i] = unused;
        if (p->passages[i] != IN_PLACE) {
            unused += p->buffer_length * tl_element_size(operand->dtype);
        }
        if (p->passages[i] == REPEATED) {
            tl_copy_run(p->isa, tl_min_size(stop - position, p->buffer_length), cursor.data[i],
                        operand->tensor->dtype, 0, buffers[i], operand->dtype,
                        (int64_t)tl_element_size(operand->dtype));
        }
    }
    while (position < stop) {
        size_t count = tl_min_size(stop - position, p->buffer_length);
        if (!p->joins_runs) {
            count = tl_min_size(count, (size_t)tl_cursor_run(&cursor, &p->iterator));
        }
        void *operands[TL_MAX_OPERANDS];
        for (size_t i = 0; i < job->operand_count; i++) {
            operands[i] = p->passages[i] == IN_PLACE ? cursor.data[i] : buffers[i];
            if (p->passages[i] == BUFFERED && (job->operands[i].access & TL_READ)) {
                transfer(p, i, cursor, (int64_t)count, buffers[i], TL_READ);
            }
        }
        job->kernel(count, operands, job->parameters, (int64_t)position);
        for (size_t i = 0; i < job->operand_count; i++) {
            if (p->passages[i] == BUFFERED && (job->operands[i].access & TL_WRITE)) {
                transfer(p, i, cursor, (int64_t)count, buffers[i], TL_WRITE);
            }
        }
        skip(&cursor, &p->iterator, (int64_t)position, (int64_t)count);
        position += count;
    }
}

static passage passage_of(const plan *p, size_t i) {
    const tl_map_operand *operand = &p->job->operands[i];
    const int64_t *strides = p->iterator.strides[i];
    bool adjacent = operand->dtype == operand->tensor->dtype;
    bool repeated = operand->access == TL_READ;
    int64_t gapless = (int64_t)tl_element_size(operand->dtype);
    for (size_t axis = 0; axis < p->iterator.rank; axis++) {
        adjacent = adjacent && (strides[axis] == gapless || (axis > 0 && !p->joins_runs));
        repeated = repeated && strides[axis] == 0;
        gapless *= p->iterator.shape[axis];
    }
    return adjacent ? IN_PLACE : repeated ? REPEATED : BUFFERED;
}

static __attribute__((noinline)) void walk(tl_context *ctx, const tl_map_job *job) {
    const tl_tensor *tensors[TL_MAX_OPERANDS] = {0};
    for (size_t i = 0; i < job->operand_count; i++) {
        tensors[i] = job->operands[i].tensor;
    }
    plan p;
    p.job = job;
    p.isa = ctx->isa;
    tl_iterator_init(&p.iterator, tensors, job->operand_count, job->order);
    p.joins_runs = p.iterator.rank > 1 && p.iterator.shape[0] < SHORT_RUN;
    size_t item_bytes = 0;
    double cycles = job->element_cycles;
    for (size_t i = 0; i < job->operand_count; i++) {
        p.passages[i] = passage_of(&p, i);
        item_bytes +=
            p.passages[i] != IN_PLACE ? ITEM * tl_element_size(job->operands[i].dtype) : 0;
        cycles += p.passages[i] == BUFFERED ? 0.5 : 0;
    }
    p.buffer_length =
        item_bytes == 0 ? SIZE_MAX : tl_min_size(BUFFER_BYTES / item_bytes * ITEM, LONGEST_BUFFER);
    tl_parallel(ctx, tl_divide_up((size_t)p.iterator.count, ITEM), ITEM * cycles, map_items, &p);
}

/* Planning a walk costs more than a small job does, so row-major operands go straight in. */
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
        walk(ctx, job);
    }
}
