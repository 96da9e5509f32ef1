/* Migrating segments of format 1 under faults. Whether a failed call had migrated one or not, the
 * next finds it whole. */
#include "robustness/faults/script.h"
#include "support/samples.h"

SAMPLE_TEST(faults, migrating_in_place) {
    const segment_sample *tensor = sample_of_kind(TL_SEGMENT_TENSOR);
    SCRIPT {
        copy_format_1(tensor->file);
        CALL(tl_shared_open, tensor->name, NULL, NEW(tl_tensor));
        tensor->check();
        assert_ok(tl_shared_unlink(ctx, tensor->name));
    }
}

SAMPLE_TEST(faults, migrating_by_copy) {
    const segment_sample *queue = sample_of_kind(TL_SEGMENT_QUEUE);
    SCRIPT {
        copy_format_1(queue->file);
        CALL(tl_queue_open, queue->name, NULL, NEW(tl_queue));
        queue->check();
        assert_ok(tl_shared_unlink(ctx, queue->name));
    }
}
