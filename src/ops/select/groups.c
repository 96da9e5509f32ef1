/* Grouping by refinement. All rows start as one group, and each column in turn sorts and splits the
 * groups that still have several rows. So an element is read at most once. */
#include "ops/select/groups.h"

#include "core/parallel.h"
#include "kernels/select/key.h"
#include "kernels/select/radix.h"

/* The flags of a place in the order. All rows of a group have a NaN, or none has. */
enum { STARTS_GROUP = 1, HAS_NAN = 2 };

enum { ENTRY_CYCLES = 16, MIN_SHARED_SORT = 4096 };

typedef struct refinement {
    tl_dtype dtype;
    int64_t row_bytes;
    tl_sort_entry *entries, *spare;
    uint8_t *flags;
    tl_buckets *buckets;
} refinement;

static void sort_buckets(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const refinement *job = argument;
    const size_t *starts = job->buckets->starts;
    tl_buckets scratch;
    for (size_t i = begin; i < end; i++) {
        tl_sort_entries(job->entries + starts[i], job->spare + starts[i], starts[i + 1] - starts[i],
                        &scratch);
    }
}

/* Sorts and splits the group of `count` rows at `start`. `column` is the element of row 0. */
static void split_group(tl_context *ctx, refinement job, const char *column, size_t start,
                        size_t count) {
    job.entries += start;
    job.flags += start;
    for (size_t i = 0; i < count; i++) {
        const char *element = column + job.entries[i].index * job.row_bytes;
        job.entries[i].key = (uint64_t)tl_key_at(element, job.dtype) ^ TL_KEY_SIGN;
    }
    if (count < MIN_SHARED_SORT) {
        tl_sort_entries(job.entries, job.spare, count, job.buckets);
    } else if (tl_partition_entries(job.entries, job.spare, count, job.buckets)) {
        const size_t buckets = job.buckets->count;
        tl_parallel(ctx, buckets, ENTRY_CYCLES * (double)count / (double)buckets, sort_buckets,
                    &job);
    }
    for (size_t i = 1; i < count; i++) {
        job.flags[i] |= job.entries[i].key != job.entries[i - 1].key ? STARTS_GROUP : 0;
    }
    const uint64_t nan_key = (uint64_t)TL_LAST_KEY ^ TL_KEY_SIGN;
    for (size_t i = count; job.dtype != TL_I64 && i > 0 && job.entries[i - 1].key == nan_key; i--) {
        job.flags[i - 1] |= HAS_NAN;
    }
}

/* Returns whether any group had several rows. */
static bool split_groups(tl_context *ctx, const refinement *job, const char *column, size_t rows) {
    bool any = false;
    for (size_t start = 0, end; start < rows; start = end) {
        for (end = start + 1; end < rows && !(job->flags[end] & STARTS_GROUP);) {
            end++;
        }
        if (end - start > 1) {
            split_group(ctx, *job, column, start, end - start);
            any = true;
        }
    }
    return any;
}

tl_status tl_group_rows(tl_context *ctx, const tl_tensor *x, int64_t rows, tl_groups *groups) {
    const size_t count = (size_t)rows;
    const int64_t size = (int64_t)tl_element_size(x->dtype);
    refinement job = {x->dtype, .row_bytes = (int64_t)tl_bytes(x) / tl_max_int(rows, 1)};
    job.buckets =
        tl_scratch(ctx, sizeof(tl_buckets) + (2 * count + 1) * sizeof(tl_sort_entry) + count);
    TL_TRY(tl_allocated(job.buckets));
    job.entries = (tl_sort_entry *)(job.buckets + 1);
    job.spare = job.entries + count;
    job.flags = memset(job.spare + count + 1, 0, count);
    for (int64_t row = 0; row < rows; row++) {
        job.entries[row].index = row;
    }
    for (int64_t offset = 0; offset < job.row_bytes; offset += size) {
        if (!split_groups(ctx, &job, x->data + offset, count)) {
            break;
        }
    }
    int64_t *starts = (int64_t *)job.spare, found = 0;
    for (int64_t i = 0; i < rows; i++) {
        starts[found] = i;
        found += i == 0 || job.flags[i] != 0;
    }
    starts[found] = rows;
    *groups = (tl_groups){job.entries, starts, found};
    return TL_OK;
}
