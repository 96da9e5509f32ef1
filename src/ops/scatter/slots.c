/* Scattering that widens its indices and source a chunk at a time. Each element that a row indexes
 * gets a slot of the compute dtype, which is rounded once and written back, unless the kernel can
 * work on the destination itself. Rows that have the same indices are done together, as a group,
 * and so are interleaved rows that need no slots. */
#include "ops/scatter/slots.h"

#include "core/parallel.h"
#include "kernels/movement/copy.h"

#include <stdlib.h>
#include <string.h>

/* In elements: a chunk, and the slots of a group unless MIN_GROUP rows need more. */
enum { CHUNK = 1024, GROUP_SLOTS = 1 << 17 };
enum { MIN_GROUP = 16, MAX_GROUP = 256 };
enum { TO = TL_SCATTER_TO, INDICES = TL_SCATTER_INDICES, SOURCE = TL_SCATTER_SOURCE };

typedef struct slot_job {
    tl_isa isa;
    tl_dtype dtype, wide, index_dtype;
    const tl_scatter_job *scatter;
    const tl_scatter_rows *rows;
    tl_row_kernel *kernel;
    size_t group, groups_per_run;
    size_t max_slots;    /* for each row; zero if the kernel works on the destination */
    unsigned table_bits; /* the log2 of the hash table's size */
    tl_thread_scratch scratch;
} slot_job;

/* A thread's scratch starts with this, and goes on with the last four arrays. */
typedef struct workspace {
    int64_t indices[CHUNK];
    double values[CHUNK];
    size_t slot_count;
    int64_t *table; /* from an index to its slot, or -1 */
    int64_t *keys;  /* each slot's index, and one to spare */
    int64_t *terms; /* for a mean, how many each slot has summed */
    char *slots;    /* each has an element for each row of the group */
} workspace;

/* Replaces each index by its slot. A table with room for every index is addressed directly, and a
 * smaller one by Fibonacci hashing with linear probing. */
