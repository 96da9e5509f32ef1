/* The names of the public codes (statuses, dtypes and instruction sets), for messages. The public
 * headers declare the rest of codes.c. */
#ifndef TL_CORE_CODES_H
#define TL_CORE_CODES_H

#include "tenlane/runtime.h"

const char *tl_isa_name(tl_isa isa);

#endif
