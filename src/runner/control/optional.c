/* Identity, and the operators on optionals. One that is present is simply its value. */
#include "runner/step.h"

static bool is_present(const tl_value *value) {
    return value->tensor != NULL || value->sequence != NULL;
}

static tl_status identity(tl_context *ctx, tl_step *step) {
    return tl_out_forward(ctx, step, 0, 0);
}

static tl_status has_element(tl_context *ctx, tl_step *step) {
    tl_tensor *y = NULL;
    TL_TRY(tl_out_new(ctx, step, 0, TL_BOOL, NULL, 0, &y));
    *y->data = (char)is_present(tl_in_value(step, 0));
    return TL_OK;
}

static tl_status get_element(tl_context *ctx, tl_step *step) {
    TL_REQUIRE(ctx, is_present(tl_in_value(step, 0)), TL_ERR_ARGUMENT, "the optional is absent");
    return tl_out_forward(ctx, step, 0, 0);
}

const tl_operator tl_optional_operators[] = {
    TL_OPERATOR("Identity", identity, 1, 1, .flags = TL_ANY_VALUES),
    TL_OPERATOR("Optional", identity, 0, 1, .flags = TL_ANY_VALUES, .attributes = "type:x"),
    TL_OPERATOR("OptionalHasElement", has_element, 0, 1, .flags = TL_ANY_VALUES),
    TL_OPERATOR("OptionalGetElement", get_element, 1, 1, .flags = TL_ANY_VALUES),
    {0},
};
