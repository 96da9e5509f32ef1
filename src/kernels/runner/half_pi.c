/* Payne-Hanek range reduction. */
#include "kernels/runner/half_pi.h"

#include <stdint.h>
#include <string.h>

__extension__ typedef unsigned __int128 uint128;

/* The bits of 2 / pi, from the one that is worth 2^63. */
static const uint64_t TWO_OVER_PI[] = {
    0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041,
    0xfe5163abdebbc561, 0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e,
    0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b,
    0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};

static uint128 word_at(unsigned bit) {
    const uint128 pair = (uint128)TWO_OVER_PI[bit / 64] << 64 | TWO_OVER_PI[bit / 64 + 1];
    return pair << bit % 64 >> 64;
}

double tl_reduce_by_half_pi(double x, bool *odd) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    const uint64_t implicit = (uint64_t)1 << 52, mantissa = (bits & (implicit - 1)) | implicit;
    /* x is mantissa * 2^exponent, so the bits before `first` add only even numbers to x * 2 / pi.
     */
    const int exponent = (int)(bits >> 52) - 1075;
    const unsigned first = (unsigned)(63 + exponent);
    const uint128 turns = (mantissa * word_at(first) << 64) + mantissa * word_at(first + 64) +
                          (mantissa * word_at(first + 128) >> 64);
    /* The top bit is the units. Read as signed, the rest is the distance to the nearest integer. */
    const uint128 fraction = turns << 1;
    *odd = (turns ^ fraction) >> 127;
    const double distance =
        (double)(int64_t)(uint64_t)(fraction >> 64) + (double)(uint64_t)fraction * 0x1p-64;
    return distance * (0x1p-64 * 1.57079632679489661923);
}
