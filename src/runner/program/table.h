/* The operator table. */
#ifndef TL_RUNNER_PROGRAM_TABLE_H
#define TL_RUNNER_PROGRAM_TABLE_H

#include "runner/operator.h"

/* Family `index`, which ends with an operator that has no name, or NULL past the last. */
const tl_operator *tl_operator_family(size_t index);

#endif
