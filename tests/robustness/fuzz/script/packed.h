/* Taking a prepared layer through its packed form, which may be damaged on the way. */
#ifndef TESTS_FUZZ_SCRIPT_PACKED_H
#define TESTS_FUZZ_SCRIPT_PACKED_H

#include "robustness/fuzz/script/operands.h"

typedef struct layer_kind {
    tl_status (*packed)(void *layer, tl_tensor **out);
    tl_status (*from_packed)(const tl_tensor *packed, void *out);
    void (*destroy)(void *layer);
} layer_kind;

/* Has every later layer damaged, where otherwise few are. */
void damage_all_layers(void);

/* Takes over `layer`, and gives it back, or one that was opened from it, or NULL. If damage changes
 * a setting that was equal to `*inputs`, that follows it. */
void *repacked(const layer_kind *kind, void *layer, int64_t *inputs);

#endif
