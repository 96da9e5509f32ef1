/* Calls on bundles and files. */
#include "robustness/fuzz/script/bundles.h"

static const char *const names[] = {"a", "b", "model.a", "c.d.e"};

tl_bundle *new_bundle(void) {
    tl_bundle *bundle;
    step(tl_bundle_create(ctx, out_to(&bundle)));
    for (size_t index = choose(COUNT_OF(names) + 1); index-- > 0;) {
        step(tl_bundle_add(ctx, OR_NULL(bundle), text_like(names[index]), any_tensor()));
        if (choose(2)) {
            step(
                tl_bundle_set_metadata(ctx, OR_NULL(bundle), text_like("key"), text_like("value")));
        }
    }
    return bundle;
}

void read_bundle(const tl_bundle *bundle) {
    record(digest_bundle(valid_ctx, bundle));
    const char *name = text_like(CHOOSE_FROM(names));
    record(tl_bundle_contains(bundle, name) + 2 * (tl_bundle_metadata(bundle, name) != NULL));
    size_t past = tl_bundle_count(bundle) + tl_bundle_metadata_count(bundle);
    REQUIRE(tl_bundle_name(bundle, past) == NULL && tl_bundle_metadata_key(bundle, past) == NULL);
    step(tl_bundle_get(ctx, bundle, name, out()));
}

static void build(void) {
    tl_bundle *bundle = new_bundle();
    read_bundle(bundle);
    tl_bundle_destroy(bundle);
}

/* Every path is in the process's folder. */
static const char *any_path(void) {
    static const char *const others[] = {"", "missing/file", "file/", "model.safetensors",
                                         "\x1b\xff"};
    path chosen = path_of(rarely() ? CHOOSE_FROM(others) : "file");
    return OR_NULL(exact_copy(chosen.text, sizeof chosen.text));
}

static const tl_save_options *save_options(void) {
    return SIZED(tl_save_options, .flags = flags_of(TL_SAVE_EXCLUSIVE));
}

static const tl_load_options *load_options(void) {
    return SIZED(tl_load_options, .flags = flags_of(TL_LOAD_MAP));
}

static void safetensors(void) {
    tl_bundle *bundle = new_bundle(), *loaded;
    const char *where = any_path();
    bool saved = step(tl_bundle_save(ctx, OR_NULL(bundle), where, save_options()));
    bool elsewhere = rarely();
    if (step(
            tl_bundle_load(ctx, elsewhere ? any_path() : where, load_options(), out_to(&loaded))) &&
        saved && !elsewhere) {
        uint64_t before = digest_bundle(valid_ctx, bundle),
                 after = digest_bundle(valid_ctx, loaded);
        REQUIRE(before == after || before == 0 || after == 0);
    }
    read_bundle(loaded);
    tl_bundle_destroy(bundle);
    tl_bundle_destroy(loaded);
}

static void npy(void) {
    tl_tensor *x = any_tensor();
    const char *where = any_path();
    bool saved = step(tl_npy_save(ctx, x, where, save_options()));
    tl_tensor **loaded = out();
    if (step(tl_npy_load(ctx, where, load_options(), loaded)) && saved) {
        REQUIRE(digest_tensor(*loaded) == digest_tensor(x));
    }
}

FAMILY(bundle_family, NULL, build, safetensors, npy);
