/* Linked with --wrap, this has every runtime believe that the CPU has AVX-512. */
#include "tenlane.h"

tl_isa __wrap_tl_os_best_isa(void);

tl_isa __wrap_tl_os_best_isa(void) {
    return TL_ISA_AVX512;
}
