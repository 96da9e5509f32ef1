/* The equation of an einsum. */
#include "ops/einsum/equation.h"

#include <string.h>

static const char LETTERS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/* Reads up to the next comma or arrow, or the end. */
static tl_status parse_subscripts(tl_context *ctx, const char *text, const char **at,
                                  tl_subscripts *subscripts) {
    *subscripts = (tl_subscripts){0};
    for (; **at != '\0' && **at != ',' && strncmp(*at, "->", 2) != 0; ++*at) {
        const char *letter = strchr(LETTERS, **at);
        if (letter != NULL) {
            TL_REQUIRE(ctx, subscripts->count < TL_MAX_RANK, TL_ERR_LIMIT,
                       "%s has a term that is past the limit of %d axes", tl_quote(text).text,
                       TL_MAX_RANK);
            subscripts->labels[subscripts->count++] = (uint8_t)(letter - LETTERS);
        } else if (strncmp(*at, "...", 3) == 0 && !subscripts->has_ellipsis) {
            subscripts->has_ellipsis = true;
            subscripts->ellipsis_at = subscripts->count;
            *at += 2;
        } else {
            TL_REQUIRE(ctx, **at == ' ', TL_ERR_ARGUMENT,
                       "%s is malformed at byte %td: a term has letters and at most one \"...\"",
                       tl_quote(text).text, *at - text);
        }
    }
    return TL_OK;
}

/* Makes an implicit result's subscripts, or checks an explicit one's. */
static tl_status settle_result(tl_context *ctx, const char *text, tl_equation *equation) {
    tl_labels seen = 0, repeated = 0;
    for (size_t i = 0; i < equation->count; i++) {
        for (size_t axis = 0; axis < equation->operands[i].count; axis++) {
            const tl_labels label = tl_only_label(equation->operands[i].labels[axis]);
            repeated |= seen & label;
            seen |= label;
        }
    }
    tl_subscripts *result = &equation->result;
    for (size_t axis = 0; axis < result->count; axis++) {
        TL_REQUIRE(ctx, seen & tl_only_label(result->labels[axis]), TL_ERR_ARGUMENT,
                   "the result of %s repeats %c, or no operand has it", tl_quote(text).text,
                   LETTERS[result->labels[axis]]);
        seen &= ~tl_only_label(result->labels[axis]);
    }
    for (uint8_t label = 0; equation->is_implicit && label < TL_LETTERS; label++) {
        if (seen & ~repeated & tl_only_label(label)) {
            TL_REQUIRE(ctx, result->count < TL_MAX_RANK, TL_ERR_LIMIT,
                       "the result of %s is past the limit of %d axes", tl_quote(text).text,
                       TL_MAX_RANK);
            result->labels[result->count++] = label;
        }
    }
    return TL_OK;
}

tl_status tl_parse_equation(tl_context *ctx, const char *text, size_t operand_count,
                            tl_equation *equation) {
    TL_REQUIRE(ctx, text != NULL, TL_ERR_ARGUMENT, "equation is NULL");
    TL_REQUIRE(ctx, operand_count <= TL_MAX_EINSUM_OPERANDS, TL_ERR_LIMIT,
               "%zu operands are past the limit of %d (TL_MAX_EINSUM_OPERANDS)", operand_count,
               TL_MAX_EINSUM_OPERANDS);
    *equation = (tl_equation){.result.has_ellipsis = true};
    const char *at = text;
    for (bool more = true; more; at += more) {
        tl_subscripts term;
        TL_TRY(parse_subscripts(ctx, text, &at, &term));
        if (equation->count < operand_count) {
            equation->operands[equation->count] = term;
        }
        equation->count++;
        more = *at == ',';
    }
    TL_REQUIRE(ctx, equation->count == operand_count, TL_ERR_ARGUMENT,
               "%s takes %zu operands, and not %zu", tl_quote(text).text, equation->count,
               operand_count);
    equation->is_implicit = *at == '\0';
    if (!equation->is_implicit) {
        at += 2;
        TL_TRY(parse_subscripts(ctx, text, &at, &equation->result));
        TL_REQUIRE(ctx, *at == '\0', TL_ERR_ARGUMENT, "%s has more than one result",
                   tl_quote(text).text);
    }
    return settle_result(ctx, text, equation);
}

/* The subscripts have room for `count` more labels. */
static void expand_ellipsis(tl_subscripts *subscripts, size_t count) {
    uint8_t *at = subscripts->labels + subscripts->ellipsis_at;
    memmove(at + count, at, (size_t)(subscripts->count - subscripts->ellipsis_at));
    for (size_t i = 0; i < count; i++) {
        at[i] = (uint8_t)(TL_LETTERS + count - 1 - i);
    }
    subscripts->count += (uint8_t)count;
    subscripts->has_ellipsis = false;
}

/* A size of 1 broadcasts between operands, but not within one. */
static tl_status fit_sizes(tl_context *ctx, size_t index, const tl_tensor *x,
                           const tl_subscripts *subscripts, int64_t sizes[TL_LABELS]) {
    for (size_t axis = 0; axis < x->rank; axis++) {
        const uint8_t *labels = subscripts->labels, label = labels[axis];
        const int64_t size = x->shape[axis];
        const int64_t own = x->shape[(const uint8_t *)memchr(labels, label, x->rank) - labels];
        TL_REQUIRE(ctx, size == own && (size == sizes[label] || size == 1 || sizes[label] == 1),
                   TL_ERR_SHAPE,
                   "operands[%zu] has shape %s, but its axis %zu (%.*s) has size %" PRId64
                   " elsewhere",
                   index, tl_shape_of(x).text, axis, label < TL_LETTERS ? 1 : 3,
                   label < TL_LETTERS ? &LETTERS[label] : "...", size != own ? own : sizes[label]);
        sizes[label] = size != 1 ? size : sizes[label];
    }
    return TL_OK;
}

tl_status tl_fit_equation(tl_context *ctx, tl_equation *equation, const tl_tensor *const *operands,
                          int64_t result_shape[TL_MAX_RANK]) {
    int64_t sizes[TL_LABELS];
    for (size_t label = 0; label < TL_LABELS; label++) {
        sizes[label] = 1;
    }
    size_t widest = 0;
    for (size_t i = 0; i < equation->count; i++) {
        tl_subscripts *term = &equation->operands[i];
        const size_t rank = operands[i]->rank;
        TL_REQUIRE(ctx, term->has_ellipsis ? rank >= term->count : rank == term->count,
                   TL_ERR_SHAPE, "operands[%zu] has shape %s, and its term has %d letters", i,
                   tl_shape_of(operands[i]).text, term->count);
        widest = tl_max_size(widest, rank - term->count);
        expand_ellipsis(term, rank - term->count);
        TL_TRY(fit_sizes(ctx, i, operands[i], term, sizes));
    }
    tl_subscripts *result = &equation->result;
    widest = result->has_ellipsis ? widest : 0;
    TL_TRY(tl_check_shape_argument(ctx, result_shape, result->count + widest));
    expand_ellipsis(result, widest);
    for (size_t axis = 0; axis < result->count; axis++) {
        result_shape[axis] = sizes[result->labels[axis]];
    }
    return TL_OK;
}
