/* Bundles for the calls that take one. */
#ifndef TESTS_FUZZ_SCRIPT_BUNDLES_H
#define TESTS_FUZZ_SCRIPT_BUNDLES_H

#include "robustness/fuzz/script/operands.h"

/* A new bundle with a few tensors and metadata, or NULL. */
tl_bundle *new_bundle(void);

/* Makes a shared bundle of that kind with a builder. */
void build_shared_bundle(const char *name, const tl_shared_options *options, tl_bundle **shared);

/* Reads the whole of a bundle, which may be NULL, and keeps one of its tensors for later calls. */
void read_bundle(const tl_bundle *bundle);

#endif
