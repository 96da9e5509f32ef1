/* A scatter whose arguments have been checked. Every scattering operation comes down to one. */
#ifndef TL_OPS_SCATTER_JOB_H
#define TL_OPS_SCATTER_JOB_H

#include "kernels/movement/scatter.h"
#include "ops/basic/index.h"
#include "tensor/copy.h"
#include "tensor/iterator.h"

#include <math.h>

/* Combines `source[i]` with `to[indices[i]]` along `axis`, in order. `indices` and `source` have
 * one shape, which on the other axes is that of `to`. Neither overlaps `to`. */
typedef struct tl_scatter_job {
    tl_combine combine;
    bool excludes_self; /* an element that an index names starts from the identity */
    bool averages;      /* a sum is divided by the number of its terms */
    size_t axis;
    tl_tensor to, indices, source;
    /* Unless `x` is NULL, it is first copied to `y`, of which `to` is a part. */
    const tl_tensor *x, *y;
} tl_scatter_job;

static inline void tl_copy_initial(tl_context *ctx, const tl_scatter_job *job) {
    if (job->x != NULL) {
        tl_copy_elements(ctx, job->x, job->y);
    }
}

/* A cast to i32 or i64 saturates, so an infinity suits those too. */
static inline double tl_identity_of(tl_combine combine) {
    static const double identities[] = {
        [TL_COMBINE_MULTIPLY] = 1, [TL_COMBINE_MIN] = INFINITY, [TL_COMBINE_MAX] = -INFINITY};
    return identities[combine];
}

/* A job as independent rows along its axis. */
typedef struct tl_scatter_rows {
    tl_iterator starts;                 /* of the rows, in the order that `to` has in memory */
    int64_t steps[TL_SCATTER_OPERANDS]; /* along a row, in bytes */
    size_t length;                      /* of a row of indices */
    uint64_t last_index;
} tl_scatter_rows;

static inline void tl_find_scatter_rows(const tl_scatter_job *job, tl_scatter_rows *rows) {
    const tl_tensor *operands[] = {&job->to, &job->indices, &job->source};
    tl_tensor starts[TL_SCATTER_OPERANDS];
    for (size_t i = 0; i < TL_SCATTER_OPERANDS; i++) {
        starts[i] = tl_collapsed(operands[i], tl_only_axis(job->axis));
        rows->steps[i] = tl_choices_along(operands[i], job->axis).stride *
                         (int64_t)tl_element_size(operands[i]->dtype);
    }
    tl_iterator_init(&rows->starts, (const tl_tensor *[]){&starts[0], &starts[1], &starts[2]},
                     TL_SCATTER_OPERANDS, TL_ORDER_MEMORY);
    rows->length = (size_t)job->indices.shape[job->axis];
    rows->last_index = tl_choices_along(&job->to, job->axis).last;
}

#endif
