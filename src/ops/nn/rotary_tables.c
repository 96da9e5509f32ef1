/* RoPE's sine and cosine tables, and the scalings of their frequencies that extend a model's
 * context. Each scaling is the `rope_type` of that name in transformers, computed in f64. */
#include "core/options.h"
#include "core/parallel.h"
#include "tenlane/attention.h"
#include "tensor/copy.h"
#include "tensor/result.h"

#include <math.h>

static const double TURN = 6.283185307179586; /* in radians */

/* The defaults of the options, as in Llama 3 and the YaRN paper. */
enum { LOW_FREQ_FACTOR = 1, HIGH_FREQ_FACTOR = 4, BETA_FAST = 32, BETA_SLOW = 1 };

/* Sets of rope types. */
enum {
    LLAMA3 = 1 << TL_ROPE_LLAMA3,
    YARN = 1 << TL_ROPE_YARN,
    LONGROPE = 1 << TL_ROPE_LONGROPE,
    USES_LENGTH = 1 << TL_ROPE_DYNAMIC | LLAMA3 | YARN | LONGROPE,
    USES_FACTOR = 1 << TL_ROPE_LINEAR | USES_LENGTH,
};

/* Each option must be positive and finite if it is set, and belong to the rope type. */
static tl_status check_each_option(tl_context *ctx, const tl_rotary_options *options) {
    static const char type_names[][12] = {"default", "linear", "dynamic",
                                          "llama3",  "yarn",   "longrope"};
    const struct {
        const char *name;
        double value;
        unsigned allowed, required;
    } fields[] = {
        {"factor", options->factor, USES_FACTOR, USES_FACTOR & ~LONGROPE},
        {"original_max_position_embeddings", (double)options->original_max_position_embeddings,
         USES_LENGTH, USES_LENGTH},
        {"low_freq_factor", options->low_freq_factor, LLAMA3, 0},
        {"high_freq_factor", options->high_freq_factor, LLAMA3, 0},
        {"attention_factor", options->attention_factor, YARN | LONGROPE, 0},
        {"beta_fast", options->beta_fast, YARN, 0},
        {"beta_slow", options->beta_slow, YARN, 0},
        {"mscale", options->mscale, YARN, options->mscale_all_dim != 0 ? YARN : 0},
        {"mscale_all_dim", options->mscale_all_dim, YARN, options->mscale != 0 ? YARN : 0},
        {"TL_ROTARY_NO_TRUNCATE", options->flags != 0, YARN, 0},
        {"short_factor", options->short_factor != NULL, LONGROPE, LONGROPE},
        {"long_factor", options->long_factor != NULL, LONGROPE, LONGROPE},
    };
    const unsigned type = 1U << options->rope_type;
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        double value = fields[i].value;
        TL_REQUIRE(ctx, value >= 0 && isfinite(value), TL_ERR_ARGUMENT,
                   "%s must be positive and finite", fields[i].name);
        TL_REQUIRE(ctx, value == 0 || (fields[i].allowed & type), TL_ERR_ARGUMENT,
                   "rope type %s does not use %s", type_names[options->rope_type], fields[i].name);
        TL_REQUIRE(ctx, value != 0 || !(fields[i].required & type), TL_ERR_ARGUMENT,
                   "rope type %s needs %s", type_names[options->rope_type], fields[i].name);
    }
    return TL_OK;
}

static double or_default(double value, double otherwise) {
    return value != 0 ? value : otherwise;
}

static tl_status read_options(tl_context *ctx, const tl_rotary_options *given, double base,
                              tl_rotary_options *options) {
    TL_TRY(TL_READ_OPTIONS(ctx, given, options, frequency_factors));
    TL_REQUIRE(ctx, options->rope_type <= TL_ROPE_LONGROPE, TL_ERR_ARGUMENT,
               "unknown rope type: %" PRIu32, options->rope_type);
    TL_TRY(tl_check_flags(ctx, options->flags, TL_ROTARY_NO_TRUNCATE));
    TL_TRY(check_each_option(ctx, options));
    options->low_freq_factor = or_default(options->low_freq_factor, LOW_FREQ_FACTOR);
    options->high_freq_factor = or_default(options->high_freq_factor, HIGH_FREQ_FACTOR);
    options->beta_fast = or_default(options->beta_fast, BETA_FAST);
    options->beta_slow = or_default(options->beta_slow, BETA_SLOW);
    TL_REQUIRE(ctx, options->high_freq_factor >= options->low_freq_factor, TL_ERR_ARGUMENT,
               "high_freq_factor is below low_freq_factor");
    TL_REQUIRE(ctx, options->beta_fast >= options->beta_slow, TL_ERR_ARGUMENT,
               "beta_fast is below beta_slow");
    TL_REQUIRE(ctx, options->rope_type != TL_ROPE_YARN || base > 1, TL_ERR_ARGUMENT,
               "rope type yarn needs a base above 1");
    if (options->rope_type == TL_ROPE_LONGROPE && options->attention_factor == 0) {
        TL_REQUIRE(ctx, options->factor != 0, TL_ERR_ARGUMENT,
                   "rope type longrope needs factor or attention_factor");
        TL_REQUIRE(ctx, options->original_max_position_embeddings > 1, TL_ERR_ARGUMENT,
                   "rope type longrope needs an original_max_position_embeddings above 1");
    }
    return TL_OK;
}

