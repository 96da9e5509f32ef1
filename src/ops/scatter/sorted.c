/* Scattering slices in the order of their destinations. A stable sort of the indices puts each
 * destination's terms together, so one thread combines them in a buffer of the compute dtype, and
 * writes the destination once. */
#include "ops/scatter/sorted.h"

#include "core/parallel.h"
#include "kernels/movement/copy.h"
#include "kernels/prefetch.h"
#include "ops/scatter/ranks.h"
#include "tensor/result.h"
#include "tensor/view.h"

#include <string.h>

enum { TO = TL_SCATTER_TO, SOURCE = TL_SCATTER_SOURCE };

/* In elements: the shortest slice that is sorted for, and the most of one that is taken at once. */
enum { MIN_SLICE = 48, PIECE = 512 };

/* The terms that go to the kernel in one call, and how many ahead a term's slices are fetched. */
enum { BATCH = 16, PREFETCHED_TERMS = 6, PREFETCHED_BYTES = 512 };

/* An item is one term, for one piece of the slices of one run of rows. */
typedef struct sorted_job {
    const tl_scatter_job *scatter;
    const tl_scatter_rows *rows;
    const tl_sorted_index *terms;
    size_t term_count, pieces_per_run;
    tl_isa isa;
    tl_dtype dtype, wide;
    bool repeats; /* a slice of the source is one element */
} sorted_job;

typedef struct piece {
    char *to, *source; /* at index 0 and position 0 */
    size_t length;
} piece;

bool tl_is_worth_sorting(const tl_scatter_job *job, const tl_scatter_rows *rows) {
    const tl_tensor distinct = tl_without_repeats(&job->indices);
    return rows->starts.shape[0] >= MIN_SLICE &&
           tl_count_along(&distinct, ~tl_only_axis(job->axis)) == 1;
}

static void convert(const sorted_job *job, size_t count, const void *from, tl_dtype from_dtype,
                    void *to, tl_dtype to_dtype) {
    if (from_dtype == to_dtype) {
        memcpy(to, from, count * tl_element_size(to_dtype));
    } else {
        tl_copy_kernels_for(job->isa)->cast[from_dtype][to_dtype](count, from, to);
    }
}

static void prefetch_term(const sorted_job *job, piece part, size_t term) {
    const tl_sorted_index ahead = job->terms[tl_min_size(term, job->term_count - 1)];
    const char *source = part.source + ahead.position * job->rows->steps[SOURCE];
    char *to = part.to + ahead.index * job->rows->steps[TO];
    const size_t bytes = tl_min_size(part.length * tl_element_size(job->dtype), PREFETCHED_BYTES);
    for (size_t at = 0; at < bytes; at += TL_CACHE_LINE) {
        tl_prefetch_into_l1((uintptr_t)source + at);
        tl_prefetch_for_write(to + at);
    }
}

/* Combines into `total` the terms from `first` on that have its index. Returns their end. */
static size_t combine_terms(const sorted_job *job, piece part, size_t first, void *total) {
    const tl_scatter_kernel *kernel =
        tl_scatter_kernel_for(job->isa, job->scatter->combine, job->wide);
    const bool widens = job->dtype != job->wide;
    const size_t batch = widens ? tl_min_size(PIECE / part.length, BATCH) : BATCH;
    _Alignas(TL_ALIGNMENT) float widened[PIECE];
    tl_slice_pair pairs[BATCH];
    size_t term = first, count = 0;
    for (bool is_last = false; !is_last; term++) {
        prefetch_term(job, part, term + PREFETCHED_TERMS);
        const char *from = part.source + job->terms[term].position * job->rows->steps[SOURCE];
        if (widens) {
            convert(job, job->repeats ? 1 : part.length, from, job->dtype,
                    widened + count * part.length, job->wide);
            from = (const char *)(widened + count * part.length);
        }
        pairs[count++] = (tl_slice_pair){from, total};
        is_last =
            term + 1 == job->term_count || job->terms[term + 1].index != job->terms[first].index;
        if (is_last || count == batch) {
            kernel->slices(pairs, count, part.length, job->repeats);
            count = 0;
        }
    }
    return term;
}

