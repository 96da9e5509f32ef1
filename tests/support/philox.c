/* The generator as docs/internals/random.md defines it. */
#include "support/philox.h"

uint64_t reference_draw(generator g, uint64_t index, int width) {
    uint64_t word = index * (uint64_t)(width / 32), block = g.counter + word / 4;
    uint32_t key[2] = {(uint32_t)g.seed, (uint32_t)(g.seed >> 32)};
    uint32_t x[4] = {(uint32_t)block, (uint32_t)(block >> 32), (uint32_t)g.stream,
                     (uint32_t)(g.stream >> 32)};
    for (int round = 0; round < 10; round++) {
        uint64_t p = (uint64_t)0xD2511F53 * x[0], q = (uint64_t)0xCD9E8D57 * x[2];
        x[0] = (uint32_t)(q >> 32) ^ x[1] ^ key[0];
        x[1] = (uint32_t)q;
        x[2] = (uint32_t)(p >> 32) ^ x[3] ^ key[1];
        x[3] = (uint32_t)p;
        key[0] += 0x9E3779B9;
        key[1] += 0xBB67AE85;
    }
    return x[word % 4] | (width == 64 ? (uint64_t)x[word % 4 + 1] << 32 : 0);
}

uint64_t reference_below(generator g, uint64_t index, uint64_t bound) {
    __extension__ typedef unsigned __int128 uint128;
    for (;; g.counter += (uint64_t)1 << 56) {
        uint128 product = (uint128)reference_draw(g, index, 64) * bound;
        if ((uint64_t)product >= ((uint128)1 << 64) % bound) {
            return (uint64_t)(product >> 64);
        }
    }
}
