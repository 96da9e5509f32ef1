/* What every GEMM config must do for its callers, and the choice among them. */
#include "kernels/gemm/gemm.h"

#include "kernels/gemm/bf16_dot.h"
#include "kernels/gemm/blis.h"
#include "kernels/gemm/half.h"
#include "kernels/gemm/select.h"
#include "kernels/gemm/small_n.h"
#include "support/support.h"

#include <math.h>
#include <string.h>

enum { MAX_CONFIGS = 8 * TL_ISA_END };

/* Every config that this CPU can run. */
static size_t list_configs(const tl_gemm_config *configs[MAX_CONFIGS]) {
    size_t count = 0;
    for (tl_isa isa = TL_ISA_PORTABLE; isa < TL_ISA_END; isa++) {
        const tl_cpu cpu = tl_cpu_capped(tl_os_detect_cpu(), isa);
        if (cpu.isa != isa) {
            continue;
        }
        if (tl_has_bf16_dot(cpu.features)) {
            configs[count++] = tl_bf16_dot_gemm_for(isa);
        }
        configs[count++] = tl_default_gemm_for(isa, TL_F32);
        configs[count++] = tl_default_gemm_for(isa, TL_F64);
        configs[count++] = tl_small_n_gemm_for(isa);
        configs[count++] = &tl_half_gemms_for(isa)->f16;
        configs[count++] = &tl_half_gemms_for(isa)->bf16;
        if (tl_blis_family(isa) != NULL) {
            configs[count++] = tl_blis_gemm_for(isa, TL_F32);
            configs[count++] = tl_blis_gemm_for(isa, TL_F64);
        }
    }
    return count;
}

static double value_at(const tl_gemm_config *config, const void *data, size_t index) {
    return config->dtype == TL_F64 ? ((const double *)data)[index] : ((const float *)data)[index];
}

/* Small integers, so that every order of a sum gives the exact result. */
static void *integers(const tl_gemm_config *config, size_t count, size_t seed) {
    void *data = guarded_memory(count * tl_element_size(config->dtype));
    for (size_t i = 0; i < count; i++) {
        int value = (int)((i * i + seed * i) % 17) - 8;
        if (config->dtype == TL_F64) {
            ((double *)data)[i] = value;
        } else {
            ((float *)data)[i] = (float)value;
        }
    }
    return data;
}

/* The same values in the dtype that the config packs. */
static const char *as_b(const tl_gemm_config *config, const void *data, size_t count) {
    tl_tensor *b = zeros(config->b_dtype, SHAPE((int64_t)count));
    for (size_t i = 0; i < count; i++) {
        set_element(b, (int64_t)i, value_at(config, data, i));
    }
    return tl_tensor_data(b);
}

/* Dirty memory that ends at a guard page, after the bytes that BLIS may read ahead into. */
static char *packing_room(const tl_gemm_config *config, size_t bytes, size_t k) {
    if (config->pack_a != NULL) {
        bytes = tl_round_up(bytes + tl_max_size(config->mr, config->nr) * k * sizeof(double), 64);
    }
    return memset(memory_guarded_on(GUARD_AFTER, bytes), 0xFF, bytes);
}

