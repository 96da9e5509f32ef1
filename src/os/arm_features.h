/* An AArch64 CPU's optional features, which only the operating system can read. */
#ifndef TL_OS_ARM_FEATURES_H
#define TL_OS_ARM_FEATURES_H

#include <stdbool.h>

/* Defined only on AArch64. */
bool tl_os_arm_has_dot_product(void);

#endif
