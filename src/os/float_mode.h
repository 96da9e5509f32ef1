/* The calling thread's floating-point mode: its rounding and flush-to-zero settings. */
#ifndef TL_OS_FLOAT_MODE_H
#define TL_OS_FLOAT_MODE_H

#include <stdint.h>

uint64_t tl_os_float_mode(void);
void tl_os_set_float_mode(uint64_t mode);

#endif
