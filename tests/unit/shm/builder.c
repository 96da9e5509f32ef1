/* Building a shared bundle a tensor at a time. */
#include "support/mounts.h"
#include "support/scratch_shm.h"
#include "support/steps.h"

#include <stdio.h>
#include <unistd.h>

static tl_bundle_builder *builder;

static void begin_with_stamp(int64_t stamp, tl_tensor **copy) {
    tl_tensor *x;
    CHECK_OK(ctx, tl_tensor_full(ctx, TL_I64, SHAPE(1000), (double)stamp, &x));
    CHECK_OK(ctx, tl_bundle_builder_create(ctx, &builder));
    CHECK_OK(ctx, tl_bundle_builder_add(ctx, builder, "x", x, copy));
    tl_tensor_destroy(x);
}

static tl_bundle *finish(const tl_shared_options *options) {
    tl_bundle *shared;
    CHECK_OK(ctx, tl_bundle_builder_publish(ctx, builder, "model", options, &shared));
    tl_bundle_builder_destroy(builder);
    return shared;
}

/* Destroys the bundle. */
static int64_t take_stamp(tl_bundle *bundle) {
    tl_tensor *x;
    CHECK_OK(ctx, tl_bundle_get(ctx, bundle, "x", &x));
    int64_t stamp = stamp_of_tensor(x);
    tl_tensor_destroy(x);
    tl_bundle_destroy(bundle);
    return stamp;
}

SHM_TEST(builder, tensors_of_any_size_and_strides_come_back_aligned_and_in_order) {
    enum { TENSORS = 40 };
    tl_tensor *tensors[TENSORS] = {zeros(TL_F16, SHAPE(0, 4)), random_tensor(TL_F64, SCALAR, 1),
                                   random_tensor(TL_F32, SHAPE(1100, 1000), 2)};
    tl_tensor *copies[TENSORS];
    char names[TENSORS][8];
    uint64_t seed = 1;
    assert_ok(tl_bundle_builder_create(ctx, &builder));
    for (int index = 0; index < TENSORS; index++) {
        if (tensors[index] == NULL) {
            int64_t rows = (int64_t)pick(&seed, 300), columns = (int64_t)pick(&seed, 300);
            tl_tensor *x = random_tensor(TL_F32 + pick(&seed, 9), SHAPE(rows, columns), seed);
            tensors[index] = index % 2 ? scrambled(x, seed) : x;
        }
        snprintf(names[index], sizeof names[index], "%d", TENSORS - index);
        assert_ok(
            tl_bundle_builder_add(ctx, builder, names[index], tensors[index], &copies[index]));
        cr_assert(tl_tensor_is_read_only(keep(copies[index])));
    }
    cr_assert_eq(count_segments(ctx), 0);
    tl_bundle *shared = finish(NULL), *opened;
    assert_ok(tl_bundle_open(ctx, "model", NULL, &opened));
    cr_assert_eq(tl_bundle_count(opened), TENSORS);
    for (int index = 0; index < TENSORS; index++) {
        cr_assert_str_eq(tl_bundle_name(opened, index), names[index]);
        tl_tensor *x = RESULT(tl_bundle_get, opened, names[index]);
        cr_assert_eq((uintptr_t)tl_tensor_data(x) % 64, 0);
        assert_same_bits(x, tensors[index]);
        assert_same_bits(RESULT(tl_bundle_get, shared, names[index]), tensors[index]);
        assert_same_bits(copies[index], tensors[index]);
    }
    tl_bundle_destroy(shared);
    tl_bundle_destroy(opened);
}

