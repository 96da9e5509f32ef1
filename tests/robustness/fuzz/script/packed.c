/* Round trips of a packed layer through a copy, a bundle or a segment. */
#include "robustness/fuzz/script/packed.h"

#include <stdlib.h>
#include <string.h>

enum { SETTINGS_OFFSET = 64, WEIGHTS_OFFSET = 256, MOST_BYTES = 1 << 20 };

static bool always_damaged;

void damage_all_layers(void) {
    always_damaged = true;
}

static void damage(char *start, int64_t *inputs) {
    size_t offset =
        rarely() ? choose(WEIGHTS_OFFSET / 4 - 1) * 4 : SETTINGS_OFFSET + choose(40) * 4;
    int64_t before, value = choose(2) ? choose_extreme() : choose(20);
    memcpy(&before, start + offset, sizeof before);
    memcpy(start + offset, &value, offset % 8 != 0 || choose(4) == 3 ? 4 : 8);
    *inputs = before == *inputs && value >= 0 && choose(2) ? value : *inputs;
}

/* The first `bytes` of `data`, and zeros after its end. The address may be odd. */
static tl_tensor *vector_of(const char *data, size_t data_bytes, int64_t bytes) {
    size_t shift = choose(2);
    char *copy = (char *)buffer_of((size_t)bytes + shift) + shift;
    memcpy(copy, data, data_bytes < (size_t)bytes ? data_bytes : (size_t)bytes);
    tl_tensor *x;
    note_status(tl_tensor_borrow(valid_ctx, TL_U8, &bytes, 1, copy, NULL, &x));
    return x;
}

/* Takes ownership of `x`, and returns it as a tensor of a bundle, which may be in a segment. */
static tl_tensor *through_a_bundle(tl_tensor *x, bool shared) {
    tl_bundle *bundle, *opened = NULL;
    tl_tensor *inside = NULL;
    if (note_status(tl_bundle_create(valid_ctx, &bundle)) &&
        note_status(tl_bundle_add(valid_ctx, bundle, "layer", x)) &&
        (!shared || note_status(tl_bundle_share(valid_ctx, "layer", bundle, NULL, &opened)))) {
        note_status(tl_bundle_get(valid_ctx, shared ? opened : bundle, "layer", &inside));
    }
    tl_bundle_destroy(bundle);
    tl_bundle_destroy(opened);
    tl_tensor_destroy(x);
    return inside;
}

static void *opened_from(const layer_kind *kind, tl_tensor *packed) {
    unsigned way = choose(4);
    packed = way >= 2 ? through_a_bundle(packed, way == 3) : packed;
    void *layer;
    step(kind->from_packed(rarely() ? any_tensor() : packed, out_to(&layer)));
    tl_tensor_destroy(packed);
    return layer;
}

/* Damaged settings mostly need another size, which the error message gives. */
static void *opened_damaged(const layer_kind *kind, const tl_tensor *packed, int64_t *inputs) {
    size_t bytes = (size_t)tl_tensor_count(packed);
    char *data = exact_copy(tl_tensor_data(packed), bytes);
    for (unsigned count = 1 + choose(3); count > 0; count--) {
        damage(data, inputs);
    }
    void *layer = opened_from(kind, vector_of(data, bytes, (int64_t)bytes));
    const char *need = layer == NULL ? strstr(tl_context_error(valid_ctx), "settings need ") : NULL;
    int64_t needed = need != NULL ? strtoll(need + strlen("settings need "), NULL, 10) : INT64_MAX;
    return needed <= MOST_BYTES ? opened_from(kind, vector_of(data, bytes, needed)) : layer;
}

void *repacked(const layer_kind *kind, void *layer, int64_t *inputs) {
    unsigned way = always_damaged ? 7 : choose(8);
    tl_tensor *packed;
    if (way < 6 || !step(kind->packed(layer, out_to(&packed)))) {
        return layer;
    }
    kind->destroy(layer);
    if (way == 6) {
        return opened_from(kind, packed);
    }
    layer = opened_damaged(kind, packed, inputs);
    tl_tensor_destroy(packed);
    return layer;
}
