/* Making a tensor over a buffer of its own, with any strides and values. */
#ifndef TESTS_FUZZ_SCRIPT_ELEMENTS_H
#define TESTS_FUZZ_SCRIPT_ELEMENTS_H

#include "robustness/fuzz/script/operands.h"

/* The 16 bits of `style` decide the strides and the values. With a positive `bound` those are from
 * 0 to `bound - 1`. A form with too many elements is one element, broadcast. Gives NULL for a form
 * that no tensor can have. */
tl_tensor *new_tensor(form f, unsigned style, int64_t bound);

/* Whether a tensor of this form would be small. */
bool has_few_elements(form f);

#endif
