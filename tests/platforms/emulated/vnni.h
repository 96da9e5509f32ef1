/* Put before the quantised kernels, this gives them VNNI's dot product on a CPU that lacks it. */
#ifndef TESTS_EMULATED_VNNI_H
#define TESTS_EMULATED_VNNI_H

#include <stddef.h>
#include <stdint.h>

/* `vpdpbusd`: each 32-bit lane gains four products of an unsigned and a signed byte. */
static __attribute__((noinline, unused)) void add_byte_products(size_t bytes, void *sums,
                                                                const void *u, const void *s) {
    for (size_t i = 0; i < bytes; i++) {
        int32_t sum;
        __builtin_memcpy(&sum, (char *)sums + i / 4 * 4, sizeof sum);
        sum += ((const uint8_t *)u)[i] * ((const int8_t *)s)[i];
        __builtin_memcpy((char *)sums + i / 4 * 4, &sum, sizeof sum);
    }
}

#define TL_EMULATED_DOT(sums, u, s) add_byte_products(sizeof(sums), &(sums), &(u), &(s))

#endif
