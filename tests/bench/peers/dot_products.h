/* The fastest way that the compiler's target has to add exact products of narrow weights to a
 * vector of sums. Each `_PRODUCTS` is the number that one step adds in each 32 bits. Matrix
 * instructions, such as AMX's, are left out. */
#ifndef BENCH_DOT_PRODUCTS_H
#define BENCH_DOT_PRODUCTS_H

#ifdef __AVX512F__
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif
typedef float vector __attribute__((vector_size(LANES * sizeof(float))));
typedef int integers __attribute__((vector_size(sizeof(vector))));
typedef short shorts __attribute__((vector_size(sizeof(vector))));

/* HIDE keeps the compiler from reusing a product or dropping a sum. */
#ifdef __x86_64__
#define HIDE(x) __asm__ volatile("" : "+v"(x))
#define ACCUMULATE(instruction) __asm__(instruction " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#define MULTIPLY(instruction) __asm__(instruction " %2, %1, %0" : "=v"(products) : "v"(a), "v"(b))
#else
#define HIDE(x) __asm__ volatile("" : "+w"(x))
#define ACCUMULATE(instruction) __asm__(instruction : "+w"(sum) : "w"(a), "w"(b))
#endif

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__) || defined(__ARM_FEATURE_DOTPROD)
enum { INT8_PRODUCTS = 4, INT4_PRODUCTS = 4 };

static inline integers add_int8(integers sum, integers a, integers b) {
#ifdef __AVX512VNNI__
    ACCUMULATE("vpdpbusd");
#elif defined(__AVXVNNI__)
    ACCUMULATE("%{vex%} vpdpbusd");
#else
    ACCUMULATE("sdot %0.4s, %1.16b, %2.16b");
#endif
    return sum;
}

#define add_int4 add_int8

#elif defined(__AVX2__)
enum { INT8_PRODUCTS = 2, INT4_PRODUCTS = 4 };

/* vpmaddubsw has twice the products, but on 8-bit weights each needs a second multiply to widen. */
static inline integers add_int8(integers sum, integers a, integers b) {
    integers products;
    MULTIPLY("vpmaddwd");
    return sum + products;
}

/* Products of 4-bit weights are small enough to be summed in 16 bits for a whole block. */
static inline integers add_int4(integers sum, integers a, integers b) {
    shorts products;
    MULTIPLY("vpmaddubsw");
    return (integers)((shorts)sum + products);
}

#else
enum { INT8_PRODUCTS = 2, INT4_PRODUCTS = 2 };

/* In 16 bits. This is an upper bound, since real sums must also be widened. */
static inline integers add_int8(integers sum, integers a, integers b) {
    return (integers)((shorts)sum + (shorts)a * (shorts)b);
}

#define add_int4 add_int8
#endif

#if defined(__AVX512BF16__) || defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
enum { BF16_PRODUCTS = 2 };
#else
enum { BF16_PRODUCTS = 1 };
#endif

static inline integers add_bf16(integers sum, integers a, integers b) {
#ifdef __AVX512BF16__
    ACCUMULATE("vdpbf16ps");
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
    ACCUMULATE("bfdot %0.4s, %1.8h, %2.8h");
#else
    sum = (integers)((vector)sum + (vector)a * (vector)b);
#endif
    return sum;
}

#endif
