/* How an operator declares itself. step.h has what it can ask when it runs.
 *
 *     static tl_status leaky_relu(tl_context *ctx, tl_step *step) {
 *         return tl_leaky_relu(ctx, tl_in(step, 0), tl_attr_float(step, "alpha", 0.01F),
 *                              tl_out_over(step, 0, 0));
 *     }
 *     const tl_operator tl_activation_operators[] = {
 *         TL_OPERATOR("LeakyRelu", leaky_relu, 1, 1, .attributes = "alpha:f"),
 *         {0},
 *     };
 *
 * program/table.c lists each such array. */
#ifndef TL_RUNNER_OPERATOR_H
#define TL_RUNNER_OPERATOR_H

#include "core/text.h"

typedef struct tl_step tl_step;
typedef tl_status tl_step_fn(tl_context *ctx, tl_step *step);

typedef enum { TL_DOMAIN_ONNX, TL_DOMAIN_MICROSOFT, TL_DOMAIN_TENLANE } tl_domain;

enum { TL_NEWEST_OPSET = 27 };

/* No limit on the number of inputs or outputs. */
enum { TL_MANY = INT32_MAX };

enum {
    /* Its outputs do not follow from its inputs alone, so it is never folded or merged. */
    TL_RANDOM = 1,
    /* The runner opens a TL_CALL around `run`, which then uses tl_result, tl_scratch, tl_parallel
     * and the tl_op_ functions in place of public ones. */
    TL_ONE_CALL = 2,
    /* Its inputs may be sequences or absent optionals. Otherwise the runner refuses those. */
    TL_ANY_VALUES = 4,
    /* With TL_MANY inputs, those past `least_inputs` may be left out. */
    TL_GAPS = 8,
};

typedef struct tl_operator {
    const char *name;
    tl_step_fn *run;
    uint32_t least_inputs, most_inputs; /* the first `least_inputs` are never left out */
    uint32_t outputs;                   /* at most; zero means one */
    tl_domain domain;
    uint8_t since, until; /* the opsets that it serves, both included; zero means no bound */
    uint16_t flags;
    int32_t code; /* for a `run` that several operators share: see tl_code */

    /* Every attribute that it accepts, as "name:type" with spaces between. Any other is refused at
     * load. The type is a letter of tl_attribute_type, or `d` for an int that is one of our dtypes
     * in ONNX's numbering. `!` after it makes the attribute required, and `=` lists a text's
     * alternatives, the default first:
     *     "axis:i to:d! pads:I mode:s=constant|reflect|edge" */
    const char *attributes;

    /* The rest are optional. `check` and `open` run at load, outside any call. They see the
     * attributes, tl_has_in and the constant inputs; tl_in is NULL for other inputs.
     *
     * `check` runs before the passes, when large constants may have a shape but no data yet. Its
     * TL_ERR_UNSUPPORTED joins the one refusal. It also runs before each `open`. */
    tl_step_fn *check;
    /* Fills in `state_size` zeroed bytes, which tl_state gives to each run. They may point into
     * attributes and constants. `close` is called even if `open` failed. */
    tl_status (*open)(tl_context *ctx, tl_step *step, void *state);
    void (*close)(void *state);
    size_t state_size;
} tl_operator;

/* After `least` comes the most inputs, and then any other fields by name. */
#define TL_OPERATOR(type, function, least, ...) \
    { .name = (type), .run = (function), .least_inputs = (least), .most_inputs = __VA_ARGS__ }

/* The standard domain's is empty. */
const char *tl_domain_name(tl_domain domain);

/* Such as "Add" or "com.microsoft.Gelu". */
tl_text tl_operator_title(const char *domain, const char *type);

#endif
