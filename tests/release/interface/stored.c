/* Everything that a released version stored still opens, with all its contents. store/main.c wrote
 * each folder of samples/. */
#include "support/samples.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>

static void check_files(void) {
    assert_every_dtype(loaded_bundle("bundle.safetensors", 0));
    assert_every_dtype(loaded_bundle("bundle.safetensors", TL_LOAD_MAP));
    assert_values(RESULT(tl_npy_load, "tensor.npy", NULL), COUNTING);
}

/* A loader is never persistent, so what a release leaves of one is to be read and swept. */
static void check_loader(void) {
    tl_listing *listing;
    assert_ok(tl_shared_sweep(ctx, 0, &listing));
    cr_assert_eq(tl_listing_count(listing), 1);
    const tl_segment_info *loader = tl_listing_get(listing, 0);
    cr_assert(loader->kind == TL_SEGMENT_LOADER && loader->capacity == 4);
    cr_assert_eq(loader->field_count, 2);
    cr_assert_str_eq(loader->fields[1].name, "pixels");
    tl_listing_destroy(listing);
}

static void remove_all(void) {
    tl_listing *listing;
    assert_ok(tl_shared_list(ctx, 0, &listing));
    cr_assert_eq(tl_listing_count(listing), 7);
    for (size_t index = 0; index < tl_listing_count(listing); index++) {
        cr_assert_eq(tl_listing_get(listing, index)->state, TL_SEGMENT_PERSISTENT);
        assert_ok(tl_shared_unlink(ctx, tl_listing_get(listing, index)->name));
    }
    tl_listing_destroy(listing);
}

static void for_each_path(const char *folder, void (*visit)(const char *path)) {
    char pattern[PATH_MAX + 2];
    glob_t found;
    snprintf(pattern, sizeof pattern, "%s/*", folder);
    // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread
    cr_assert_eq(glob(pattern, 0, NULL, &found), 0, "nothing is in %s", folder);
    for (size_t index = 0; index < found.gl_pathc; index++) {
        visit(found.gl_pathv[index]);
    }
    globfree(&found);
}

static void check_folder(const char *folder) {
    for_each_path(folder, copy_sample);
    check_files();
    check_loader();
    for (size_t index = 0; index < SEGMENT_SAMPLES; index++) {
        segment_samples[index].check();
    }
    remove_all();
    drop_bundles();
    drop_kept();
}

SAMPLE_TEST(stored, every_released_sample_opens_whole) {
    for_each_path(samples_folder(), check_folder);
}