SHM_TEST(builder, blocks_and_metadata_keep_their_types) {
    tl_tensor *blocks = random_tensor(TL_U8, SHAPE(2, 18), 1);
    const tl_metadata sizes = {TL_METADATA_INT, true, 2, (int64_t[]){3, -4}};
    assert_ok(tl_bundle_builder_create(ctx, &builder));
    assert_ok(tl_bundle_builder_set_metadata(ctx, builder, "format", "old"));
    assert_ok(tl_bundle_builder_add_blocks(ctx, builder, "w", blocks, TL_BLOCK_Q4_0, NULL));
    assert_ok(tl_bundle_builder_set_typed_metadata(ctx, builder, "sizes", &sizes));
    assert_ok(tl_bundle_builder_set_metadata(ctx, builder, "format", "pt"));
    tl_bundle *shared = finish(NULL), *opened;
    assert_ok(tl_bundle_open(ctx, "model", NULL, &opened));
    cr_assert_eq(tl_bundle_block_format(opened, "w"), TL_BLOCK_Q4_0);
    assert_same_bits(RESULT(tl_bundle_get_blocks, opened, "w"), blocks);
    cr_assert_str_eq(tl_bundle_metadata(opened, "format"), "pt");
    cr_assert_eq(((const int64_t *)tl_bundle_typed_metadata(opened, "sizes")->items)[1], -4);
    tl_bundle_destroy(shared);
    tl_bundle_destroy(opened);
}

SHM_TEST(builder, an_empty_one_holds_its_name_and_no_descriptor) {
    size_t descriptors = count_files("/proc/self/fd");
    assert_ok(tl_bundle_builder_create(ctx, &builder));
    tl_bundle *shared = finish(NULL), *opened;
    cr_assert_eq(count_files("/proc/self/fd"), descriptors);
    assert_ok(tl_bundle_open(ctx, "model", NULL, &opened));
    tl_bundle_destroy(shared);
    tl_bundle_destroy(opened);
}

SHM_TEST(builder, a_copy_outlives_the_builder_and_is_a_holder_with_the_bundle) {
    tl_tensor *copy;
    begin_with_stamp(1, &copy);
    tl_bundle_builder_destroy(builder);
    cr_assert(stamp_of_tensor(keep(copy)) == 1 && count_segments(ctx) == 0);
    begin_with_stamp(2, &copy);
    tl_bundle_destroy(finish(NULL));
    cr_assert(sweep_segments(ctx) == 0 && count_segments(ctx) == 1);
    tl_tensor_destroy(copy);
    cr_assert_eq(count_segments(ctx), 0);
}

SHM_TEST(builder, a_refusal_leaves_it_as_it_was_and_publishing_uses_it_up) {
    tl_tensor *taken = new_counters(ctx, "model", 1), *row = zeros(TL_U8, SHAPE(17));
    tl_context *other = context_beside(ctx);
    tl_bundle *shared;
    begin_with_stamp(1, NULL);
    assert_status(tl_bundle_builder_add(ctx, builder, "x", row, NULL), TL_ERR_EXISTS,
                  "named \"x\"");
    assert_status(tl_bundle_builder_add(ctx, builder, "\xff", row, NULL), TL_ERR_ARGUMENT, "UTF-8");
    assert_status(tl_bundle_builder_add_blocks(ctx, builder, "w", row, TL_BLOCK_Q4_0, NULL),
                  TL_ERR_SHAPE, "Q4_0");
    assert_status(tl_bundle_builder_publish(ctx, builder, "", NULL, &shared), TL_ERR_ARGUMENT,
                  "empty");
    assert_status(tl_bundle_builder_publish(ctx, builder, "model", NULL, &shared), TL_ERR_EXISTS,
                  "already exists");
    CHECK_STATUS(other, tl_bundle_builder_publish(other, builder, "b", NULL, &shared),
                 TL_ERR_ARGUMENT);
    assert_ok(tl_bundle_builder_publish(ctx, builder, "b", NULL, &shared));
    cr_assert(tl_bundle_count(shared) == 1 && take_stamp(shared) == 1);
    assert_status(tl_bundle_builder_add(ctx, builder, "y", row, NULL), TL_ERR_CLOSED, "used up");
    cr_assert_eq(count_segments(ctx), 1);
    tl_bundle_builder_destroy(builder);
    tl_tensor_destroy(taken);
    tl_context_destroy(other);
}

