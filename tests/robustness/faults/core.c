/* Runtimes, contexts, tensors, views and bundles under faults. */
#include "core/context.h"
#include "robustness/faults/script.h"

#include <sched.h>

SHM_TEST(faults, runtimes_and_contexts) {
    const uint32_t cpu = (uint32_t)sched_getcpu();
    tl_runtime_options hooks = failing_options();
    hooks.flags = TL_RUNTIME_PRIVATE_NAMESPACE;
    hooks.shared_directory = SEGMENTS;
    SCRIPT {
        tl_runtime *other;
        TRY(tl_runtime_create, &hooks, &report, OUT(other));
        TRY(tl_runtime_live_counts, other, SIZED(tl_live_counts));
        TRY(tl_context_create, other, NULL, &report, NEW(tl_context));
        TRY(tl_context_create, other,
            OPTIONS(tl_context_options, .threads = 3, .cpus = &cpu, .cpu_count = 1), &report,
            NEW(tl_context));
    }
    SCRIPT {
        CALL(tl_context_set_threads, 4);
        CALL(tl_context_set_cpus, &cpu, 1);
        TRY(tl_profile_start, faulty_ctx);
        CALL(tl_context_seed, 1, 2);
        CALL(tl_context_set_generator, &(tl_generator_state){1, 2, 3});
        CALL(tl_random_normal, 0, 1, X(40));
        TRY(tl_profile_stop, faulty_ctx);
        TRY(tl_context_empty_cache, faulty_ctx);
    }
    SCRIPT {
        tl_cancellation *cancellation;
        CALL(tl_cancellation_create, OUT(cancellation));
        CALL(tl_context_set_cancellation, cancellation);
    }
    /* With one CPU, the count is the same whether or not the quota can be read. */
    EACH(tl_pin_calling_thread, &cpu, 1);
    EACH(tl_context_set_threads, TL_THREADS_AUTO);
}

SHM_TEST(faults, a_forked_child) {
    FORKED_SCRIPT {
        CALL(tl_context_seed, 1, 2);
        CALL(tl_random_uniform, 0, 1, X(4000));
        CALL(tl_softmax, X(24, 8), 1, &(tl_tensor *){X(24, 8)});
    }
}

SHM_TEST(faults, a_generator_that_needs_entropy) {
    SCRIPT {
        faulty_ctx->generator = (tl_generator){0}; /* as in a context with no seed */
        CALL(tl_random_integer, 7, 8, T(TL_I32, 5));
    }
    SCRIPT {
        faulty_ctx->generator = (tl_generator){0};
        CALL(tl_context_generator, &(tl_generator_state){0});
    }
}

static void count_release(void *count) {
    ++*(int *)count;
}

SHM_TEST(faults, tensors) {
    static float data[6] = {1, 2, 3, 4, 5, 6};
    EACH(tl_tensor_zeros, TL_F32, SHAPE(2, 3), NEW(tl_tensor));
    EACH(tl_tensor_from_data, TL_F32, SHAPE(2, 3), data, sizeof data, NEW(tl_tensor));
    EACH(tl_tensor_to_data, T(TL_F32, 2, 3), VALUE(float), sizeof data);
    EACH(tl_tensor_to_data, T(TL_F32, 2, 3), VALUE(char) + 1, sizeof data); /* misaligned */
    EACH(tl_tensor_full, TL_F16, SHAPE(2, 3), 0.5, NEW(tl_tensor));
    EACH(tl_tensor_full_int, TL_I8, SHAPE(2, 3), 5, NEW(tl_tensor));
    EACH(tl_tensor_arange, TL_F32, 0, 1, 0.25, NEW(tl_tensor));
    EACH(tl_tensor_arange_int, TL_I32, 0, 9, 2, NEW(tl_tensor));
    EACH(tl_tensor_identity, TL_F32, 2, 3, NEW(tl_tensor));
    SCRIPT {
        int releases = 0;
        tl_tensor *borrowed;
        CALL(tl_tensor_borrow, TL_F32, SHAPE(6), data,
             OPTIONS(tl_borrow_options, .release = count_release, .user = &releases),
             OUT(borrowed));
        DROP(borrowed);
        CHECK(releases == 1);
    }
    SCRIPT {
        DLManagedTensorVersioned *managed;
        DLManagedTensor *legacy;
        CALL(tl_dlpack_export, X(2, 3), UNREAD(managed));
        CALL(tl_dlpack_import, managed, NEW(tl_tensor));
        CALL(tl_dlpack_export_legacy, X(2, 3), UNREAD(legacy));
        CALL(tl_dlpack_import_legacy, legacy, NEW(tl_tensor));
    }
}

SHM_TEST(faults, views) {
    EACH(tl_tensor_alias, X(2, 3), NEW(tl_tensor));
    EACH(tl_tensor_detach, X(2, 3), NEW(tl_tensor));
    EACH(tl_tensor_read_only, X(2, 3), NEW(tl_tensor));
    EACH(tl_tensor_view, X(6), SHAPE(2, 3), NEW(tl_tensor));
    EACH(tl_tensor_reshape, X(2, 3, 4), SHAPE(-1), NEW(tl_tensor));
    EACH(tl_tensor_transpose, X(2, 3), 0, 1, NEW(tl_tensor));
    EACH(tl_tensor_permute, X(2, 3, 4), AXES(2, 0, 1), NEW(tl_tensor));
    EACH(tl_tensor_slice, X(2, 3), 1, 0, 3, 2, NEW(tl_tensor));
    EACH(tl_tensor_select, X(2, 3), 0, 1, NEW(tl_tensor));
    EACH(tl_tensor_squeeze, X(1, 3), 0, NEW(tl_tensor));
    EACH(tl_tensor_unsqueeze, X(2, 3), 1, NEW(tl_tensor));
    EACH(tl_tensor_broadcast, X(1, 3), SHAPE(2, 3), NEW(tl_tensor));
    SCRIPT {
        tl_tensor *parts[3];
        CALL(tl_split, X(2, 3), NULL, 3, 1,
             ((void)OUT(parts[2]), (void)OUT(parts[1]), OUT(parts[0])));
    }
}

SHM_TEST(faults, bundles) {
    SCRIPT {
        tl_bundle *bundle;
        tl_tensor *frozen;
        CALL(tl_bundle_create, OUT(bundle));
        CALL(tl_bundle_add, bundle, "a", X(2, 3));
        CALL(tl_bundle_get, bundle, "a", OUT(frozen));
        for (char name[] = "b"; name[0] <= 'q'; name[0]++) { /* the table grows at the 17th */
            CALL(tl_bundle_add, bundle, name, frozen);
        }
        CALL(tl_bundle_set_metadata, bundle, "key", "old");
        CALL(tl_bundle_set_metadata, bundle, "key", "new");
        CALL(tl_bundle_set_typed_metadata, bundle, "layers",
             &(tl_metadata){TL_METADATA_INT, false, 1, &(int64_t){30}});
        CALL(tl_bundle_add_blocks, bundle, "blocks", T(TL_U8, 2, 18), TL_BLOCK_Q4_0);
        CALL(tl_bundle_get_blocks, bundle, "blocks", NEW(tl_tensor));
    }
}
