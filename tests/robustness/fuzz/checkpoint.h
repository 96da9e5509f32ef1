/* What the targets that load bundles require of a checkpoint. */
#ifndef TESTS_FUZZ_CHECKPOINT_H
#define TESTS_FUZZ_CHECKPOINT_H

#include "robustness/fuzz/fuzz.h"

/* Loads `read_name` by reading and `mapped_name` by mapping, which must give the same result. What
 * loads must come back the same from a saved file. Gives the bundle, or NULL if it was refused. */
tl_bundle *load_both_ways(tl_context *ctx, const char *read_name, const char *mapped_name);

/* Writes a safetensors file with this JSON header, and with its length and as much data as its
 * offsets ask for, so that a change to the header need not come with two more. */
void write_framed(const char *name, const void *header, size_t header_bytes);

#endif