/* YaRN's correction to the magnitude of a rotated vector. */
static double yarn_magnitude(double factor, double mscale) {
    return factor > 1 ? 1 + 0.1 * mscale * log(factor) : 1;
}

static double attention_factor(const tl_rotary_options *options) {
    const double factor = options->factor;
    if (options->attention_factor != 0) {
        return options->attention_factor;
    }
    if (options->rope_type == TL_ROPE_YARN) {
        return yarn_magnitude(factor, or_default(options->mscale, 1)) /
               yarn_magnitude(factor, options->mscale_all_dim);
    }
    if (options->rope_type == TL_ROPE_LONGROPE && factor > 1) {
        return sqrt(1 + log(factor) / log((double)options->original_max_position_embeddings));
    }
    return 1;
}

/* Dynamic NTK scaling raises the base once the sequence is longer than in training. */
static double dynamic_base(const tl_rotary_options *options, double base, int64_t positions,
                           double pairs) {
    const int64_t original = options->original_max_position_embeddings;
    if (options->rope_type != TL_ROPE_DYNAMIC || positions <= original || pairs <= 1) {
        return base;
    }
    double stretch = 1 + options->factor * (double)(positions - original) / (double)original;
    return base * pow(stretch, pairs / (pairs - 1));
}

static double clamped_to_unit(double x) {
    return x > 1 ? 1 : x > 0 ? x : 0;
}

/* YaRN's ramp rises from the pair that makes `beta_fast` turns over the original context to the one
 * that makes `beta_slow`. */
static double yarn_ramp(const tl_rotary_options *options, double base, double pair, double pairs) {
    const double most_turns = (double)options->original_max_position_embeddings / TURN;
    const double least_width = 0.001;
    double start = pairs * log(most_turns / options->beta_fast) / log(base);
    double end = pairs * log(most_turns / options->beta_slow) / log(base);
    if (!(options->flags & TL_ROTARY_NO_TRUNCATE)) {
        start = floor(start);
        end = ceil(end);
    }
    start = start > 0 ? start : 0;
    end = end < 2 * pairs - 1 ? end : 2 * pairs - 1;
    return clamped_to_unit((pair - start) / or_default(end - start, least_width));
}

/* Llama 3's ramp is linear in the turns that a pair makes over the original context. */
static double llama3_ramp(const tl_rotary_options *options, double frequency) {
    double turns = (double)options->original_max_position_embeddings * frequency / TURN;
    return clamped_to_unit((options->high_freq_factor - turns) /
                           (options->high_freq_factor - options->low_freq_factor));
}

/* Divides a share of each frequency by `factor`: none of a fast pair's, and all of a slow one's. */
static void set_frequencies(const tl_rotary_options *options, double base, size_t pairs,
                            double *frequencies) {
    const tl_rope_type type = options->rope_type;
    for (size_t i = 0; i < pairs; i++) {
        double frequency = pow(base, -(double)i / (double)pairs);
        double share = type == TL_ROPE_LINEAR   ? 1
                       : type == TL_ROPE_LLAMA3 ? llama3_ramp(options, frequency)
                       : type == TL_ROPE_YARN   ? yarn_ramp(options, base, (double)i, (double)pairs)
                                                : 0;
        frequencies[i] = share != 0 ? frequency * (1 - share + share / options->factor) : frequency;
    }
}

/* A tensor of one divisor for each pair, which may be NULL. */
static tl_status check_divisors(tl_context *ctx, const char *name, const tl_tensor *divisors,
                                int64_t pairs) {
    if (divisors == NULL) {
        return TL_OK;
    }
    TL_TRY(tl_check_input(ctx, name, divisors, TL_FLOATS));
    return tl_check_shape(ctx, name, divisors, &pairs, 1);
}

/* Checks the values of such a tensor, and divides the frequencies by them, unless those are NULL.
 */
static tl_status divide_by(tl_context *ctx, const char *name, const tl_tensor *divisors,
                           double *frequencies) {
    if (divisors == NULL) {
        return TL_OK;
    }
    const int64_t size = (int64_t)tl_element_size(divisors->dtype);
    for (int64_t i = 0; i < divisors->shape[0]; i++) {
        double divisor;
        tl_copy_run(ctx->isa, 1, divisors->data + i * divisors->strides[0] * size, divisors->dtype,
                    size, &divisor, TL_F64, sizeof divisor);
        TL_REQUIRE(ctx, divisor > 0 && isfinite(divisor), TL_ERR_ARGUMENT,
                   "element %" PRId64 " of %s is not positive and finite", i, name);
        if (frequencies != NULL) {
            frequencies[i] /= divisor;
        }
    }
    return TL_OK;
}

