/* Blockwise attention with an online softmax, as in FlashAttention. Only the scores of some queries
 * against one block of keys are ever held, so memory does not grow with the square of the length.
 *
 * A sequence's number of queries chooses between two methods, and its own lengths choose the blocks
 * of keys. Those set the order of the sums. How the queries are grouped does not, so that follows
 * the threads, the vector width and the heads that share their keys and values (GQA). */
#include "ops/attention/flash_attention.h"

#include "ops/attention/flash_decode.h"
#include "ops/attention/flash_operands.h"
#include "ops/attention/flash_prefill.h"
#include "tensor/check.h"

static size_t heads_in_group(const tl_flash_attention_job *job) {
    if (job->y.rank < 3) {
        return 1;
    }
    size_t axis = job->y.rank - 3;
    size_t by_keys = (size_t)(job->y.shape[axis] / job->key.shape[axis]);
    size_t by_values = (size_t)(job->y.shape[axis] / job->value.shape[axis]);
    size_t fewer = tl_min_size(by_keys, by_values);
    return tl_max_size(by_keys, by_values) % fewer == 0 ? fewer : 1;
}

void tl_flash_attention_describe(const tl_context *ctx, const tl_flash_attention_job *job,
                                 tl_attention_plan *plan) {
    size_t rank = job->y.rank;
    *plan = (tl_attention_plan){.job = job,
                                .isa = ctx->isa,
                                .work = tl_compute_dtype(job->y.dtype),
                                .query_size = (size_t)job->key.shape[rank - 1],
                                .value_size = (size_t)job->y.shape[rank - 1],
                                .heads = (size_t)tl_shape_count(job->y.shape, rank - 2)};
    if (tl_count(&job->y) == 0) {
        return;
    }
    plan->sequence_heads = plan->heads / job->sequence_count;
    plan->group = heads_in_group(job);
    for (size_t i = 0; i < job->sequence_count; i++) {
        plan->flops += 2 * tl_attention_terms(plan, &job->sequences[i]);
    }
}

tl_status tl_flash_attention_plan(tl_context *ctx, const tl_flash_attention_job *job,
                                  tl_attention_plan *plan) {
    tl_flash_attention_describe(ctx, job, plan);
    if (tl_count(&job->y) == 0) {
        return TL_OK;
    }
    if (job->dropout == NULL) {
        TL_TRY(tl_plan_decode(ctx, plan));
    }
    return tl_plan_prefill(ctx, plan);
}

void tl_flash_attention(tl_context *ctx, const tl_attention_plan *plan) {
    ctx->flops = plan->flops;
    /* A few queries that need statistics take both methods. Decoding has the last word, so that
     * recording changes no bit of the result. */
    tl_prefill(ctx, plan);
    tl_decode(ctx, plan);
}
