/* Measuring stack use: fill the stack below the caller with a pattern, and find the deepest word
 * that was overwritten. */
#include "support/stack.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { WORDS = (64 << 10) / sizeof(uint64_t), PAINT = 0xA5 };

/* The lowest word that was painted. It is below every live frame when it is read. */
static _Thread_local uintptr_t painted;

__attribute__((noinline)) void paint_stack(void) {
    if (STACK_IS_MEASURED) {
        uint64_t words[WORDS];
        uintptr_t start = (uintptr_t)memset(words, PAINT, sizeof words);
        __asm__ volatile("" : "+r"(start) : : "memory");
        painted = start;
    }
}

size_t stack_used(void) {
    const volatile uint64_t *words = (const uint64_t *)painted; // NOLINT(performance-no-int-to-ptr)
    /* NOLINTNEXTLINE(concurrency-mt-unsafe): no test changes its environment */
    size_t clean = STACK_IS_MEASURED && getenv("TENLANE_EMULATED_FRAMES") == NULL ? 0 : WORDS;
    while (clean < WORDS && words[clean] == UINT64_MAX / 255 * PAINT) {
        clean++;
    }
    return (WORDS - clean) * sizeof *words;
}