SHM_TEST(builder, a_packed_layer_opens_in_place_and_cannot_be_persistent) {
    tl_linear *layer, *reopened;
    tl_tensor *copy, *x = random_tensor(TL_F32, SHAPE(1, 8), 2);
    tl_bundle *shared;
    assert_ok(tl_linear_create(ctx, random_tensor(TL_BF16, SHAPE(4, 8), 1), NULL, NULL, &layer));
    assert_ok(tl_bundle_builder_create(ctx, &builder));
    assert_ok(tl_bundle_builder_add(ctx, builder, "fc", RESULT(tl_linear_packed, layer), &copy));
    assert_ok(tl_linear_from_packed(ctx, keep(copy), &reopened));
    cr_assert_eq(tl_tensor_data(RESULT(tl_linear_packed, reopened)), tl_tensor_data(copy));
    assert_status(tl_bundle_builder_publish(ctx, builder, "model",
                                            SHARED_OPTIONS(.flags = TL_SHARED_PERSISTENT), &shared),
                  TL_ERR_UNSUPPORTED, "\"fc\" is a packed layer");
    tl_bundle_destroy(finish(NULL));
    assert_same_bits(RESULT(tl_linear_forward, reopened, x, NULL),
                     RESULT(tl_linear_forward, layer, x, NULL));
    tl_linear_destroy(layer);
    tl_linear_destroy(reopened);
}

static void refuse_and_destroy(void *copy) {
    tl_bundle *shared;
    CHECK_STATUS(ctx, tl_bundle_builder_add(ctx, builder, "y", copy, NULL), TL_ERR_FORKED);
    CHECK_STATUS(ctx, tl_bundle_builder_publish(ctx, builder, "model", NULL, &shared),
                 TL_ERR_FORKED);
    tl_bundle_builder_destroy(builder);
    CHECK(stamp_of_tensor(copy) == 1);
    tl_tensor_destroy(copy);
}

static void fork_while_building(void *unused) {
    (void)unused;
    size_t temporary_names = access("/proc/self", F_OK) != 0;
    tl_tensor *copy;
    begin_with_stamp(1, &copy);
    CHECK(run_child(refuse_and_destroy, copy) == 0 && sweep_segments(ctx) == 0);
    CHECK(count_files(SEGMENTS) == temporary_names);
    tl_tensor_destroy(copy);
    CHECK(take_stamp(finish(NULL)) == 1 && count_files(SEGMENTS) == 0);
}

SHM_TEST(builder, a_forked_child_can_only_destroy_it) {
    fork_while_building(NULL);
}

/* Without /proc an unnamed file could not be linked, so the builder's has a temporary name. */
SHM_TEST(builder, a_forked_child_leaves_a_temporary_name_alone) {
    if (!run_on_private_tmpfs("/proc", "size=1m", fork_while_building)) {
        cr_skip_test("no mount namespace");
    }
}

static void build_and_close(void *unused) {
    (void)unused;
    begin_steps();
    begin_with_stamp(1, NULL);
    tl_bundle_destroy(finish(NULL));
    park();
}

static int whole_sightings;

static void check_whole_or_absent(pid_t victim) {
    tl_bundle *opened;
    tl_status status = tl_bundle_open(ctx, "model", NULL, &opened);
    kill_child(victim);
    if (status == TL_OK) {
        cr_assert_eq(take_stamp(opened), 1);
        whole_sightings++;
    }
    cr_assert(status == TL_OK || status == TL_ERR_NOT_FOUND || status == TL_ERR_TIMEOUT);
    /* Before its name appears there is not even a stale file. */
    if (whole_sightings != 0) {
        sweep_segments(ctx);
    }
    cr_assert_eq(count_files(SEGMENTS), 0);
}

SHM_TEST(builder, killed_at_any_step_it_shows_all_or_nothing_and_leaves_no_file) {
    cr_assert_geq(stop_at_each_step((stepping){no_segment, build_and_close, check_whole_or_absent}),
                  40);
    cr_assert_gt(whole_sightings, 0);
}

/* Its stamp is that of whoever created the segment. */
static void race_to_publish(void *unused) {
    (void)unused;
    bool created;
    begin_with_stamp(1, NULL);
    begin_steps();
    tl_bundle *shared = finish(SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN, .created = &created));
    park();
    CHECK(take_stamp(shared) == (created ? 1 : 2));
}

static void overtake(pid_t victim) {
    bool created;
    begin_with_stamp(2, NULL);
    tl_bundle *shared = finish(SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN, .created = &created));
    cr_assert_eq(resume_victim(victim), 0);
    cr_assert_eq(take_stamp(shared), created ? 2 : 1);
}

SHM_TEST(builder, racing_publishers_agree_on_one_segment) {
    cr_assert_geq(stop_at_each_step((stepping){no_segment, race_to_publish, overtake}), 10);
}
