/* The table of backward rules, in the order of tape/rules.h. */
#include "train/rules.h"

/* Views, copies and movement */

/* Indexing and sorting */

/* Elementwise operations and reductions */

/* Products and recurrent layers */

/* Convolution and images */

/* Softmax, norms and attention */

/* Losses and dropout */

/* The user's own */
extern const tl_rule tl_custom_rule;

static const tl_rule *const RULES[TL_RULE_COUNT] = {
    /* Views, copies and movement */

    /* Indexing and sorting */

    /* Elementwise operations and reductions */

    /* Products and recurrent layers */

    /* Convolution and images */

    /* Softmax, norms and attention */

    /* Losses and dropout */

    /* The user's own */
    [TL_RULE_CUSTOM] = &tl_custom_rule,
};

const tl_rule *tl_rule_named(tl_rule_name name) {
    return RULES[name];
}