typedef struct tables_job {
    tl_isa isa;
    size_t pairs;
    const double *frequencies;
    double magnitude;
    tl_tensor *cosines, *sines;
} tables_job;

static void store(tl_isa isa, const double *values, size_t count, const tl_tensor *table,
                  size_t position, size_t pair) {
    const int64_t size = (int64_t)tl_element_size(table->dtype);
    int64_t offset = (int64_t)position * table->strides[0] + (int64_t)pair * table->strides[1];
    tl_copy_run(isa, count, values, TL_F64, sizeof *values, table->data + offset * size,
                table->dtype, table->strides[1] * size);
}

static void fill_positions(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    enum { BUFFERED_PAIRS = 64 };
    const tables_job *job = argument;
    double cosines[BUFFERED_PAIRS];
    double sines[BUFFERED_PAIRS];
    for (size_t position = begin; position < end; position++) {
        for (size_t first = 0; first < job->pairs; first += BUFFERED_PAIRS) {
            size_t count = tl_min_size(BUFFERED_PAIRS, job->pairs - first);
            for (size_t i = 0; i < count; i++) {
                double angle = (double)position * job->frequencies[first + i];
                cosines[i] = cos(angle) * job->magnitude;
                sines[i] = sin(angle) * job->magnitude;
            }
            store(job->isa, cosines, count, job->cosines, position, first);
            store(job->isa, sines, count, job->sines, position, first);
        }
    }
}

static tl_status rotary_tables(tl_context *ctx, tl_dtype dtype, const int64_t shape[2], double base,
                               const tl_rotary_options *given, tl_tensor **cosines,
                               tl_tensor **sines) {
    const int64_t positions = shape[0], pairs = shape[1];
    tl_rotary_options options;
    TL_TRY(tl_check_dtype(ctx, "dtype", dtype, TL_FLOATS));
    TL_REQUIRE(ctx, base > 0, TL_ERR_ARGUMENT, "base must be positive");
    TL_TRY(read_options(ctx, given, base, &options));
    TL_TRY(tl_check_distinct(ctx, "cosines", cosines, "sines", sines));
    TL_TRY(check_divisors(ctx, "short_factor", options.short_factor, pairs));
    TL_TRY(check_divisors(ctx, "long_factor", options.long_factor, pairs));
    TL_TRY(check_divisors(ctx, "frequency_factors", options.frequency_factors, pairs));
    tables_job job = {
        .isa = ctx->isa, .pairs = (size_t)pairs, .magnitude = attention_factor(&options)};
    tl_result_spec spec = {.dtype = dtype, .shape = shape, .rank = 2, .name = "cosines"};
    TL_TRY(tl_result(ctx, cosines, &spec, &job.cosines));
    spec.name = "sines";
    TL_TRY(tl_result(ctx, sines, &spec, &job.sines));

    double *frequencies = tl_scratch(ctx, job.pairs * sizeof *frequencies);
    TL_TRY(tl_allocated(frequencies));
    set_frequencies(&options, dynamic_base(&options, base, positions, (double)pairs), job.pairs,
                    frequencies);
    bool is_long = positions > options.original_max_position_embeddings;
    TL_TRY(divide_by(ctx, "short_factor", options.short_factor, is_long ? NULL : frequencies));
    TL_TRY(divide_by(ctx, "long_factor", options.long_factor, is_long ? frequencies : NULL));
    TL_TRY(divide_by(ctx, "frequency_factors", options.frequency_factors, frequencies));
    job.frequencies = frequencies;
    double position_cycles = 100 * (double)pairs;
    tl_parallel(ctx, pairs != 0 ? (size_t)positions : 0, position_cycles, fill_positions, &job);
    return TL_OK;
}

tl_status tl_rotary_tables(tl_context *ctx, tl_dtype dtype, int64_t positions, int64_t pair_count,
                           double base, tl_tensor **cosines, tl_tensor **sines) {
    return TL_CALL(
        ctx, "rotary_tables",
        rotary_tables(ctx, dtype, (int64_t[]){positions, pair_count}, base, NULL, cosines, sines));
}

tl_status tl_rotary_tables_scaled(tl_context *ctx, tl_dtype dtype, int64_t positions,
                                  int64_t pair_count, double base, const tl_rotary_options *options,
                                  tl_tensor **cosines, tl_tensor **sines) {
    return TL_CALL(ctx, "rotary_tables_scaled",
                   rotary_tables(ctx, dtype, (int64_t[]){positions, pair_count}, base, options,
                                 cosines, sines));
}
