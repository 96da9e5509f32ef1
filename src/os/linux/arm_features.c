/* AArch64 CPU features, from the auxiliary vector. */
#include "os/arm_features.h"

#if defined(__aarch64__)

#include <sys/auxv.h>

bool tl_os_arm_has_dot_product(void) {
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
}

#endif