/* B is packed a panel at a time from the last, and C is computed in two ranges of columns. */
static void assert_multiplies(const tl_gemm_config *config, size_t m, tl_gemm_shape shape,
                              bool b_is_transposed) {
    const size_t n = shape.n, k = shape.k, size = tl_element_size(config->dtype);
    const size_t b_row = b_is_transposed ? 1 : n, b_column = b_is_transposed ? k : 1;
    const char *a = integers(config, m * k, 3), *b = integers(config, k * n, 5);
    const char *source = as_b(config, b, k * n);
    char *c = integers(config, m * n, 7);
    char *packed_b = packing_room(config, config->packed_bytes(config, shape), k);
    for (size_t panel = tl_divide_up(n, config->nr); panel-- > 0;) {
        size_t column = panel * config->nr;
        config->pack_b(
            config, (tl_gemm_shape){tl_min_size(config->nr, n - column), k, 1},
            (tl_gemm_matrix){source + column * b_column * tl_element_size(config->b_dtype),
                             (int64_t)b_row, (int64_t)b_column},
            packed_b + config->b_offset(config, shape, column));
    }
    tl_gemm_args args = {.m = m,
                         .k = k,
                         .a = a,
                         .a_row_stride = (int64_t)k,
                         .a_column_stride = 1,
                         .b_is_packed = true,
                         .scratch = guarded_memory(config->scratch_bytes),
                         .c_row_stride = (int64_t)n};
    if (config->pack_a != NULL) {
        char *packed_a = packing_room(config, tl_round_up(m, config->mr) * k * size, k);
        config->pack_a(config, m, k, (tl_gemm_matrix){a, (int64_t)k, 1}, packed_a);
        args.a = packed_a;
    }
    for (size_t column = 0; column < n; column += args.n) {
        args.n = column == 0 ? tl_min_size(config->nr, n) : n - column;
        args.b = packed_b + config->b_offset(config, shape, column);
        args.c = c + column * size;
        config->multiply(&args);
    }

    size_t wrong = 0;
    for (size_t i = 0; i < m * n; i++) {
        double sum = 0;
        for (size_t term = 0; term < k; term++) {
            sum += value_at(config, a, i / n * k + term) *
                   value_at(config, b, term * b_row + i % n * b_column);
        }
        wrong += value_at(config, c, i) != sum;
    }
    void *row = guarded_memory(k * size);
    for (size_t column = 0; column < n; column++) {
        config->unpack_b(config, shape, packed_b, column, row);
        for (size_t term = 0; term < k; term++) {
            wrong += value_at(config, row, term) !=
                     value_at(config, b, term * b_row + column * b_column);
        }
    }
    cr_assert_eq(wrong, 0, "config %d of isa %u on %zu x %zu x %zu", (int)config->id, config->isa,
                 m, n, k);
    drop_kept();
}

TEST(gemm_config, each_multiplies_and_unpacks_what_it_packs_in_the_bytes_that_it_asks_for) {
    static const tl_gemm_shape shapes[] = {{1, 9, 1},   {3, 70, 1}, {4, 1031, 1}, {7, 131, 1},
                                           {16, 81, 1}, {37, 1, 1}, {65, 300, 1}, {131, 129, 1}};
    const tl_gemm_config *configs[MAX_CONFIGS];
    for (size_t i = list_configs(configs); i-- > 0;) {
        size_t tried = 0;
        for (size_t j = 0; j < COUNT_OF(shapes); j++) {
            if (tl_gemm_suits(configs[i], shapes[j])) {
                assert_multiplies(configs[i], 1, shapes[j], false);
                assert_multiplies(configs[i], 2 * configs[i]->mr + 1, shapes[j], true);
                assert_multiplies(configs[i], 4 * configs[i]->mr + 1, shapes[j], true);
                tried++;
            }
        }
        cr_assert(tried > 0);
        cr_assert(configs[i]->mc <= TL_MC);
    }
}

/* As convolution calls it: two taps, the second of which is padding in the last row. */
static void assert_runs_indirectly(const tl_gemm_config *config) {
    enum { M = 7, N = 3, K = 40, TAPS = 2 };
    const tl_gemm_shape shape = {N, K, TAPS};
    const size_t row_bytes = K * tl_element_size(config->dtype);
    const char *a = integers(config, M * K, 3), *b = integers(config, TAPS * K * N, 5);
    const void *bias = integers(config, N, 2), *residual = integers(config, M * N, 4);
    const void *zeros = guarded_memory(row_bytes), *rows[TAPS * M];
    void *c = integers(config, M * N, 7);
    void *packed = packing_room(config, config->packed_bytes(config, shape), K);
    for (size_t i = 0; i < M; i++) {
        rows[i] = a + i * row_bytes;
        rows[M + i] = i + 1 < M ? a + (i + 1) * row_bytes : zeros;
    }
    cr_assert(tl_gemm_suits(config, shape));
    config->pack_b(config, shape, (tl_gemm_matrix){b, N, 1}, packed);
    config->multiply(
        &(tl_gemm_args){.m = M,
                        .n = N,
                        .k = K,
                        .a_column_stride = 1,
                        .indirection = rows,
                        .taps = TAPS,
                        .padding = zeros,
                        .b = packed,
                        .b_is_packed = true,
                        .c = c,
                        .c_row_stride = N,
                        .epilogue = {bias, residual, N, .clamps = true, .ceiling = 500}});
    for (size_t i = 0; i < M * N; i++) {
        double sum = value_at(config, bias, i % N) + value_at(config, residual, i);
        for (size_t term = 0; term < TAPS * K; term++) {
            sum += value_at(config, rows[term / K * M + i / N], term % K) *
                   value_at(config, b, term * N + i % N);
        }
        cr_assert_eq(value_at(config, c, i), fmin(fmax(sum, 0), 500));
    }
}

