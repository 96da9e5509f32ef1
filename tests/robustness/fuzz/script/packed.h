/* Taking a prepared layer through its packed form, which may be damaged on the way. */
#ifndef TESTS_FUZZ_SCRIPT_PACKED_H
#define TESTS_FUZZ_SCRIPT_PACKED_H

#include "robustness/fuzz/script/operands.h"

typedef struct layer_kind {
    tl_status (*packed)(void *layer, tl_tensor **out);
    tl_status (*from_packed)(const tl_tensor *packed, void *out);
    void (*destroy)(void *layer);
} layer_kind;

/* Damages every later layer. By default, few are damaged. */
void damage_all_layers(void);

/* Takes ownership of `layer`, and returns it, or one that was opened from it, or NULL. If damage
 * changes a setting that was equal to `*inputs`, `*inputs` is updated too. */
void *repacked(const layer_kind *kind, void *layer, int64_t *inputs);

#endif
