/* Packing the weights of an 8-bit integer layer. */
#include "ops/int8/layer.h"

#include "core/parallel.h"
#include "kernels/qgemm/select.h"
#include "tensor/view.h"

#include <string.h>

enum { COLUMN_VECTORS = 5 }; /* of tl_int8_parts */

/* The quantised linear layer's config, which stands in the packed header for the choice of
 * instruction that both layers make. */
static const tl_gemm_config *config_for(const tl_context *ctx) {
    return tl_qgemm_select(tl_cpu_of(ctx), TL_WEIGHTS_INT8, (tl_gemm_shape){0});
}

tl_int8_plan tl_int8_plan_for(const tl_gemm_config *config, const tl_int8_settings *settings) {
    const size_t groups = (size_t)settings->groups;
    const size_t height = (size_t)settings->size[0], width = (size_t)settings->size[1];
    tl_int8_plan plan = {.is_depthwise = groups > 1 && settings->groups == settings->inputs &&
                                         settings->groups == settings->outputs};
    /* A depthwise layer subtracts its zero points when it is packed, which takes nine bits. */
    const bool is_wide = plan.is_depthwise && (settings->flags & TL_INT8_ASYMMETRIC) != 0;
    const tl_int8_gemms *gemms = tl_int8_gemms_for(config->isa);
    plan.gemm = config->features != 0 && !is_wide ? &gemms->with_dot : &gemms->without_dot;
    const size_t terms = plan.gemm->terms;
    plan.products = plan.is_depthwise ? 1 : groups;
    plan.columns = (size_t)settings->outputs / plan.products;
    plan.padded_columns = tl_round_up(plan.columns, plan.gemm->lanes);
    const bool joins_columns = groups == 1 && (settings->flags & TL_INT8_DILATED) == 0;
    plan.run_rows = plan.is_depthwise ? tl_divide_up(height, terms) : height;
    plan.run_columns = joins_columns ? 1 : width;
    plan.run_terms = (size_t)settings->inputs / groups * (joins_columns ? width : 1);
    plan.steps = tl_max_size(tl_divide_up(plan.run_terms, terms), 1);
    plan.column_bytes = tl_size_product(plan.run_rows * plan.run_columns,
                                        plan.is_depthwise ? sizeof(int32_t) : plan.steps * terms);
    return plan;
}

static bool has_ones(const tl_int8_settings *settings, const tl_int8_plan *plan) {
    return (settings->flags & TL_INT8_ASYMMETRIC) != 0 && !plan->is_depthwise;
}

tl_int8_parts tl_int8_parts_of(const tl_int8_layer *layer, const tl_int8_plan *plan) {
    const size_t columns = plan->products * plan->padded_columns;
    int32_t *vectors = (int32_t *)(void *)layer->base.weights;
    char *panels = (char *)(vectors + COLUMN_VECTORS * columns);
    return (tl_int8_parts){
        .sums = vectors,
        .zero_points = vectors + columns,
        .integer_bias = vectors + 2 * columns,
        .scales = (float *)(vectors + 3 * columns),
        .float_bias = (float *)(vectors + 4 * columns),
        .panels = panels,
        .ones = has_ones(&layer->settings, plan) ? panels + columns * plan->column_bytes : NULL};
}

static tl_status lay_out(tl_context *ctx, const void *given, tl_layer_layout *layout) {
    const tl_int8_settings *settings = given;
    const int64_t sizes[] = {settings->inputs, settings->outputs, settings->groups,
                             settings->size[0], settings->size[1]};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        TL_REQUIRE(ctx, (uint64_t)sizes[i] <= TL_MAX_LAYER_SIZE, TL_ERR_LIMIT,
                   "the weight's size %" PRId64 " is past the limit of %d", sizes[i],
                   TL_MAX_LAYER_SIZE);
    }
    TL_REQUIRE(ctx, settings->size[0] > 0 && settings->size[1] > 0, TL_ERR_SHAPE,
               "the weight's window is empty");
    TL_REQUIRE(ctx,
               settings->groups > 0 && settings->inputs % settings->groups == 0 &&
                   settings->outputs % settings->groups == 0 &&
                   (settings->groups == 1 || settings->outputs > 0),
               TL_ERR_SHAPE, "%" PRId64 " outputs do not divide into %" PRId64 " groups",
               settings->outputs, settings->groups);
    layout->gemm = config_for(ctx);
    const tl_int8_plan plan = tl_int8_plan_for(layout->gemm, settings);
    const size_t columns =
        plan.products * plan.padded_columns + (has_ones(settings, &plan) ? plan.gemm->lanes : 0);
    layout->weight_bytes =
        tl_size_product(columns, tl_size_sum(plan.column_bytes, COLUMN_VECTORS * sizeof(int32_t)));
    return TL_OK;
}

