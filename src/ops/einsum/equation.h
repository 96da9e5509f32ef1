/* Parsing an einsum's equation, and fitting it to the operands' shapes. */
#ifndef TL_OPS_EINSUM_EQUATION_H
#define TL_OPS_EINSUM_EQUATION_H

#include "tenlane/einsum.h"
#include "tensor/result.h"

/* A label is a letter, from A to Z and then a to z, or an axis of the ellipsis, from its last. */
enum { TL_LETTERS = 52, TL_LABELS = TL_LETTERS + TL_MAX_RANK };

/* One bit for each label. */
typedef uint64_t tl_labels;

typedef struct tl_subscripts {
    uint8_t count;
    uint8_t labels[TL_MAX_RANK];
    bool has_ellipsis; /* until the equation is fitted, which puts its labels in */
    uint8_t ellipsis_at;
} tl_subscripts;

/* The tape records a fitted one. */
typedef struct tl_equation {
    size_t count;
    bool is_implicit; /* it has no arrow */
    tl_subscripts operands[TL_MAX_EINSUM_OPERANDS], result;
} tl_equation;

/* Checks all that does not depend on shapes. */
tl_status tl_parse_equation(tl_context *ctx, const char *text, size_t operand_count,
                            tl_equation *equation);

/* Gives every axis of the operands a label, and the result a shape. */
tl_status tl_fit_equation(tl_context *ctx, tl_equation *equation, const tl_tensor *const *operands,
                          int64_t result_shape[TL_MAX_RANK]);

static inline tl_labels tl_only_label(uint8_t label) {
    return (tl_labels)1 << label;
}

#endif