TEST(gemm_config, each_that_convolution_can_select_takes_indirection_and_an_epilogue) {
    const tl_gemm_config *configs[MAX_CONFIGS];
    for (size_t i = list_configs(configs); i-- > 0;) {
        if (configs[i]->pack_a == NULL && configs[i]->b_dtype == configs[i]->dtype) {
            assert_runs_indirectly(configs[i]);
        }
    }
}

TEST(gemm_config, small_n_takes_the_room_of_a_logical_panel_and_the_same_shapes_everywhere) {
    const tl_gemm_config *configs[MAX_CONFIGS];
    for (size_t i = list_configs(configs); i-- > 0;) {
        const tl_gemm_config *fallback = tl_default_gemm_for(configs[i]->isa, TL_F32);
        size_t different = 0;
        for (size_t index = 0; index < 20 * 80 * 3; index++) {
            tl_gemm_shape shape = {1 + index % 20, index / 20 % 80, 1 + index / (20 * 80) * 4};
            const tl_gemm_config *config =
                tl_gemm_select((tl_cpu){fallback->isa, 0}, TL_WEIGHTS_F32, shape);
            tl_gemm_shape room = shape;
            room.n = config != fallback ? tl_logical_nr(sizeof(float)) : shape.n;
            different +=
                config->packed_bytes(config, shape) != fallback->packed_bytes(fallback, room);
            different += config->id !=
                         tl_gemm_select((tl_cpu){TL_ISA_PORTABLE, 0}, TL_WEIGHTS_F32, shape)->id;
        }
        cr_assert_eq(different, 0);
    }
}

TEST(gemm_config, a_size_that_overflows_saturates) {
    const tl_gemm_config *configs[MAX_CONFIGS];
    for (size_t i = list_configs(configs); i-- > 0;) {
        tl_gemm_shape shape = {4, (size_t)1 << 40, (size_t)1 << 24};
        cr_assert_eq(configs[i]->packed_bytes(configs[i], shape), SIZE_MAX);
    }
}

static bool is_narrow(tl_gemm_shape shape) {
    return shape.n < 8;
}

Test(gemm_config, the_choice_follows_format_features_and_shape) {
    const tl_features both = TL_FEATURE_AVX512_VNNI | TL_FEATURE_AVX512_BF16;
    const tl_gemm_config other_isa = {.isa = TL_ISA_NEON},
                         f64 = {.isa = TL_ISA_AVX512, .weights = TL_WEIGHTS_F64},
                         featured = {.isa = TL_ISA_AVX512, .features = both},
                         narrow = {.isa = TL_ISA_AVX512, .suits = is_narrow},
                         plain = {.isa = TL_ISA_AVX512};
    const tl_gemm_config *const configs[] = {&other_isa, &f64, &featured, &narrow, &plain};
#define CHOSEN(features, weights, n)                                                            \
    tl_gemm_first_match(configs, COUNT_OF(configs), (tl_cpu){TL_ISA_AVX512, features}, weights, \
                        (tl_gemm_shape){n, 1, 1})
    cr_assert_eq(CHOSEN(both, TL_WEIGHTS_F32, 4), &featured);
    cr_assert_eq(CHOSEN(TL_FEATURE_AVX512_VNNI, TL_WEIGHTS_F32, 4), &narrow);
    cr_assert_eq(CHOSEN(0, TL_WEIGHTS_F32, 8), &plain);
    cr_assert_eq(CHOSEN(both, TL_WEIGHTS_F64, 8), &f64);
}
