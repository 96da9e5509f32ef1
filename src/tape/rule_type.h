/* The struct of a backward rule. rule.h says how to write one. */
#ifndef TL_TAPE_RULE_TYPE_H
#define TL_TAPE_RULE_TYPE_H

#include "tape/rules.h"
#include "tenlane/tensor.h"

enum { TL_MAX_INTERMEDIATES = 32 };

typedef struct tl_node tl_node;

/* A set of a node's tensors. The last bit of each kind stands for all the later ones too. */
typedef uint32_t tl_node_set;
enum { TL_INPUT_BITS = 24, TL_OUTPUT_BITS = 8 };
#define TL_INPUT(index) ((tl_node_set)1 << (index))
#define TL_OUTPUT(index) ((tl_node_set)1 << (TL_INPUT_BITS + (index)))
#define TL_ALL_INPUTS (TL_OUTPUT(0) - 1)

typedef struct tl_rule {
    /* It runs only if some input wants a gradient, and some result has one. */
    tl_status (*backward)(tl_context *ctx, tl_node *node);
    /* If not NULL, a first step, such as the derivative of a fused activation. It may set
     * `*result`, which then replaces the gradient of result 0. `*result` is NULL, or that gradient
     * if nothing else uses it. It is not repeated when `backward` fails and runs again. Only it
     * may read the saved results, which are then freed. */
    tl_status (*first_step)(tl_context *ctx, tl_node *node, tl_tensor **result);
    /* The tensors whose elements it reads: those of `saves`, and those that `also_saves` chooses
     * from the shapes, the attributes and tl_wants, if that is not NULL. */
    tl_node_set saves;
    tl_node_set (*also_saves)(const tl_node *node);
    /* Floating inputs that have no gradient. A call in which one of them is tracked fails. */
    tl_node_set constants;
    /* If not NULL, it is called once, when the node's saved tensors are freed. */
    void (*release)(const tl_node *node);
    /* For a result that is cheap to compute again from what the node saves anyway. If the first is
     * not NULL and gives true, later nodes that save that result do not hold it. The second then
     * writes it to `result` before each of their rules, and runs as a rule does. */
    bool (*can_recompute)(const tl_node *node);
    tl_status (*recompute)(tl_context *ctx, const tl_node *node, tl_tensor *result);
} tl_rule;

#endif
