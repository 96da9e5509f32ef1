/* Scatter-add that widens its indices and source a chunk at a time. For narrow values, each element
 * that a row indexes gets a slot of the compute dtype, which is rounded once and written back. Rows
 * that have the same indices are done together, as a group, and so are interleaved rows that need
 * no slots. */
#include "ops/basic/scatter_narrow.h"

#include "core/parallel.h"
#include "kernels/movement/copy.h"
#include "kernels/movement/scatter.h"
#include "ops/basic/index.h"
#include "tensor/copy.h"
#include "tensor/iterator.h"

#include <stdlib.h>
#include <string.h>

/* In elements: a chunk, and the slots of a group unless MIN_GROUP rows need more. */
enum { CHUNK = 1024, GROUP_SLOTS = 1 << 17 };
enum { MIN_GROUP = 16, MAX_GROUP = 256 };
enum { SOURCE, INDICES, TO, OPERAND_COUNT };

typedef struct narrow_scatter {
    tl_isa isa;
    tl_dtype dtype, wide, index_dtype;
    tl_row_kernel *add;
    tl_iterator rows;
    int64_t steps[OPERAND_COUNT]; /* along the axis, in bytes */
    size_t length;                /* of a row of indices */
    uint64_t last_index;
    size_t group, groups_per_run;
    size_t max_slots;    /* for each row; zero if the values are added in place */
    unsigned table_bits; /* the log2 of the hash table's size */
    tl_thread_scratch scratch;
} narrow_scatter;

/* A thread's scratch starts with this, and goes on with the last three arrays. */
typedef struct workspace {
    int64_t indices[CHUNK];
    double values[CHUNK];
    size_t slot_count;
    int64_t *table; /* from an index to its slot, or -1 */
    int64_t *keys;  /* each slot's index, and one to spare */
    char *slots;    /* each has an element for each row of the group */
} workspace;

/* Replaces each index by its slot. A table with room for every index is addressed directly, and a
 * smaller one by Fibonacci hashing with linear probing. */
static void assign_slots(const narrow_scatter *job, workspace *work, size_t count) {
    const unsigned bits = job->table_bits;
    const uint64_t multiplier = 0x9e3779b97f4a7c15, mask = ((uint64_t)1 << bits) - 1;
    const uint64_t last = job->last_index;
    int64_t *table = work->table, *keys = work->keys, slot_count = (int64_t)work->slot_count;
    for (size_t i = 0; i < count; i++) {
        /* Another process may have changed the index since it was checked. */
        const int64_t index = (uint64_t)work->indices[i] <= last ? work->indices[i] : 0;
        uint64_t at = (uint64_t)index;
        if (last > mask) {
            at = at * multiplier >> (64 - bits);
            while (table[at] >= 0 && keys[table[at]] != index) {
                at = (at + 1) & mask;
            }
        }
        /* With no branch, since whether an index is new cannot be predicted. */
        const int64_t is_new = table[at] < 0, slot = table[at] + is_new * (slot_count + 1);
        keys[slot_count] = index;
        table[at] = slot;
        work->indices[i] = slot;
        slot_count += is_new;
    }
    work->slot_count = (size_t)slot_count;
}

/* Copies `count` slots' elements from the rows at `to` into `values`, or with `stores` back. A
 * single row has its own loop, in which `size` is a constant after inlining. */
static inline __attribute__((always_inline)) void move_elements(const narrow_scatter *job,
                                                                const int64_t *keys, size_t count,
                                                                char *to, size_t rows, char *values,
                                                                size_t size, bool stores) {
    const int64_t step = job->steps[TO], stride = job->rows.strides[TO][0];
    if (rows == 1) {
        for (size_t i = 0; i < count; i++) {
            char *element = to + keys[i] * step, *value = values + i * size;
            memcpy(stores ? element : value, stores ? value : element, size);
        }
        return;
    }
    const tl_copy_kernels *copy = tl_copy_kernels_for(job->isa);
    for (size_t i = 0; i < count; i++) {
        char *element = to + keys[i] * step, *value = values + i * rows * size;
        if (stores) {
            copy->strided(rows, size, value, (int64_t)size, element, stride);
        } else {
            copy->strided(rows, size, element, stride, value, (int64_t)size);
        }
    }
}

/* Widens the slots from `first` on out of the rows at `to`, or with `stores` rounds them back. */
static inline __attribute__((always_inline)) void transfer_slots(const narrow_scatter *job,
                                                                 workspace *work, char *to,
                                                                 size_t rows, size_t first,
                                                                 bool stores) {
    const tl_copy_kernels *copy = tl_copy_kernels_for(job->isa);
    const size_t slot_bytes = rows * tl_element_size(job->wide);
    char *values = (char *)work->values;
    for (size_t slot = first; slot < work->slot_count; slot += CHUNK / rows) {
        const size_t count = tl_min_size(CHUNK / rows, work->slot_count - slot);
        char *slots = work->slots + slot * slot_bytes;
        if (stores) {
            copy->cast[job->wide][job->dtype](count * rows, slots, values);
        }
        if (tl_element_size(job->dtype) == 1) {
            move_elements(job, work->keys + slot, count, to, rows, values, 1, stores);
        } else {
            move_elements(job, work->keys + slot, count, to, rows, values, 2, stores);
        }
        if (!stores) {
            copy->cast[job->dtype][job->wide](count * rows, values, slots);
        }
    }
}

