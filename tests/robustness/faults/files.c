/* Loading and saving under faults. */
#include "robustness/faults/script.h"
#include "support/gguf.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#define BYTE_AT(begin, end) "{'dtype':'U8','shape':[],'data_offsets':[" #begin "," #end "]}"

SHM_TEST(faults, loading) {
    /* Metadata, a tensor that can be mapped, one that is misaligned and one that is skipped. */
    write_safetensors("one",
                      "{'__metadata__':{'k':'v'},'a':" BYTE_AT(
                          0, 1) ","
                                "'b':{'dtype':'I16','shape':[],'data_offsets':[1,3]},"
                                "'c':{'dtype':'U16','shape':[],'data_offsets':[3,5]}}",
                      BYTES("abcde"));
    write_safetensors("two", "{'d':" BYTE_AT(0, 1) "}", BYTES("f"));
    /* The deepest JSON, for the stack that it takes. */
    char deep[2 * TL_MAX_JSON_DEPTH - 1] = "", index[sizeof deep + 64];
    memset(deep, '[', TL_MAX_JSON_DEPTH - 1);
    memset(deep + TL_MAX_JSON_DEPTH - 1, ']', TL_MAX_JSON_DEPTH - 1);
    snprintf(index, sizeof index, "{'weight_map':{'a':'one','b':'one','d':'two'},'deep':%s}", deep);
    write_json("model.safetensors.index.json", index);
    assert_ok(tl_npy_save(ctx, random_tensor(TL_F32, SHAPE(2, 3), 1), "x.npy", NULL));
    drop_kept();
    for (uint64_t flags = 0; flags <= TL_LOAD_MAP; flags++) {
        const tl_load_options options = {sizeof options, flags};
        EACH(tl_bundle_load, "one", &options, NEW(tl_bundle));
        EACH(tl_bundle_load, ".", &options, NEW(tl_bundle));
        EACH(tl_npy_load, "x.npy", &options, NEW(tl_tensor));
    }
    /* This file takes precedence over the index, and no fault may cause a fallback to the index. */
    write_safetensors("model.safetensors", "{'e':" BYTE_AT(0, 1) "}", BYTES("g"));
    EACH(tl_bundle_load, ".", NULL, NEW(tl_bundle));
}

SHM_TEST(faults, loading_and_sharing_gguf) {
    gguf_model();
    write_file("model.gguf", GGUF_BYTES);
    gguf_shard(0, 2);
    write_file("m-00001-of-00002.gguf", GGUF_BYTES);
    gguf_shard(1, 2);
    write_file("m-00002-of-00002.gguf", GGUF_BYTES);
    EACH(tl_bundle_load, "model.gguf", NULL, NEW(tl_bundle));
    EACH(tl_bundle_load, "m-00002-of-00002.gguf", OPTIONS(tl_load_options, .flags = TL_LOAD_MAP),
         NEW(tl_bundle));
    tl_bundle *model = loaded_bundle("model.gguf", 0);
    SCRIPT {
        CALL(tl_bundle_share, "model", model, NULL, NEW(tl_bundle));
        CALL(tl_bundle_open, "model", NULL, NEW(tl_bundle));
    }
}

SHM_TEST(faults, lazy_bundles) {
    write_safetensors("one", "{'a':" BYTE_AT(0, 1) ",'b':" BYTE_AT(1, 2) "}", BYTES("ab"));
    EACH(tl_bundle_load, "one", OPTIONS(tl_load_options, .flags = TL_LOAD_LAZY), NEW(tl_bundle));
    tl_bundle *lazy = loaded_bundle("one", TL_LOAD_LAZY);
    EACH(tl_bundle_get, lazy, "a", NEW(tl_tensor));
    EACH(tl_bundle_share, "b", lazy, NULL, NEW(tl_bundle));
    SCRIPT {
        CALL(tl_bundle_save, lazy, "f", NULL);
        CHECK(unlink("f") == 0);
    }
    SCRIPT {
        tl_board *board;
        CALL(tl_board_create, "b", lazy, 1, 1, NULL, OUT(board));
        CALL(tl_board_publish, board, lazy, NULL);
    }
}

SHM_TEST(faults, saving) {
    tl_bundle *bundle = new_bundle();
    assert_ok(tl_bundle_add(ctx, bundle, "small", random_tensor(TL_F32, SHAPE(2, 3), 1)));
    assert_ok(tl_bundle_add(ctx, bundle, "unbuffered", random_tensor(TL_U8, SHAPE(70000), 2)));
    drop_kept();
    SCRIPT {
        CALL(tl_bundle_save, bundle, "f", OPTIONS(tl_save_options, .flags = TL_SAVE_EXCLUSIVE));
        /* Either call may fail, which only leaves the next save fewer attributes to copy. */
        setxattr("f", "user.note", "x", 1, 0);
        CHECK(chown("f", 1, 1) == 0 || errno == EPERM || errno == EINVAL);
        CALL(tl_npy_save, X(2, 3), "f", NULL);
        CHECK(unlink("f") == 0);
    }
}

SHM_TEST(faults, checkpoints) {
    SCRIPT {
        tl_checkpoint_entry entries[] = {
            {"first", .tensor = X(2, 3)},        {"generator", .generator = faulty_ctx},
            {"step", .integer = VALUE(int64_t)}, {"best", .real = VALUE(double)},
            {"last", .tensor = X(2, 3)},         {"workers", .setting = "2"}};
        CALL(tl_checkpoint_save, entries, COUNT_OF(entries), "f", NULL);
        entries[0].tensor = X(2, 3);
        CALL(tl_random_uniform, 0, 1, entries[4].tensor);
        CALL(tl_checkpoint_restore, entries, COUNT_OF(entries), "f");
        tl_bundle *saved;
        CALL(tl_checkpoint_load, "f", OUT(saved));
        CALL(tl_random_uniform, 0, 1, entries[0].tensor);
        CALL(tl_checkpoint_apply, entries, COUNT_OF(entries), saved);
        CHECK(unlink("f") == 0);
    }
}