static const tl_layer_kind kind = {"int8", sizeof(tl_int8_layer), sizeof(tl_int8_settings),
                                   lay_out};

typedef struct pack_job {
    tl_int8_settings settings;
    tl_int8_plan plan;
    tl_int8_parts parts;
    tl_int8_weights weights; /* dense, with the inputs innermost, unless `is_by_rows` */
    bool is_by_rows;         /* it is a matrix whose rows interleave into steps as they are */
    uint8_t flip;            /* that makes the values i8 */
    const char *ones;        /* a run of A, and then a row of zero weights for a panel */
    const size_t *zeros;     /* an offset for each run, and for each row of a tile */
} pack_job;

/* `from` is a column's runs, or NULL for ones. Its steps go `step_bytes` apart. */
static void pack_runs(const pack_job *job, const uint8_t *from, char *to, size_t step_bytes) {
    const size_t terms = job->plan.gemm->terms, run_terms = job->plan.run_terms;
    for (size_t run = 0; run < job->plan.run_rows * job->plan.run_columns; run++) {
        char *step = to + run * job->plan.steps * step_bytes;
        size_t at = 0;
        for (; from != NULL && terms == 4 && at + 4 <= run_terms; at += 4, step += step_bytes) {
            uint32_t four;
            memcpy(&four, from + run * run_terms + at, sizeof four);
            four ^= job->flip * 0x01010101U;
            memcpy(step, &four, sizeof four);
        }
        for (; at < run_terms; at += terms, step += step_bytes) {
            for (size_t i = 0; i < terms && at + i < run_terms; i++) {
                step[i] = (char)(from != NULL ? from[run * run_terms + at + i] ^ job->flip : 1);
            }
        }
    }
}

/* A depthwise step has the taps of adjacent rows. Returns their sum, less the zero point. */
static int32_t pack_taps(const pack_job *job, const uint8_t *from, int32_t zero_point, char *to,
                         size_t step_bytes) {
    const size_t terms = job->plan.gemm->terms, width = job->plan.run_columns;
    uint32_t sum = 0;
    for (size_t tap = 0; tap < (size_t)job->settings.size[0] * width; tap++) {
        const size_t row = tap / width, size = sizeof(int32_t) / terms;
        const int16_t value = (int16_t)((int8_t)(from[tap] ^ job->flip) - zero_point);
        memcpy(to + (row / terms * width + tap % width) * step_bytes + row % terms * size, &value,
               size);
        sum += (uint32_t)value;
    }
    return (int32_t)sum;
}

static const void *element_for(const tl_tensor *vector, size_t output) {
    return vector->data + (tl_count(vector) == 1 ? 0 : output * tl_element_size(vector->dtype));
}

static int32_t zero_point_of(const pack_job *job, size_t output) {
    const tl_tensor *given = job->weights.zero_point;
    return (int8_t)((given != NULL ? *(const uint8_t *)element_for(given, output) : 0) ^ job->flip);
}

static void pack_rows(const pack_job *job, size_t first, size_t count, char *to,
                      size_t step_bytes) {
    const tl_tensor *values = job->weights.values;
    const char *blank = job->ones + job->plan.steps * sizeof(int32_t);
    for (size_t step = 0; step < job->plan.steps; step++) {
        const char *rows[4];
        for (int64_t i = 0; i < 4; i++) {
            const int64_t row = 4 * (int64_t)step + i;
            rows[i] =
                row < values->shape[1] ? values->data + row * values->strides[1] + first : blank;
        }
        job->plan.gemm->interleave(rows, count, job->flip, to + step * step_bytes);
    }
}