static void scatter_group(const narrow_scatter *job, workspace *work, char *const *starts,
                          size_t rows) {
    const int64_t size = (int64_t)tl_element_size(job->wide);
    const bool has_slots = job->max_slots != 0;
    const int64_t index_stride = job->rows.strides[INDICES][0], index_size = sizeof(int64_t);
    const size_t index_rows = index_stride != 0 ? rows : 1;
    const tl_row_operand indices = {(char *)work->indices, index_rows > 1 ? index_size : 0,
                                    (int64_t)index_rows * index_size};
    tl_rows chunk = {.count = rows,
                     .operands = {[SOURCE] = {(char *)work->values, size, (int64_t)rows * size},
                                  [INDICES] = indices,
                                  [TO] = {starts[TO], job->rows.strides[TO][0], job->steps[TO]}}};
    if (has_slots) {
        memset(work->table, -1, sizeof *work->table << job->table_bits);
        work->slot_count = 0;
        chunk.operands[TO] = (tl_row_operand){work->slots, size, (int64_t)rows * size};
    }
    for (size_t start = 0; start < job->length; start += chunk.length) {
        chunk.length = tl_min_size(CHUNK / rows, job->length - start);
        tl_row_operand given = {starts[INDICES] + (int64_t)start * job->steps[INDICES],
                                index_stride, job->steps[INDICES]};
        tl_copy_block(job->isa, index_rows, chunk.length, (tl_copy_side){given, job->index_dtype},
                      (tl_copy_side){indices, TL_I64});
        if (has_slots) {
            size_t known = work->slot_count;
            assign_slots(job, work, chunk.length);
            transfer_slots(job, work, starts[TO], rows, known, false);
        }
        tl_row_operand source = {starts[SOURCE] + (int64_t)start * job->steps[SOURCE],
                                 job->steps[SOURCE], job->rows.strides[SOURCE][0]};
        tl_row_operand widened = {(char *)work->values, (int64_t)rows * size, size};
        tl_copy_block(job->isa, chunk.length, rows, (tl_copy_side){source, job->dtype},
                      (tl_copy_side){widened, job->wide});
        job->add(&chunk, &job->last_index);
    }
    if (has_slots) {
        transfer_slots(job, work, starts[TO], rows, 0, true);
    }
}

static void scatter_groups(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const narrow_scatter *job = argument;
    workspace *work = tl_scratch_of(job->scratch, thread);
    work->table = (int64_t *)(work + 1);
    work->keys = work->table + ((size_t)1 << job->table_bits);
    work->slots = (char *)(work->keys + job->max_slots + 1);
    tl_cursor cursor;
    tl_cursor_seek(&cursor, &job->rows,
                   (int64_t)(begin / job->groups_per_run) * job->rows.shape[0] +
                       (int64_t)(begin % job->groups_per_run * job->group));
    for (size_t item = begin; item < end; item++) {
        size_t rows = tl_min_size(job->group, (size_t)tl_cursor_run(&cursor, &job->rows));
        scatter_group(job, work, cursor.data, rows);
        tl_cursor_advance(&cursor, &job->rows, (int64_t)rows);
    }
}

tl_status tl_scatter_add_narrow(tl_context *ctx, const tl_scatter_job *scatter, const tl_tensor *x,
                                const tl_tensor *y) {
    const tl_tensor *operands[] = {scatter->source, scatter->indices, &scatter->to};
    narrow_scatter job = {.isa = ctx->isa,
                          .dtype = y->dtype,
                          .wide = tl_compute_dtype(y->dtype),
                          .index_dtype = scatter->indices->dtype,
                          .length = (size_t)scatter->indices->shape[scatter->axis],
                          .last_index = tl_choices_along(&scatter->to, scatter->axis).last,
                          .group = 1};
    const tl_scatter_kernels *kernels = tl_scatter_kernels_for(ctx->isa, job.wide);
    job.add = tl_is_float(job.wide) ? kernels->add : kernels->add_integers;
    tl_tensor starts[OPERAND_COUNT];
    for (size_t i = 0; i < OPERAND_COUNT; i++) {
        starts[i] = tl_collapsed(operands[i], tl_only_axis(scatter->axis));
        job.steps[i] = tl_choices_along(operands[i], scatter->axis).stride *
                       (int64_t)tl_element_size(operands[i]->dtype);
    }
    tl_iterator_init(&job.rows, (const tl_tensor *[]){&starts[0], &starts[1], &starts[2]},
                     OPERAND_COUNT, TL_ORDER_MEMORY);
    if (tl_is_narrow(job.dtype)) {
        job.max_slots = tl_min_size(job.length, job.last_index + 1);
        /* The table is at most half full. */
        job.table_bits = 65 - (unsigned)__builtin_clzll((job.max_slots - 1) | 1);
    }
    const size_t run = (size_t)job.rows.shape[0];
    const bool interleaved = llabs(job.rows.strides[SOURCE][0]) < llabs(job.steps[SOURCE]);
    if (job.rows.strides[INDICES][0] == 0 || (job.max_slots == 0 && interleaved)) {
        size_t fitting = GROUP_SLOTS / tl_max_size(job.max_slots, 1) / MIN_GROUP * MIN_GROUP;
        job.group = tl_min_size(tl_min_size(tl_max_size(fitting, MIN_GROUP), MAX_GROUP), run);
    }
    job.groups_per_run = tl_divide_up(run, job.group);
    size_t words = ((size_t)1 << job.table_bits) + job.max_slots + 1;
    size_t bytes = tl_size_sum(sizeof(workspace) + words * sizeof(int64_t),
                               tl_size_product(job.max_slots, job.group * sizeof(float)));
    TL_TRY(tl_scratch_per_thread(ctx, bytes, &job.scratch));
    if (x != NULL) {
        tl_copy_elements(ctx, x, y);
    }
    tl_parallel(ctx, (size_t)job.rows.count / run * job.groups_per_run,
                (double)job.length * (double)(10 + job.group), scatter_groups, &job);
    return TL_OK;
}
