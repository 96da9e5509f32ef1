/* MT19937 (Matsumoto and Nishimura, 1998), which here updates one word for each output. */
#include "kernels/runner/twister.h"

enum { WORDS = 624, MIDDLE = 397 };

typedef struct twister {
    uint32_t words[WORDS];
    size_t at;
} twister;

static uint32_t next_word(twister *state) {
    const size_t at = state->at;
    state->at = (at + 1) % WORDS;
    const uint32_t joined =
        (state->words[at] & 0x80000000) | (state->words[state->at] & 0x7fffffff);
    uint32_t y = state->words[(at + MIDDLE) % WORDS] ^ joined >> 1 ^ (joined & 1) * 0x9908b0df;
    state->words[at] = y;
    y ^= y >> 11;
    y ^= y << 7 & 0x9d2c5680;
    y ^= y << 15 & 0xefc60000;
    return y ^ y >> 18;
}

void tl_twister_mask(uint32_t seed, double ratio, size_t count, uint8_t *mask) {
    twister state = {{seed}, 0};
    for (uint32_t i = 1; i < WORDS; i++) {
        state.words[i] = 1812433253 * (state.words[i - 1] ^ state.words[i - 1] >> 30) + i;
    }
    for (size_t i = 0; i < count; i++) {
        const uint64_t high = next_word(&state) >> 5, low = next_word(&state) >> 6;
        mask[i] = (double)(high << 26 | low) * 0x1p-53 >= ratio;
    }
}