/* Sets the sums of a packed panel's columns, as its product with a row of ones. */
static void sum_columns(const pack_job *job, size_t at, size_t count) {
    const tl_int8_plan *plan = &job->plan;
    int32_t *sums = job->parts.sums + at;
    plan->gemm->multiply(&(tl_int8_args){1,
                                         count,
                                         job->ones,
                                         job->zeros,
                                         job->zeros,
                                         plan->run_rows * plan->run_columns,
                                         plan->steps,
                                         job->parts.panels + at * plan->column_bytes,
                                         TL_I32,
                                         (char *)sums,
                                         count,
                                         {.offsets = sums}});
}

/* `at` is the place of `output` in the layer's vectors. Its sum starts without its values. */
static void pack_vectors(const pack_job *job, size_t output, size_t at, size_t terms) {
    const tl_int8_weights *weights = &job->weights;
    const int32_t zero_point = zero_point_of(job, output);
    job->parts.sums[at] = (int32_t)((uint32_t)terms * (uint32_t)-zero_point);
    job->parts.zero_points[at] = zero_point;
    job->parts.scales[at] =
        weights->scale != NULL ? *(const float *)element_for(weights->scale, output) : 1;
    if (weights->bias != NULL) {
        memcpy(weights->bias->dtype == TL_I32 ? (void *)&job->parts.integer_bias[at]
                                              : &job->parts.float_bias[at],
               element_for(weights->bias, output), sizeof(float));
    }
}

static void pack_panel(const pack_job *job, size_t product, size_t column) {
    const tl_int8_plan *plan = &job->plan;
    const tl_tensor *values = job->weights.values;
    const size_t terms = (size_t)tl_shape_count(values->shape + 1, 3);
    const size_t first = product * plan->columns + column,
                 at = product * plan->padded_columns + column;
    const size_t count = tl_min_size(plan->columns - column, plan->gemm->nr);
    const size_t lane_bytes = plan->is_depthwise ? sizeof(int32_t) : plan->gemm->terms;
    const size_t step_bytes = tl_round_up(count, plan->gemm->lanes) * lane_bytes;
    char *panel = job->parts.panels + at * plan->column_bytes;
    for (size_t i = 0; i < count; i++) {
        pack_vectors(job, first + i, at + i, terms);
        if (job->is_by_rows) {
            continue;
        }
        const uint8_t *from = (const uint8_t *)values->data + (first + i) * terms;
        if (plan->is_depthwise) {
            job->parts.sums[at + i] = pack_taps(job, from, job->parts.zero_points[at + i],
                                                panel + i * lane_bytes, step_bytes);
        } else {
            pack_runs(job, from, panel + i * lane_bytes, step_bytes);
        }
    }
    if (job->is_by_rows) {
        pack_rows(job, first, count, panel, step_bytes);
    }
    if (!plan->is_depthwise) {
        sum_columns(job, at, count);
    }
}

static size_t panels_of(const tl_int8_plan *plan) {
    return tl_divide_up(plan->columns, plan->gemm->nr);
}

static void pack_panels(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const pack_job *job = argument;
    const size_t panels = panels_of(&job->plan);
    for (size_t panel = begin; panel < end; panel++) {
        pack_panel(job, panel / panels, panel % panels * job->plan.gemm->nr);
    }
}

static tl_status pack(tl_context *ctx, pack_job *job) {
    const tl_int8_plan *plan = &job->plan;
    const tl_int8_gemm *gemm = plan->gemm;
    const tl_tensor *values = job->weights.values;
    job->is_by_rows = gemm->terms == 4 && values->strides[0] == 1 && job->settings.groups == 1 &&
                      values->shape[2] * values->shape[3] == 1;
    if (!job->is_by_rows) {
        TL_TRY(tl_convert_if_needed(ctx, &job->weights.values, values->dtype,
                                    TL_LAYOUT_CHANNELS_LAST));
    }
    const size_t offsets = plan->run_rows * plan->run_columns + TL_INT8_MR;
    size_t *zeros =
        tl_scratch(ctx, offsets * sizeof *zeros + plan->steps * sizeof(int32_t) + gemm->nr);
    TL_TRY(tl_allocated(zeros));
    job->zeros = memset(zeros, 0, offsets * sizeof *zeros);
    int32_t *ones = (int32_t *)(zeros + offsets);
    for (size_t step = 0; step < plan->steps; step++) {
        ones[step] = gemm->terms == 4 ? 0x01010101 : 0x00010001;
    }
    memset(ones + plan->steps, job->flip, gemm->nr);
    job->ones = (const char *)ones;
    tl_parallel(ctx, plan->products * panels_of(plan),
                (double)plan->column_bytes * (double)gemm->nr, pack_panels, job);
    if (job->parts.ones != NULL) {
        pack_runs(job, NULL, job->parts.ones, gemm->lanes * gemm->terms);
    }
    return TL_OK;
}

