/* The names of the backward rules. An operation is recorded under one of these, and not with a
 * pointer to its rule, so that a program links the rules only if it creates a tape. train/rules.c
 * has the table. */
#ifndef TL_TAPE_RULES_H
#define TL_TAPE_RULES_H

typedef enum {
    /* Views, copies and movement */

    /* Indexing and sorting */

    /* Elementwise operations and reductions */

    /* Products and recurrent layers */

    /* Convolution and images */

    /* Softmax, norms and attention */

    /* Losses and dropout */

    /* The user's own */
    TL_RULE_CUSTOM,

    TL_RULE_COUNT
} tl_rule_name;

#endif
