/* The table of backward rules. */
#ifndef TL_TRAIN_RULES_H
#define TL_TRAIN_RULES_H

#include "tape/rule.h"

const tl_rule *tl_rule_named(tl_rule_name name);

#endif