static tl_status prepare_vector(tl_context *ctx, const char *name, const tl_tensor **vector,
                                int64_t outputs, tl_dtypes allowed) {
    const tl_tensor *given = *vector;
    if (given == NULL) {
        return TL_OK;
    }
    TL_TRY(tl_check_input(ctx, name, given, allowed));
    TL_REQUIRE(ctx,
               tl_count(given) == 1 ||
                   (tl_count(given) == outputs && given->shape[given->rank - 1] == outputs),
               TL_ERR_SHAPE,
               "%s is %s, expected one element or one for each of %" PRId64 " outputs", name,
               tl_shape_of(given).text, outputs);
    return tl_convert_if_needed(ctx, vector, tl_is_float(given->dtype) ? TL_F32 : given->dtype,
                                TL_LAYOUT_ROW_MAJOR);
}

tl_tensor tl_int8_matrix_as_filters(const tl_tensor *matrix) {
    tl_tensor filters = tl_transposed(matrix, 0, 1);
    filters = tl_unsqueezed(&filters, 2);
    return tl_unsqueezed(&filters, 3);
}

tl_status tl_int8_create(tl_context *ctx, const tl_int8_weights *weights, tl_int8_layer **out) {
    pack_job job = {.weights = *weights};
    const tl_tensor *values = weights->values;
    const int64_t outputs = values->shape[0];
    TL_TRY(tl_check_dtype(ctx, "the weight", values->dtype, TL_BYTES));
    TL_TRY(prepare_vector(ctx, "the weight's zero point", &job.weights.zero_point, outputs,
                          TL_ONLY(values->dtype)));
    TL_TRY(prepare_vector(ctx, "the weight's scale", &job.weights.scale, outputs, TL_FLOATS));
    TL_TRY(prepare_vector(ctx, "bias", &job.weights.bias, outputs, TL_FLOATS | TL_ONLY(TL_I32)));
    TL_REQUIRE(ctx, weights->groups > 0, TL_ERR_ARGUMENT, "group must be 1 or more");
    job.flip = tl_flip_of(values->dtype) ^ TL_SIGN_BIT;
    job.settings = (tl_int8_settings){
        (int64_t)tl_min_size(tl_size_product((size_t)values->shape[1], (size_t)weights->groups),
                             INT64_MAX),
        outputs,
        weights->groups,
        {values->shape[2], values->shape[3]},
        (weights->is_dilated ? TL_INT8_DILATED : 0U) |
            (weights->bias != NULL && weights->bias->dtype != TL_I32 ? TL_INT8_FLOAT_BIAS : 0U)};
    const int64_t zero_points = weights->zero_point != NULL ? tl_count(weights->zero_point) : 1;
    for (size_t i = 0; i < (size_t)zero_points; i++) {
        job.settings.flags |= zero_point_of(&job, i) != 0 ? TL_INT8_ASYMMETRIC : 0;
    }

    tl_layer *layer;
    TL_TRY(tl_layer_new(ctx, &kind, &job.settings, out, &layer));
    job.plan = tl_int8_plan_for(layer->gemm, &job.settings);
    job.parts = tl_int8_parts_of((const tl_int8_layer *)layer, &job.plan);
    return outputs != 0 ? pack(ctx, &job) : TL_OK;
}

tl_status tl_int8_from_packed(tl_context *ctx, const tl_tensor *packed, tl_int8_layer **out) {
    return tl_layer_from_packed(ctx, &kind, packed, out, NULL);
}
