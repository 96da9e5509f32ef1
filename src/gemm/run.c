/* Choosing the method and the kernel of a batched GEMM whose operands are not prepacked. The choice
 * of dot products, GEMV or small-n, and of `kc`, sets the order of the sums, so it depends on
 * shapes and strides alone. The other methods give the same bits, and each instruction set has its
 * own thresholds for them. */
#include "gemm/run.h"

#include "gemm/macrokernel.h"
#include "gemm/prepacked.h"
#include "kernels/gemm/blis.h"
#include "kernels/gemm/gemm.h"
#include "kernels/gemm/small_n.h"
#include "tensor/view.h"

enum {
    CACHED_B_BYTES =
        64 << 10, /* up to which B stays in the cache from one row of tiles to the next */
    B_ALIASING_BYTES = 1 << 10, /* rows of B that are a multiple of this apart share cache sets */
    UNPACKED_KC = 96,           /* so few rows of an unpacked B stay in L1 from tile to tile */
};

/* BLIS's `nc`, the columns of B that are packed at once. `kc` rows of the first fill a slice of L3.
 * Where A is a single block that is read in place, B is used once, and is packed in pieces that
 * stay in L2. Where all of A stays there too, the pieces are smaller still. */
enum { NC = 1024, NC_FOR_ONE_BLOCK = 128, NC_FOR_CACHED_A = 64, MIN_NC_PER_THREAD = 256 };

/* A transposed block of C stays in L2 until it is copied out. */
enum { TRANSPOSED_C_BYTES = 256 << 10 };

/* Both entry points get their own copy, as a small product would notice the calls. */
#define INLINE static inline __attribute__((always_inline))

static int64_t stride_of(const tl_tensor *x, size_t from_end) {
    return x->shape[x->rank - from_end] > 1 ? x->strides[x->rank - from_end] : 1;
}

/* Where B is broadcast over a batch axis, the matrices of A are stacked into one taller matrix. */
static void stack_rows(tl_tensor *a, tl_tensor *b, tl_tensor *c) {
    while (c->rank > 2 && stride_of(b, 3) == (b->shape[b->rank - 3] == 1)) {
        size_t axis = c->rank - 3;
        tl_tensor a_shape = tl_selected(a, axis, 0);
        tl_tensor c_shape = tl_selected(c, axis, 0);
        c_shape.shape[axis] = c->shape[axis] * c->shape[axis + 1];
        a_shape.shape[axis] = c_shape.shape[axis];
        if (!tl_reshaped(a, a_shape.shape, a_shape.rank, &a_shape) ||
            !tl_reshaped(c, c_shape.shape, c_shape.rank, &c_shape)) {
            return;
        }
        *a = a_shape;
        *b = tl_selected(b, axis, 0);
        *c = c_shape;
    }
}

/* A result of one column is computed transposed, because the kernels vectorise along rows. */
static void transpose_single_column(tl_tensor *a, tl_tensor *b, tl_tensor *c) {
    size_t last = c->rank - 1;
    if (c->shape[last] == 1 && stride_of(c, 2) == 1 &&
        (tl_is_float(c->dtype) || a->dtype != c->dtype)) {
        tl_tensor left = tl_transposed(b, last - 1, last);
        *b = tl_transposed(a, last - 1, last);
        *a = left;
        *c = tl_transposed(c, last - 1, last);
    }
}

/* Packing B pays when many rows use each element, and the elements of a panel are far apart. */
static size_t max_unpacked_rows(const tl_gemm_plan *plan, const tl_gemm_thresholds *limits) {
    const tl_gemm_args *args = &plan->whole;
    bool a_is_strided = args->a_column_stride != 1;
    if (args->n * args->k * plan->size <= CACHED_B_BYTES) {
        return a_is_strided ? SIZE_MAX : limits->unpacked_rows_cached;
    }
    bool b_aliases_in_cache = limits->suffers_from_aliasing &&
                              tl_stride_is_multiple_of(plan, args->b_row_stride, B_ALIASING_BYTES);
    if (b_aliases_in_cache || a_is_strided) {
        return limits->unpacked_rows_strided;
    }
    return limits->unpacked_rows;
}

/* Whether the sums are cut into blocks of UNPACKED_KC terms. These are the cases in which every
 * instruction set reads B in place, and reads it again for a second tile. */
