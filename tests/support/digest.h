/* Comparing results with a digest that was recorded on another CPU. */
#ifndef TESTS_DIGEST_H
#define TESTS_DIGEST_H

#include "core/state.h" /* before the fixture's globals, which its parameters would shadow */
#include "support/support.h"

/* FNV-1a of what has been noted so far. */
extern uint64_t digest;

/* These two note values as f64, and ignore a NaN's sign and payload. */
void note_value(double value);
void note(const tl_tensor *x);

/* Notes the elements' own bytes, which is quicker, for a result that has no NaN. */
void note_bits(const tl_tensor *x);

/* Runs `compute` on each table that the CPU has, with and without BLIS, on one thread and on three.
 * The portable table has no FMA, and is exempt. A failure prints the digest that it found. */
void assert_digest(void (*compute)(void), uint64_t expected);

#endif
