/* The target for sequences of API calls. */
#include "robustness/fuzz/script/script.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const family *const families[] = {&tensor_family, &arithmetic_family, &movement_family,
                                             &layer_family,  &attention_family,  &bundle_family,
                                             &shared_family, &setting_family,    &tape_family,
                                             &loss_family,   &select_family,     &signal_family};
    run_script(data, size, families, COUNT_OF(families), true);
    return 0;
}