static bool has_short_blocks(const tl_gemm_plan *plan) {
    static const tl_gemm_thresholds everywhere = {.unpacked_rows = TL_UNPACKED_ROWS,
                                                  .unpacked_rows_strided = TL_UNPACKED_ROWS_STRIDED,
                                                  .unpacked_rows_cached = TL_UNPACKED_ROWS_CACHED,
                                                  .suffers_from_aliasing = true};
    const tl_gemm_args *args = &plan->whole;
    return plan->b_column_stride == 1 && args->m > TL_GEMV_ROWS &&
           args->n > tl_logical_nr(plan->size) && args->m <= max_unpacked_rows(plan, &everywhere);
}

/* With one block of rows, a separate packing pass would take much of the time. Packing in the
 * kernel relies on its prefetching, which needs several panels and a B well past the size of L1. */
static bool packs_in_kernel(const tl_gemm_plan *plan) {
    enum { MIN_PANELS = 4, MIN_B_BYTES = 2 * TL_L1_BUDGET };
    const tl_gemm_config *config = plan->config;
    const tl_gemm_args *args = &plan->whole;
    return config->matmul.packs_in_kernel && args->a_column_stride == 1 &&
           plan->b_column_stride == 1 && args->m <= config->mc &&
           args->n >= MIN_PANELS * config->nr && args->n * args->k * plan->size > MIN_B_BYTES &&
           !tl_a_aliases_in_cache(plan, args);
}

/* Whether a B that is small enough to read in place should be packed, so that A can be copied. */
static bool is_spoilt_by_aliasing(const tl_gemm_plan *plan) {
    const tl_gemm_args *args = &plan->whole;
    return args->k != 0 && args->n * args->k * plan->size <= CACHED_B_BYTES &&
           args->m > plan->config->matmul.unpacked_rows_cached && tl_transposes_a(plan, args);
}

/* Whether A costs nothing to read again, in place, for each few panels of B. That is as fast as
 * packing much of B at once, in a fraction of the scratch. With a short `k`, C is best written in
 * whole rows. */
static bool has_cached_a(const tl_gemm_plan *plan) {
    enum { ONE_SET_BYTES = 4 << 10 }; /* lines this far apart share one set of L1 */
    const tl_gemm_args *args = &plan->whole;
    return args->m * args->k * plan->size <= plan->config->matmul.cached_a_bytes &&
           args->k > TL_SHORT_K && !tl_a_aliases_in_cache(plan, args) &&
           !tl_stride_is_multiple_of(plan, args->a_column_stride, ONE_SET_BYTES);
}

static bool is_preferred(const tl_gemm_config *config, const tl_gemm_args *args) {
    const tl_gemm_thresholds *limits = &config->matmul;
    bool is_large = args->m >= limits->min_rows_strided;
    if (args->a_column_stride == 1) {
        is_large = args->m >= limits->min_rows && args->n >= limits->min_columns &&
                   args->m * args->n >= limits->min_elements;
    }
    return is_large && tl_gemm_suits(config, (tl_gemm_shape){args->n, args->k, 1});
}

/* May also replace the plan's config, and set its `gemv`, `kc` and `packs_b`. */
INLINE tl_gemm_method choose_method(const tl_context *ctx, tl_gemm_plan *plan, tl_dtype dtype,
                                    bool is_layer) {
    tl_gemm_args *args = &plan->whole;
    const bool a_is_contiguous = args->a_column_stride == 1;
    if (!tl_is_float(dtype)) {
        return TL_BY_INTEGERS;
    }
    /* Dot products and GEMV overwrite C. */
    if (tl_suits_dots(plan) && !args->accumulates) {
        return TL_BY_DOTS;
    }
    args->kc = has_short_blocks(plan) ? UNPACKED_KC : 0;
    if (dtype == TL_F32 && a_is_contiguous && plan->b_column_stride == 1 && !args->accumulates) {
        plan->gemv = tl_gemv_choose(ctx->isa, args);
        if (plan->gemv.kernel != NULL) {
            return TL_BY_GEMV;
        }
    }
    if (dtype == TL_F32 && is_preferred(tl_small_n_gemm_for(ctx->isa), args)) {
        plan->config = tl_small_n_gemm_for(ctx->isa);
        return TL_BY_PACKING;
    }
    /* Longer blocks of terms write a large C less often. A few rows are quicker with a smaller B.
     */
    if (is_layer && a_is_contiguous && args->m > TL_MC && args->k > TL_KC) {
        args->kc = TL_PACKED_KC;
        return TL_BY_PACKING;
    }
    if (is_spoilt_by_aliasing(plan)) {
        return TL_BY_PACKING;
    }
    if (args->k == 0 ||
        (plan->b_column_stride == 1 && args->m <= max_unpacked_rows(plan, &plan->config->matmul))) {
        return TL_BY_UNPACKED;
    }
    if (packs_in_kernel(plan)) {
        args->packs_b = true;
        return TL_BY_UNPACKED;
    }
    if (ctx->runtime->use_blis && !tl_epilogue_has_work(&args->epilogue) &&
        (a_is_contiguous || !has_cached_a(plan)) &&
        is_preferred(tl_blis_gemm_for(ctx->isa, dtype), args)) {
        plan->config = tl_blis_gemm_for(ctx->isa, dtype);
    }
    return TL_BY_PACKING;
}

