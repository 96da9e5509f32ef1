/* Building bundles and looking things up in them. */
#include "support/files.h"

#include <stdio.h>

FILE_TEST(bundle, adding_copies_a_tensor_that_can_change) {
    tl_bundle *bundle = new_bundle();
    tl_tensor *x = tensor_of(TL_I32, SHAPE(2, 3), VALUES(1, 2, 3, 4, 5, 6));
    assert_ok(tl_bundle_add(ctx, bundle, "turned", RESULT(tl_tensor_transpose, x, 0, 1)));
    assert_ok(tl_bundle_add(ctx, bundle, "viewed", RESULT(tl_tensor_read_only, x)));
    assert_ok(tl_fill(ctx, 0, x));

    tl_tensor *turned = RESULT(tl_bundle_get, bundle, "turned");
    assert_values(RESULT(tl_bundle_get, bundle, "viewed"), SHAPE(2, 3), VALUES(1, 2, 3, 4, 5, 6));
    drop_bundles();
    assert_values(turned, SHAPE(3, 2), VALUES(1, 4, 2, 5, 3, 6));
    cr_assert(tl_tensor_is_contiguous(turned));
    assert_status(tl_fill(ctx, 0, turned), TL_ERR_READ_ONLY, "read-only");
}

FILE_TEST(bundle, a_tensor_from_another_bundle_is_not_copied) {
    tl_bundle *first = new_bundle(), *second = new_bundle();
    assert_ok(tl_bundle_add(ctx, first, "x", random_tensor(TL_F32, SHAPE(2, 3), 1)));
    tl_tensor *x = RESULT(tl_bundle_get, first, "x");
    tl_tensor *turned = RESULT(tl_tensor_transpose, x, 0, 1);
    assert_ok(tl_bundle_add(ctx, second, "same", x));
    assert_ok(tl_bundle_add(ctx, second, "turned", turned));
    cr_assert_eq(tl_tensor_data(RESULT(tl_bundle_get, second, "same")), tl_tensor_data(x));
    cr_assert(tl_tensor_is_contiguous(RESULT(tl_bundle_get, second, "turned")));
    assert_same_bits(RESULT(tl_bundle_get, second, "turned"), turned);
}

FILE_TEST(bundle, lists_in_the_order_of_adding) {
    enum { COUNT = 1000 };
    tl_bundle *bundle = new_bundle();
    const char *first = NULL;
    char name[32];
    for (int index = 0; index < COUNT; index++) {
        snprintf(name, sizeof name, "layer.%d", index * 7 % COUNT);
        assert_ok(tl_bundle_add(ctx, bundle, name, tensor_of(TL_I32, SCALAR, VALUES(index))));
        first = first != NULL ? first : tl_bundle_name(bundle, 0);
        drop_kept();
    }
    cr_assert_eq(tl_bundle_count(bundle), COUNT);
    cr_assert_eq(tl_bundle_name(bundle, 0), first);
    cr_assert_null(tl_bundle_name(bundle, COUNT));
    for (int index = 0; index < COUNT; index++) {
        snprintf(name, sizeof name, "layer.%d", index * 7 % COUNT);
        cr_assert_str_eq(tl_bundle_name(bundle, (size_t)index), name);
        assert_values(RESULT(tl_bundle_get, bundle, name), SCALAR, VALUES(index));
        drop_kept();
    }
}

FILE_TEST(bundle, metadata_is_replaced_in_place) {
    tl_bundle *bundle = new_bundle();
    assert_ok(tl_bundle_set_metadata(ctx, bundle, "step", "1"));
    assert_ok(tl_bundle_set_metadata(ctx, bundle, "", "größe"));
    assert_ok(tl_bundle_set_metadata(ctx, bundle, "step", "2"));
    assert_ok(tl_bundle_set_metadata(ctx, bundle, "step", tl_bundle_metadata(bundle, "step")));
    cr_assert_eq(tl_bundle_metadata_count(bundle), 2);
    cr_assert_str_eq(tl_bundle_metadata_key(bundle, 0), "step");
    cr_assert_str_eq(tl_bundle_metadata(bundle, "step"), "2");
    cr_assert_str_eq(tl_bundle_metadata(bundle, ""), "größe");
    cr_assert_null(tl_bundle_metadata(bundle, "epoch"));
    cr_assert_null(tl_bundle_metadata_key(bundle, 2));
}

FILE_TEST(bundle, a_missing_name_points_to_one_with_another_prefix) {
    tl_bundle *bundle = new_bundle();
    assert_ok(tl_bundle_add(ctx, bundle, "module.fc.bias", zeros(TL_F32, SHAPE(2))));
    assert_status(tl_bundle_get(ctx, bundle, "fc.bias", slot()), TL_ERR_NOT_FOUND,
                  "but one is \"module.fc.bias\"");
    assert_status(tl_bundle_get(ctx, bundle, "net.module.fc.bias", slot()), TL_ERR_NOT_FOUND,
                  "but one is \"module.fc.bias\"");
    assert_status(tl_bundle_get(ctx, bundle, "fc.weight", slot()), TL_ERR_NOT_FOUND, "fc.weight");
    cr_assert_not(tl_bundle_contains(bundle, "fc.bias"));
}

FILE_TEST(bundle, bad_arguments_leave_it_as_it_was) {
    tl_bundle *bundle = new_bundle();
    tl_tensor *x = tensor_of(TL_U8, SCALAR, VALUES(1));
    assert_ok(tl_bundle_add(ctx, bundle, "x", x));
    assert_status(tl_bundle_add(ctx, bundle, "x", zeros(TL_U8, SCALAR)), TL_ERR_EXISTS, "\"x\"");
    assert_status(tl_bundle_add(ctx, bundle, "caf\xe9", x), TL_ERR_ARGUMENT, "not UTF-8");
    assert_status(tl_bundle_add(ctx, bundle, NULL, x), TL_ERR_ARGUMENT, "name is NULL");
    assert_status(tl_bundle_add(ctx, bundle, "y", NULL), TL_ERR_ARGUMENT, "x is NULL");
    assert_status(tl_bundle_add(ctx, NULL, "y", x), TL_ERR_ARGUMENT, "bundle is NULL");
    assert_status(tl_bundle_set_metadata(ctx, bundle, "k", "\xff"), TL_ERR_ARGUMENT, "not UTF-8");
    assert_status(tl_bundle_get(ctx, bundle, "x", NULL), TL_ERR_ARGUMENT, "out is NULL");
    cr_assert_eq(tl_bundle_count(bundle) + tl_bundle_metadata_count(bundle), 1);
    assert_values(RESULT(tl_bundle_get, bundle, "x"), SCALAR, VALUES(1));
    cr_assert_eq(tl_bundle_count(NULL), 0);
    cr_assert_null(tl_bundle_metadata(NULL, "k"));
    tl_bundle_destroy(NULL);
}
