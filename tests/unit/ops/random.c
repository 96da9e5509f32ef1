/* Random fills against docs/internals/random.md, bit for bit. A failure here means that seeds have
 * changed their meaning. */
#include "kernels/random/philox.h"
#include "support/philox.h"
#include "support/support.h"

#include <float.h>
#include <math.h>
#include <pthread.h>

static const generator START = {42, 0, 0};

TEST(random, philox_gives_the_published_answers) {
    /* The known answers of Random123, by D. E. Shaw Research. */
    static const struct {
        tl_sequence at;
        uint32_t words[4];
    } answers[] = {
        {{0, 0, 0}, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
        {{UINT64_MAX, UINT64_MAX, UINT64_MAX}, {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
        {{0x299f31d0a4093822, 0x0370734413198a2e, 0x85a308d3243f6a88},
         {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}},
    };
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        tl_sequence at = answers[i].at;
        for (uint64_t word = 0; word < 4; word++) {
            generator g = {at.seed, at.stream, at.counter};
            cr_assert_eq(reference_draw(g, word, 32), answers[i].words[word]);
        }
        for (tl_isa isa = TL_ISA_PORTABLE; isa != TL_ISA_BEST; isa = next_isa(isa)) {
            for (uint64_t lane = 0; lane < TL_BLOCK_BATCH; lane++) {
                uint32_t blocks[TL_BLOCK_BATCH][4];
                tl_philox_kernels_for(isa)->blocks(&at, -lane, TL_BLOCK_BATCH, blocks);
                cr_assert_arr_eq(blocks[lane], answers[i].words, sizeof blocks[lane]);
            }
        }
    }
}

/* The width of the reference's arithmetic. One operation in f64, rounded to f32, is the f32 one. */
static int width;

static double round_off(double x) {
    return width == 32 ? (float)x : x;
}

static double fraction(generator g, int64_t index) {
    int kept = width == 32 ? 24 : 53;
    return ldexp((double)(reference_draw(g, (uint64_t)index, width) >> (width - kept)), -kept);
}

/* The first terms of atanh(s) / s, sin(r) / r or cos(r), in the square. */
typedef enum { ATANH, SINE, COSINE } series_kind;

static double series(series_kind kind, double square) {
    double sum = 0;
    for (int n = width == 32 ? 4 : kind == ATANH ? 9 : kind == SINE ? 7 : 8; n >= 0; n--) {
        double divisor = kind == ATANH ? 2 * n + 1 : n % 2 == 0 ? 1 : -1;
        for (int factor = 2; kind != ATANH && factor <= 2 * n + (kind == SINE); factor++) {
            divisor *= factor;
        }
        sum = round_off(round_off(sum * square) + round_off(1 / divisor));
    }
    return sum;
}

static double reference_normal(generator g, int64_t index) {
    int64_t first = index / 32 * 32 + index % 16;
    int spare = width == 32 ? 8 : 11, k;
    double rest = (double)(reference_draw(g, (uint64_t)first, width) % (1U << spare)) + 0.5;
    double v = round_off(fraction(g, first) + ldexp(rest, -width)), m = frexp(v, &k);
    if (m < round_off(M_SQRT1_2)) {
        m *= 2;
        k--;
    }
    double s = round_off((m - 1) / round_off(m + 1));
    double near = round_off(4 * s * series(ATANH, round_off(s * s)));
    double radius = round_off(sqrt(round_off(round_off(k * round_off(-2 * M_LN2)) - near)));

    double u = fraction(g, first + 16), n = rint(4 * u);
    double r = round_off((4 * u - n) * round_off(M_PI_2)), square = round_off(r * r);
    double sine = round_off(r * series(SINE, square)), cosine = series(COSINE, square);
    double waves[] = {sine, cosine, -sine, -cosine};
    bool is_cosine = index % 32 < 16;
    double normal = round_off(radius * waves[((int)n + is_cosine) % 4]);

    long double angle = 6.283185307179586476925L * u;
    long double exact = sqrtl(-2 * logl(v)) * (is_cosine ? cosl(angle) : sinl(angle));
    if (fabsl(normal - exact) > 4 * radius * (width == 32 ? FLT_EPSILON : DBL_EPSILON)) {
        cr_assert_fail("%a is not Box and Muller's %La", normal, exact);
    }
    return normal;
}

typedef enum { UNIFORM, NORMAL, INTEGER, BERNOULLI, BERNOULLI_EACH, KINDS } kind;

typedef struct fill_case {
    kind kind;
    const tl_tensor *like, *probabilities;
    uint64_t strides; /* zero for row-major */
} fill_case;

static tl_status fill(tl_context *context, const fill_case *c, tl_tensor *dst) {
    switch (c->kind) {
    case UNIFORM:
        return tl_random_uniform(context, -1.5, 1.75, dst);
    case NORMAL:
        return tl_random_normal(context, 0.3, 1.7, dst);
    case INTEGER:
        return tl_random_integer(context, -20, 87, dst);
    case BERNOULLI:
        return tl_random_bernoulli(context, 0.3, dst);
    default:
        return tl_random_bernoulli_each(context, c->probabilities, dst);
    }
}

/* Fills twice, so that the second fill shows how far the first moved the generator. */
static tl_status compute(tl_context *context, const void *user, tl_tensor **result) {
    const fill_case *c = user;
    const tl_tensor *like = c->like;
    tl_tensor *dst = c->strides != 0 ? scrambled(like, c->strides) : zeros_like(like);
    assert_ok(fill(context, c, dst));
    assert_ok(fill(context, c, dst));
    return tl_tensor_alias(ctx, dst, result);
}

static void check(kind k, tl_dtype dtype, const int64_t *shape, size_t rank, uint64_t strides) {
    tl_tensor *expected = zeros(TL_F64, shape, rank);
    fill_case c = {k, zeros(dtype, shape, rank), NULL, strides};
    c.probabilities = RESULT(tl_unary, TL_UNARY_ABS,
                             random_tensor(dtype == TL_F64 ? TL_F64 : TL_F32, shape, rank, 1));
    width = dtype == TL_F64 || k == INTEGER || k == BERNOULLI ? 64 : 32;
    int64_t count = tl_tensor_count(expected), draws = k == NORMAL ? (count + 31) / 32 * 32 : count;
    generator g = {42, 0, (uint64_t)(draws * width + 127) / 128};
    for (int64_t i = 0; i < count; i++) {
        double u = fraction(g, i);
        double values[] = {
            [UNIFORM] = -1.5 + round_off(3.25 * u),
            [NORMAL] = round_off(0.3) + round_off(round_off(1.7) * reference_normal(g, i)),
            [INTEGER] = -20 + (double)reference_below(g, (uint64_t)i, 107),
            [BERNOULLI] = u < 0.3,
            [BERNOULLI_EACH] = u < element(c.probabilities, i),
        };
        set_element(expected, i, round_off(values[k]));
    }
    expected = RESULT(tl_cast, expected, dtype);
    double most = dtype == TL_F16 ? 1.75 - 0x1p-10 : dtype == TL_BF16 ? 1.75 - 0x1p-7 : 1.75;
    for (int64_t i = 0; i < count && k == UNIFORM; i++) {
        set_element(expected, i, fmin(element(expected, i), most));
    }
    assert_everywhere(compute, &c, expected, 0, 0);
    drop_kept();
}

TEST(random, fills_follow_the_documented_counters) {
    static const int64_t lengths[] = {0, 1, 3, 4, 5, 9, 16, 17, 31, 32, 33, 255, 257, 513, 1543};
    for (kind k = UNIFORM; k < KINDS; k++) {
        for (size_t i = 0; i < COUNT_OF(lengths); i++) {
            check(k, TL_F32, &lengths[i], 1, 0);
            check(k, TL_F64, &lengths[i], 1, 0);
        }
        for (tl_dtype dtype = TL_F32; dtype <= (k <= NORMAL ? TL_BF16 : TL_I64); dtype++) {
            check(k, dtype, SHAPE(3, 17, 19), dtype);
            check(k, dtype, SHAPE(5, 7, 3), 10 + dtype);
        }
        check(k, TL_F32, SCALAR, 0);
    }
    check(BERNOULLI, TL_BOOL, SHAPE(70), 0);
}

TEST(random, uniform_never_reaches_high) {
    static const double steps[] = {0, FLT_EPSILON, DBL_EPSILON, 0x1p-10, 0x1p-7};
    for (tl_dtype dtype = TL_F32; dtype <= TL_BF16; dtype++) {
        tl_tensor *x = zeros(dtype, SHAPE(300));
        double ranges[][2] = {{1, 1 + steps[dtype]}, {-1 - steps[dtype], -1}, {3, 3}};
        for (size_t i = 0; i < COUNT_OF(ranges); i++) {
            assert_ok(tl_random_uniform(ctx, ranges[i][0], ranges[i][1], x));
            assert_same_bits(x, RESULT(tl_tensor_full, dtype, SHAPE(300), ranges[i][0]));
        }
    }
    tl_tensor *x = zeros(TL_F16, SHAPE(300));
    assert_ok(tl_random_uniform(ctx, -0x1p-24, 0, x));
    assert_same_bits(x, RESULT(tl_tensor_full, TL_F16, SHAPE(300), -0x1p-24));
}

TEST(random, normal_numbers_have_the_normal_distribution) {
    enum { COUNT = 200000 };
    tl_tensor *x = zeros(TL_F32, SHAPE(COUNT));
    assert_ok(tl_context_seed(ctx, 1, 2));
    assert_ok(tl_random_normal(ctx, 0, 1, x));
    const double *values = values_of(x);
    for (int halves = -7; halves <= 7; halves++) {
        double below = 0, share = erfc(-halves / 2.0 / M_SQRT2) / 2;
        for (size_t i = 0; i < COUNT; i++) {
            below += values[i] < halves / 2.0;
        }
        cr_assert(fabs(below - COUNT * share) < 4 * sqrt(COUNT * share * (1 - share)));
    }
}

TEST(random, integers_redraw_what_would_be_biased) {
    /* Half of the draws are refused for this bound. */
    uint64_t bound = ((uint64_t)1 << 63) + 1;
    tl_tensor *x = zeros(TL_I64, SHAPE(600));
    assert_ok(tl_context_seed(ctx, 42, 0));
    assert_ok(tl_random_integer(ctx, INT64_MIN, 1, x));
    for (int64_t i = 0; i < 600; i++) {
        uint64_t offset = *(uint64_t *)element_address(x, i) - (uint64_t)INT64_MIN;
        cr_assert_eq(offset, reference_below(START, (uint64_t)i, bound));
    }
}

TEST(random, certain_tosses_are_certain_and_may_be_in_place) {
    tl_tensor *x = tensor_of(TL_F32, SHAPE(2, 3), VALUES(1, 0, 1, 0, 1, 0));
    assert_ok(tl_random_bernoulli_each(ctx, RESULT(tl_tensor_select, x, 0, 1), x));
    assert_values(x, SHAPE(2, 3), VALUES(0, 1, 0, 0, 1, 0));
    assert_ok(tl_random_bernoulli(ctx, 1, x));
    assert_values(x, SHAPE(2, 3), VALUES(1, 1, 1, 1, 1, 1));
}

static tl_status compute_permutation(tl_context *context, const void *like, tl_tensor **result) {
    tl_tensor *dst = scrambled(like, (uint64_t)tl_tensor_count(like));
    assert_ok(tl_random_permutation(context, dst));
    return tl_tensor_alias(ctx, dst, result);
}

TEST(random, a_permutation_is_the_documented_shuffle) {
    for (int64_t count = 0; count < 1000; count = 3 * count + 1) {
        tl_tensor *expected = RESULT(tl_tensor_arange_int, TL_I64, 0, count, 1);
        for (int64_t i = 0; i < count; i++) {
            int64_t place = (int64_t)reference_below(START, (uint64_t)i, (uint64_t)i + 1);
            set_element(expected, i, element(expected, place));
            set_element(expected, place, (double)i);
        }
        assert_everywhere(compute_permutation, zeros(TL_I64, &count, 1), expected, 0, 0);
        assert_everywhere(compute_permutation, zeros(TL_I16, &count, 1), expected, 0, 0);
    }
}

static void *draw_in_own_context(void *dst) {
    tl_context *own;
    tl_context_options options = {.size = sizeof options, .flags = TL_CONTEXT_SEEDED, .seed = 42};
    if (tl_context_create(runtime, &options, NULL, &own) == TL_OK) {
        tl_random_normal(own, 0, 1, dst);
        tl_context_destroy(own);
    }
    return NULL;
}

TEST(random, sixteen_threads_with_one_seed_each_get_the_serial_draw) {
    tl_tensor *serial = zeros(TL_F32, SHAPE(5000)), *drawn[16];
    assert_ok(tl_context_seed(ctx, 42, 0));
    assert_ok(tl_random_normal(ctx, 0, 1, serial));
    pthread_t threads[16];
    for (size_t i = 0; i < 16; i++) {
        drawn[i] = zeros(TL_F32, SHAPE(5000));
        cr_assert_eq(pthread_create(&threads[i], NULL, draw_in_own_context, drawn[i]), 0);
    }
    for (size_t i = 0; i < 16; i++) {
        pthread_join(threads[i], NULL);
        assert_same_bits(drawn[i], serial);
    }
}

TEST(random, a_refused_call_writes_and_draws_nothing) {
    tl_tensor *x = zeros(TL_F16, SHAPE(2)), *bytes = zeros(TL_U8, SHAPE(257));
    tl_tensor *single = zeros(TL_F32, SCALAR);
    assert_ok(tl_context_seed(ctx, 7, 1ULL << 40));
    assert_status(tl_random_uniform(ctx, 2, 1, x), TL_ERR_ARGUMENT, "low is above high");
    assert_status(tl_random_uniform(ctx, NAN, 1, x), TL_ERR_ARGUMENT, "finite");
    assert_status(tl_random_uniform(ctx, 0, 1e5, x), TL_ERR_ARGUMENT, "finite in f16");
    assert_status(tl_random_uniform(ctx, -3e38, 3e38, single), TL_ERR_ARGUMENT, "overflows");
    assert_status(tl_random_uniform(ctx, 0, 1, bytes), TL_ERR_DTYPE, "u8");
    assert_status(tl_random_uniform(ctx, 0, 1, NULL), TL_ERR_ARGUMENT, "dst is NULL");
    assert_status(tl_random_normal(ctx, 0, 1, RESULT(tl_tensor_read_only, x)), TL_ERR_READ_ONLY,
                  "dst");
    assert_status(tl_random_normal(ctx, 0, -1, x), TL_ERR_ARGUMENT, "deviation");
    assert_status(tl_random_normal(ctx, INFINITY, 1, x), TL_ERR_ARGUMENT, "mean");
    assert_status(tl_random_integer(ctx, 3, 3, x), TL_ERR_ARGUMENT, "low must be below high");
    assert_status(tl_random_integer(ctx, 0, 2050, x), TL_ERR_ARGUMENT, "-2048 to 2048");
    assert_status(tl_random_integer(ctx, -1, 5, bytes), TL_ERR_ARGUMENT, "0 to 255");
    assert_status(tl_random_bernoulli(ctx, 1.5, x), TL_ERR_ARGUMENT, "from 0 to 1");
    assert_status(tl_random_bernoulli_each(ctx, tensor_of(TL_F32, SHAPE(2), VALUES(1, NAN)), x),
                  TL_ERR_ARGUMENT, "1 of them");
    assert_status(tl_random_bernoulli_each(ctx, x, bytes), TL_ERR_SHAPE, "[257]");
    assert_status(tl_random_permutation(ctx, bytes), TL_ERR_ARGUMENT, "0 to 255");
    assert_status(tl_random_permutation(ctx, x), TL_ERR_DTYPE, "f16");
    assert_status(tl_random_permutation(ctx, zeros(TL_I32, SHAPE(2, 2))), TL_ERR_SHAPE, "dst");
    assert_values(x, SHAPE(2), VALUES(0, 0));

    width = 32;
    assert_ok(tl_random_uniform(ctx, 0, 1, single));
    assert_values(single, SCALAR, VALUES(fraction((generator){7, 1ULL << 40, 0}, 0)));
}
