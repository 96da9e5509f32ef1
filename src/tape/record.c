/* Handing a call's results and by-products to the tape. */
#include "tape/record.h"

static void drop_kept(tl_context *ctx, tl_status status, void *handle, void *unused) {
    (void)ctx, (void)status, (void)unused;
    tl_tensor_destroy(handle);
}

tl_status tl_keep(tl_context *ctx, const tl_tensor *tensor) {
    if (!tl_is_recording(ctx)) {
        return TL_OK;
    }
    tl_tensor *handle;
    TL_TRY(tl_tensor_handle(ctx, tensor, &handle));
    return tl_defer(ctx, drop_kept, handle, NULL);
}

const tl_tensor *tl_kept_by(const tl_cleanup *cleanup) {
    return cleanup->run == drop_kept ? cleanup->first : NULL;
}

static tl_tensor **result_parameter(const tl_tape_entry *entry, size_t index) {
    return entry->results != NULL ? entry->results[index] : &entry->result_array[index];
}

tl_tensor *tl_entry_result(const tl_context *ctx, const tl_tape_entry *entry, size_t index) {
    tl_tensor **parameter = result_parameter(entry, index);
    if (parameter == NULL || *parameter != NULL) {
        return parameter != NULL ? *parameter : NULL;
    }
    for (const tl_cleanup *cleanup = ctx->cleanups; cleanup != NULL; cleanup = cleanup->next) {
        if (cleanup->run == NULL && cleanup->second == (void *)parameter) {
            return cleanup->first;
        }
    }
    return NULL;
}

/* A recorded call has no destinations, so a result that is already set is a new one. */
tl_status tl_record_call(tl_context *ctx, const tl_tape_entry *entry) {
    tl_status status = ctx->tracker->record(ctx, entry);
    for (size_t i = 0; status != TL_OK && i < entry->result_count; i++) {
        tl_tensor **parameter = result_parameter(entry, i);
        if (parameter != NULL) {
            tl_keep_result_if(status, parameter);
        }
    }
    return status;
}