/* Does the destinations whose first term is from `begin` up to `end`. */
static void scatter_piece(const sorted_job *job, piece part, size_t begin, size_t end) {
    const tl_scatter_job *scatter = job->scatter;
    const size_t size = tl_element_size(job->wide);
    _Alignas(TL_ALIGNMENT) double total[PIECE], identities[PIECE];
    const double identity = tl_identity_of(scatter->combine);
    tl_copy_run(job->isa, part.length, &identity, TL_F64, 0, identities, job->wide, (int64_t)size);
    while (begin > 0 && begin < end && job->terms[begin].index == job->terms[begin - 1].index) {
        begin++;
    }
    for (size_t next; begin < end; begin = next) {
        char *to = part.to + job->terms[begin].index * job->rows->steps[TO];
        if (scatter->excludes_self) {
            memcpy(total, identities, part.length * size);
        } else {
            convert(job, part.length, to, job->dtype, total, job->wide);
        }
        next = combine_terms(job, part, begin, total);
        const int64_t terms = (int64_t)(next - begin) + !scatter->excludes_self;
        if (scatter->averages && terms > 1) {
            tl_mean_kernel_for(job->isa, job->wide)(total, part.length, terms);
        }
        convert(job, part.length, total, job->wide, to, job->dtype);
    }
}

static void scatter_items(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const sorted_job *job = argument;
    const size_t run = (size_t)job->rows->starts.shape[0];
    for (size_t count; begin < end; begin += count) {
        const size_t number = begin / job->term_count, first = begin % job->term_count;
        const size_t offset = number % job->pieces_per_run * PIECE;
        tl_cursor cursor;
        tl_cursor_seek(&cursor, &job->rows->starts,
                       (int64_t)(number / job->pieces_per_run * run + offset));
        count = tl_min_size(job->term_count - first, end - begin);
        const piece part = {cursor.data[TO], cursor.data[SOURCE], tl_min_size(PIECE, run - offset)};
        scatter_piece(job, part, first, first + count);
    }
}

/* Sorts a private copy of the indices. Those that another process has made invalid since they were
 * checked go last, and are left out. */
static tl_status sort_terms(tl_context *ctx, sorted_job *job) {
    const tl_tensor list = tl_collapsed(&job->scatter->indices, ~tl_only_axis(job->scatter->axis));
    const tl_tensor *copy = &list;
    TL_TRY(tl_snapshot(ctx, &copy, TL_I64, TL_LAYOUT_ROW_MAJOR));
    uint64_t *indices = (uint64_t *)copy->data;
    const uint64_t invalid = job->rows->last_index + 1;
    for (size_t i = 0; i < job->rows->length; i++) {
        job->term_count += indices[i] < invalid;
        indices[i] = indices[i] < invalid ? indices[i] : invalid;
    }
    return tl_sort_indices(ctx, (const int64_t *)indices, job->rows->length, (int64_t)invalid,
                           &job->terms);
}

tl_status tl_scatter_sorted(tl_context *ctx, const tl_scatter_job *job,
                            const tl_scatter_rows *rows) {
    const size_t run = (size_t)rows->starts.shape[0];
    sorted_job sorted = {job,
                         rows,
                         .pieces_per_run = tl_divide_up(run, PIECE),
                         .isa = ctx->isa,
                         .dtype = job->to.dtype,
                         .wide = tl_compute_dtype(job->to.dtype),
                         .repeats = rows->starts.strides[SOURCE][0] == 0};
    TL_TRY(sort_terms(ctx, &sorted));
    tl_copy_initial(ctx, job);
    const size_t pieces = (size_t)rows->starts.count / run * sorted.pieces_per_run;
    tl_parallel(ctx, pieces * sorted.term_count, 50 + (double)tl_min_size(run, PIECE) / 2,
                scatter_items, &sorted);
    return TL_OK;
}
