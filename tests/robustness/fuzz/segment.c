/* The target for segments: the library makes them, and the input damages them and uses them. */
#include "robustness/fuzz/script/script.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const family *const families[] = {&damage_family, &shared_family};
    run_script(data, size, families, COUNT_OF(families), false);
    return 0;
}
