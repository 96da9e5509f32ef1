/* The operator table: a line for each family, under its folder. */
#include "runner/program/table.h"

/* clang-format off */
#define FAMILIES(X) \
    /* control/ */ \
    X(tl_optional_operators) \
    /* tensors/ */ \
    /* layers/ */ \
    /* signal/ */ \
    /* quantized/ */ \
    /* fused/ */ \
    /* the end */
/* clang-format on */

#define DECLARE(family) extern const tl_operator family[];
#define LIST(family) family,

FAMILIES(DECLARE)

const tl_operator *tl_operator_family(size_t index) {
    static const tl_operator *const families[] = {FAMILIES(LIST)};
    return index < sizeof families / sizeof families[0] ? families[index] : NULL;
}
