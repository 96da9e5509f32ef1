/* Linked with --wrap, this makes AVX-512 the table of every runtime that asks for no other. */
#include "tenlane.h"

tl_status __real_tl_runtime_create(const tl_runtime_options *options, tl_error *error,
                                   tl_runtime **out);
tl_status __wrap_tl_runtime_create(const tl_runtime_options *options, tl_error *error,
                                   tl_runtime **out);
tl_isa __wrap_tl_os_best_isa(void);

tl_status __wrap_tl_runtime_create(const tl_runtime_options *options, tl_error *error,
                                   tl_runtime **out) {
    tl_runtime_options own = options != NULL ? *options : (tl_runtime_options){.size = sizeof own};
    own.max_isa = own.max_isa == TL_ISA_BEST ? TL_ISA_AVX512 : own.max_isa;
    return __real_tl_runtime_create(&own, error, out);
}

tl_isa __wrap_tl_os_best_isa(void) {
    return TL_ISA_AVX512;
}