static tl_block_limits limits_of(const tl_gemm_plan *plan, uint32_t threads) {
    const tl_gemm_config *config = plan->config;
    tl_block_limits limits = {SIZE_MAX, SIZE_MAX, config->mr, config->nr,
                              config->matmul.blocks_per_thread};
    if (plan->is_transposed) {
        limits.rows = tl_max_size(TRANSPOSED_C_BYTES / plan->size / plan->whole.n, config->mc);
        limits.column_unit = plan->whole.n;
    } else if (plan->whole.packs_b) {
        limits.columns = MIN_NC_PER_THREAD;
    } else if (plan->method == TL_BY_PACKING && has_cached_a(plan)) {
        limits.columns = NC_FOR_CACHED_A;
    } else if (plan->method == TL_BY_PACKING) {
        limits.columns =
            plan->whole.m > config->mc || tl_copies_a(plan, &plan->whole) ? NC : NC_FOR_ONE_BLOCK;
        /* Where only B is packed, threads that each take their own columns pack nothing twice. */
        if (config->pack_a == NULL) {
            size_t share = tl_max_size(tl_divide_up(plan->whole.n, threads), MIN_NC_PER_THREAD);
            limits.columns = tl_min_size(limits.columns, share);
        }
    } else if (plan->method != TL_BY_GEMV) {
        limits = tl_packed_limits(config, plan->whole.m);
    }
    return limits;
}

/* Sets the plan's operands and method. `fusion` may be NULL. */
INLINE void plan_product(const tl_context *ctx, const tl_tensor *a, const tl_tensor *b,
                         const tl_tensor *c, const tl_gemm_fusion *fusion, tl_gemm_plan *plan) {
    plan->config = tl_default_gemm_for(ctx->isa, c->dtype);
    plan->kernels = tl_matmul_kernels_for(ctx->isa, c->dtype);
    plan->size = tl_element_size(c->dtype);
    plan->whole = (tl_gemm_args){.m = (size_t)c->shape[c->rank - 2],
                                 .n = (size_t)c->shape[c->rank - 1],
                                 .k = (size_t)a->shape[a->rank - 1],
                                 .a = a->data,
                                 .b = b->data,
                                 .c = c->data,
                                 .a_row_stride = stride_of(a, 2),
                                 .a_column_stride = stride_of(a, 1),
                                 .b_row_stride = stride_of(b, 2),
                                 .c_row_stride = stride_of(c, 2)};
    if (fusion != NULL) {
        plan->whole.accumulates = fusion->accumulates;
        plan->whole.epilogue = fusion->epilogue;
    }
    plan->b_column_stride = stride_of(b, 1);
    plan->is_transposed = false;
    plan->method = choose_method(ctx, plan, c->dtype, fusion != NULL);
}

/* With few rows, packing a transposed B would take much of the time. The transposed product reads
 * it in place, as its A, and gives the same bits. That pays if A and C, which are transposed
 * instead, are small beside B, and if the rows nearly fill whole vectors. */
static bool suits_transposing(const tl_gemm_plan *plan) {
    const tl_gemm_config *config = plan->config;
    const tl_gemm_args *args = &plan->whole;
    const size_t m = args->m, b_elements = args->n * args->k, lanes = config->nr / 2;
    return plan->method == TL_BY_PACKING && args->b_row_stride == 1 && !args->accumulates &&
           config->pack_a == NULL && b_elements * plan->size > CACHED_B_BYTES && m >= lanes &&
           m <= config->mc && tl_round_up(m, lanes) - m <= lanes / 2 &&
           2 * m * (args->n + args->k) <= b_elements;
}