static void assign_slots(const slot_job *job, workspace *work, size_t count) {
    const unsigned bits = job->table_bits;
    const uint64_t multiplier = 0x9e3779b97f4a7c15, mask = ((uint64_t)1 << bits) - 1;
    const uint64_t last = job->rows->last_index;
    int64_t *table = work->table, *keys = work->keys, slot_count = (int64_t)work->slot_count;
    for (size_t i = 0; i < count; i++) {
        /* Another process may have changed the index since it was checked. The kernel skips it. */
        const int64_t index = work->indices[i];
        uint64_t at = (uint64_t)index;
        if (__builtin_expect(at > last, 0)) {
            continue;
        }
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
static inline __attribute__((always_inline)) void move_elements(const slot_job *job,
                                                                const int64_t *keys, size_t count,
                                                                char *to, size_t rows, char *values,
                                                                size_t size, bool stores) {
    const int64_t step = job->rows->steps[TO], stride = job->rows->starts.strides[TO][0];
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
static inline __attribute__((always_inline)) void transfer_slots(const slot_job *job,
                                                                 workspace *work, char *to,
                                                                 size_t rows, size_t first,
                                                                 bool stores) {
    const int64_t size = (int64_t)tl_element_size(job->dtype);
    const int64_t wide_size = (int64_t)tl_element_size(job->wide);
    const size_t slot_bytes = rows * (size_t)wide_size;
    char *values = (char *)work->values;
    for (size_t slot = first; slot < work->slot_count; slot += CHUNK / rows) {
        const size_t count = tl_min_size(CHUNK / rows, work->slot_count - slot);
        char *slots = work->slots + slot * slot_bytes;
        const int64_t *keys = work->keys + slot;
        if (size == wide_size) {
            if (size == 4) {
                move_elements(job, keys, count, to, rows, slots, 4, stores);
            } else {
                move_elements(job, keys, count, to, rows, slots, 8, stores);
            }
            continue;
        }
        if (stores) {
            tl_copy_run(job->isa, count * rows, slots, job->wide, wide_size, values, job->dtype,
                        size);
        }
        if (size == 1) {
            move_elements(job, keys, count, to, rows, values, 1, stores);
        } else {
            move_elements(job, keys, count, to, rows, values, 2, stores);
        }
        if (!stores) {
            tl_copy_run(job->isa, count * rows, values, job->dtype, size, slots, job->wide,
                        wide_size);
        }
    }
}

/* Gives the chunk's `count` indices their slots, and the new slots their first values. */
static void open_slots(const slot_job *job, workspace *work, size_t count, char *to, size_t rows) {
    const size_t known = work->slot_count, size = tl_element_size(job->wide);
    assign_slots(job, work, count);
    if (job->scatter->excludes_self) {
        const double identity = tl_identity_of(job->scatter->combine);
        tl_copy_run(job->isa, (work->slot_count - known) * rows, &identity, TL_F64, 0,
                    work->slots + known * rows * size, job->wide, (int64_t)size);
    } else {
        transfer_slots(job, work, to, rows, known, false);
    }
    if (job->scatter->averages) {
        for (size_t slot = known; slot < work->slot_count; slot++) {
            work->terms[slot] = !job->scatter->excludes_self;
        }
        for (size_t i = 0; i < count; i++) {
            if ((uint64_t)work->indices[i] < work->slot_count) {
                work->terms[work->indices[i]]++;
            }
        }
    }
}

static void divide_slots(const slot_job *job, workspace *work, size_t rows) {
    tl_mean_kernel *mean = tl_mean_kernel_for(job->isa, job->wide);
    for (size_t slot = 0; slot < work->slot_count; slot++) {
        mean(work->slots + slot * rows * tl_element_size(job->wide), rows, work->terms[slot]);
    }
}

static void scatter_group(const slot_job *job, workspace *work, char *const *starts, size_t rows) {
    const int64_t size = (int64_t)tl_element_size(job->wide);
    const bool has_slots = job->max_slots != 0;
    const int64_t index_stride = job->rows->starts.strides[INDICES][0],
                  index_size = sizeof(int64_t);
    const size_t index_rows = index_stride != 0 ? rows : 1;
    const tl_row_operand indices = {(char *)work->indices, index_rows > 1 ? index_size : 0,
                                    (int64_t)index_rows * index_size};
    tl_rows chunk = {
        .count = rows,
        .operands = {[SOURCE] = {(char *)work->values, size, (int64_t)rows * size},
                     [INDICES] = indices,
                     [TO] = {starts[TO], job->rows->starts.strides[TO][0], job->rows->steps[TO]}}};
    if (has_slots) {
        memset(work->table, -1, sizeof *work->table << job->table_bits);
        work->slot_count = 0;
        chunk.operands[TO] = (tl_row_operand){work->slots, size, (int64_t)rows * size};
    }
    for (size_t start = 0; start < job->rows->length; start += chunk.length) {
        chunk.length = tl_min_size(CHUNK / rows, job->rows->length - start);
        tl_row_operand given = {starts[INDICES] + (int64_t)start * job->rows->steps[INDICES],
                                index_stride, job->rows->steps[INDICES]};
        tl_copy_block(job->isa, index_rows, chunk.length, (tl_copy_side){given, job->index_dtype},
                      (tl_copy_side){indices, TL_I64});
        if (has_slots) {
            open_slots(job, work, chunk.length, starts[TO], rows);
        }
        tl_row_operand source = {starts[SOURCE] + (int64_t)start * job->rows->steps[SOURCE],
                                 job->rows->steps[SOURCE], job->rows->starts.strides[SOURCE][0]};
        tl_row_operand widened = {(char *)work->values, (int64_t)rows * size, size};
        tl_copy_block(job->isa, chunk.length, rows, (tl_copy_side){source, job->dtype},
                      (tl_copy_side){widened, job->wide});
        job->kernel(&chunk, &job->rows->last_index);
    }
    if (job->scatter->averages) {
        divide_slots(job, work, rows);
    }
    if (has_slots) {
        transfer_slots(job, work, starts[TO], rows, 0, true);
    }
}

static void scatter_groups(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const slot_job *job = argument;
    workspace *work = tl_scratch_of(job->scratch, thread);
    work->table = (int64_t *)(work + 1);
    work->keys = work->table + ((size_t)1 << job->table_bits);
    work->terms = work->keys + job->max_slots + 1;
    work->slots = (char *)(work->terms + (job->scatter->averages ? job->max_slots : 0));
    tl_cursor cursor;
    tl_cursor_seek(&cursor, &job->rows->starts,
                   (int64_t)(begin / job->groups_per_run) * job->rows->starts.shape[0] +
                       (int64_t)(begin % job->groups_per_run * job->group));
    for (size_t item = begin; item < end; item++) {
        size_t rows = tl_min_size(job->group, (size_t)tl_cursor_run(&cursor, &job->rows->starts));
        scatter_group(job, work, cursor.data, rows);
        tl_cursor_advance(&cursor, &job->rows->starts, (int64_t)rows);
    }
}

tl_status tl_scatter_through_slots(tl_context *ctx, const tl_scatter_job *scatter,
                                   const tl_scatter_rows *rows) {
    const tl_dtype dtype = scatter->to.dtype;
    slot_job job = {.isa = ctx->isa,
                    .dtype = dtype,
                    .wide =
                        scatter->combine == TL_COMBINE_REPLACE ? dtype : tl_compute_dtype(dtype),
                    .index_dtype = scatter->indices.dtype,
                    .scatter = scatter,
                    .rows = rows,
                    .group = 1};
    job.kernel = tl_scatter_kernel_for(ctx->isa, scatter->combine, job.wide)->elements;
    if (job.wide != dtype || scatter->excludes_self || scatter->averages) {
        job.max_slots = tl_min_size(rows->length, rows->last_index + 1);
        /* The table is at most half full. */
        job.table_bits = 65 - (unsigned)__builtin_clzll((job.max_slots - 1) | 1);
    }
    const size_t run = (size_t)rows->starts.shape[0];
    const bool interleaved = llabs(rows->starts.strides[SOURCE][0]) < llabs(rows->steps[SOURCE]);
    if (rows->starts.strides[INDICES][0] == 0 || (job.max_slots == 0 && interleaved)) {
        size_t fitting = GROUP_SLOTS / tl_max_size(job.max_slots, 1) / MIN_GROUP * MIN_GROUP;
        job.group = tl_min_size(tl_min_size(tl_max_size(fitting, MIN_GROUP), MAX_GROUP), run);
    }
    job.groups_per_run = tl_divide_up(run, job.group);
    size_t words = ((size_t)1 << job.table_bits) + job.max_slots * (1 + scatter->averages) + 1;
    size_t bytes =
        tl_size_sum(sizeof(workspace) + words * sizeof(int64_t),
                    tl_size_product(job.max_slots, job.group * tl_element_size(job.wide)));
    TL_TRY(tl_scratch_per_thread(ctx, bytes, &job.scratch));
    tl_copy_initial(ctx, scatter);
    tl_parallel(ctx, (size_t)rows->starts.count / run * job.groups_per_run,
                (double)rows->length * (double)(10 + job.group), scatter_groups, &job);
    return TL_OK;
}