static void transpose_product(tl_gemm_plan *plan) {
    tl_gemm_args *args = &plan->whole;
    const tl_gemm_args given = *args;
    args->m = given.n;
    args->n = given.m;
    args->a_row_stride = plan->b_column_stride;
    args->a_column_stride = 1;
    args->b_row_stride = given.a_column_stride;
    plan->b_column_stride = given.a_row_stride;
    plan->is_transposed = true;
}

/* The tensors have only their batch axes. */
INLINE tl_status run_plan(tl_context *ctx, tl_gemm_plan *plan, const tl_tensor *a,
                          const tl_tensor *b, const tl_tensor *c) {
    if (suits_transposing(plan)) {
        transpose_product(plan);
    }
    const size_t m = plan->whole.m, n = plan->whole.n, k = plan->whole.k;
    tl_iterator_init(
        &plan->batch,
        (const tl_tensor *[]){c, plan->is_transposed ? b : a, plan->is_transposed ? a : b}, 3,
        TL_ORDER_LOGICAL);
    size_t copies = (size_t)plan->batch.count;
    ctx->flops += 2.0 * (double)copies * (double)m * (double)n * (double)k;
    ctx->kernel = tl_gemm_method_name(plan->method, plan->config);
    if (plan->method == TL_BY_GEMV && copies == 1 &&
        tl_gemv_should_split_k(ctx, plan->gemv, &plan->whole)) {
        return tl_gemv_split_k(ctx, plan->gemv, &plan->whole);
    }
    plan->blocks = tl_gemm_partition(ctx, copies, m, n, k, limits_of(plan, ctx->threads));
    plan->scratch.base = NULL;
    size_t bytes = tl_gemm_scratch_bytes(plan);
    if (bytes != 0) {
        TL_TRY(tl_scratch_per_thread(ctx, bytes, &plan->scratch));
    }
    tl_parallel(ctx, copies * plan->blocks.down * plan->blocks.across, plan->blocks.cycles,
                tl_gemm_macrokernel, plan);
    return TL_OK;
}

tl_status tl_gemm_run(tl_context *ctx, tl_tensor a, tl_tensor b, tl_tensor c,
                      const tl_narrow_output *narrow) {
    if (tl_count(&c) == 0) {
        return TL_OK;
    }
    stack_rows(&a, &b, &c);
    transpose_single_column(&a, &b, &c);
    tl_gemm_plan plan;
    plan_product(ctx, &a, &b, &c, NULL, &plan);
    c.rank -= 2;
    a.rank = c.rank;
    b.rank = c.rank;
    return narrow != NULL ? tl_gemm_run_narrow(ctx, &plan, &a, &b, narrow)
                          : run_plan(ctx, &plan, &a, &b, &c);
}

tl_status tl_gemm_run_fused(tl_context *ctx, const tl_tensor *a, const tl_tensor *b,
                            const tl_tensor *c, const tl_gemm_fusion *fusion) {
    if (tl_count(c) == 0) {
        return TL_OK;
    }
    tl_tensor left = *a, right = *b, product = *c;
    transpose_single_column(&left, &right, &product);
    tl_gemm_plan plan;
    plan_product(ctx, &left, &right, &product, fusion, &plan);
    const bool fuses = c->shape[1] > 1 && plan.method != TL_BY_DOTS && plan.method != TL_BY_GEMV;
    if (!fuses) {
        plan.whole.epilogue = (tl_epilogue){0};
    }
    left.rank = right.rank = product.rank = 0;
    TL_TRY(run_plan(ctx, &plan, &left, &right, &product));
    if (!fuses && tl_epilogue_has_work(&fusion->epilogue)) {
        const tl_gemm_args args = tl_epilogue_alone(&fusion->epilogue, (size_t)c->shape[0],
                                                    (size_t)c->shape[1], c->data, stride_of(c, 2));
        tl_gemm_run_packed(ctx, tl_default_gemm_for(ctx->isa, c->dtype), &args,
                           (tl_thread_scratch){0});
    }
    return TL_OK;
}
