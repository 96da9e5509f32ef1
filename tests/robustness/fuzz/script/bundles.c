/* Calls on bundles, files and quantised data. */
#include "robustness/fuzz/script/bundles.h"

static const char *const names[] = {"a", "b", "model.a", "c.d.e"};

static tl_block_format any_block_format(void) {
    static const tl_block_format formats[] = {TL_BLOCK_Q4_0, TL_BLOCK_Q4_1, TL_BLOCK_Q5_0,
                                              TL_BLOCK_Q5_1, TL_BLOCK_Q8_0, TL_BLOCK_Q4_K,
                                              TL_BLOCK_Q5_K, TL_BLOCK_Q6_K};
    return (tl_block_format)mostly(CHOOSE_FROM(formats));
}

static tl_tensor *blocks_of(tl_block_format format) {
    form f = choose_form(TL_U8, 1, 3);
    f.shape[f.rank - 1] = (int64_t)(choose(6) * tl_block_bytes(format));
    return operand(f);
}

static void dequantize(void) {
    tl_block_format format = any_block_format();
    step(tl_dequantize(ctx, blocks_of(format), format, float_dtype(), result()));
}

static const tl_metadata *any_metadata(void) {
    static const uint64_t numbers[] = {1, UINT64_MAX, 0};
    static const tl_metadata_string strings[] = {{"a\0\xff", 3}, {NULL, 0}, {NULL, 1}};
    tl_metadata value = {.type =
                             (tl_metadata_type)mostly_between(TL_METADATA_INT, TL_METADATA_STRING)};
    value.is_array = choose(2);
    value.count = value.is_array || rarely() ? choose(COUNT_OF(numbers) + 1) : 1;
    const void *items = value.type == TL_METADATA_STRING ? (const void *)strings : numbers;
    value.items = OR_NULL(items);
    return OR_NULL(exact_copy(&value, sizeof value));
}

static void add_types(tl_bundle *bundle) {
    if (choose(2)) {
        tl_block_format format = any_block_format();
        step(tl_bundle_add_blocks(ctx, OR_NULL(bundle), text_like("b"), blocks_of(format), format));
    }
    step(tl_bundle_set_typed_metadata(ctx, OR_NULL(bundle), text_like("key"), any_metadata()));
}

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
    if (choose(4) == 3) {
        add_types(bundle);
    }
    return bundle;
}

static void add_to_builder(tl_bundle_builder *builder, const char *name) {
    tl_tensor **copy = choose(2) ? out() : NULL;
    if (choose(4) == 3) {
        tl_block_format format = any_block_format();
        step(tl_bundle_builder_add_blocks(ctx, builder, name, blocks_of(format), format, copy));
    } else {
        step(tl_bundle_builder_add(ctx, builder, name, any_tensor(), copy));
    }
    if (choose(2)) {
        const char *key = text_like("key");
        step(choose(2) ? tl_bundle_builder_set_metadata(ctx, builder, key, text_like("value"))
                       : tl_bundle_builder_set_typed_metadata(ctx, builder, key, any_metadata()));
    }
}

void build_shared_bundle(const char *name, const tl_shared_options *options, tl_bundle **shared) {
    tl_bundle_builder *builder;
    step(tl_bundle_builder_create(ctx, out_to(&builder)));
    for (size_t index = choose(COUNT_OF(names) + 1); index-- > 0;) {
        add_to_builder(OR_NULL(builder), text_like(names[index]));
    }
    step(tl_bundle_builder_publish(ctx, OR_NULL(builder), name, options, out_to(shared)));
    if (rarely()) {
        add_to_builder(builder, "late");
    }
    tl_bundle_builder_destroy(builder);
}

void read_bundle(const tl_bundle *bundle) {
    record(digest_bundle(valid_ctx, bundle));
    const char *name = text_like(CHOOSE_FROM(names));
    record(tl_bundle_contains(bundle, name) + 2 * (tl_bundle_metadata(bundle, name) != NULL));
    size_t past = tl_bundle_count(bundle) + tl_bundle_metadata_count(bundle);
    REQUIRE(tl_bundle_name(bundle, past) == NULL && tl_bundle_metadata_key(bundle, past) == NULL);
    step((choose(4) == 3 ? tl_bundle_get_blocks : tl_bundle_get)(ctx, bundle, name, out()));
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
    return SIZED(tl_load_options, .flags = flags_of(choose(2) ? TL_LOAD_MAP : TL_LOAD_LAZY));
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

/* An entry of any kind, or rarely one that is wrong. */
static tl_checkpoint_entry any_entry(const char *name) {
    tl_checkpoint_entry entry = {text_like(name), .setting = rarely() ? "a second field" : NULL};
    unsigned kind = choose(8);
    entry.generator = kind == 0 ? valid_ctx : NULL;
    entry.integer = kind == 1 ? exact_copy(&(int64_t){mostly(1)}, sizeof(int64_t)) : NULL;
    entry.real = kind == 2 ? exact_copy(&(double){0.5}, sizeof(double)) : NULL;
    entry.setting = kind == 3 ? text_like("value") : entry.setting;
    if (kind == 4) {
        tl_loader_position position = {rarely() ? 0 : sizeof position, .seed = (uint64_t)mostly(0)};
        entry.position = exact_copy(&position, sizeof position);
    }
    entry.tensor = kind > 4 ? operand(choose_form(any_dtype(), 0, 3)) : NULL;
    return entry;
}

static void checkpoint(void) {
    tl_generator_state state = {choose(256), (uint64_t)mostly(0), (uint64_t)mostly(0)};
    REQUIRE_OK(valid_ctx, tl_context_set_generator(valid_ctx, &state));
    step(tl_context_generator(ctx, OR_NULL(&state)));
    RECORD(state);
    tl_checkpoint_entry entries[COUNT_OF(names)];
    size_t count = choose(COUNT_OF(names) + 1);
    for (size_t index = 0; index < count; index++) {
        entries[index] = any_entry(names[index]);
    }
    const char *where = any_path();
    step(tl_checkpoint_save(ctx, EXACTLY(entries, count), where, save_options()));
    tl_bundle *saved;
    step(tl_checkpoint_load(ctx, where, out_to(&saved)));
    for (size_t index = 0; index < count; index++) {
        entries[index] = rarely() ? any_entry(CHOOSE_FROM(names)) : entries[index];
        if (entries[index].tensor != NULL) {
            entries[index].tensor = written(operand(form_of(entries[index].tensor)));
        }
    }
    count -= count != 0 && rarely();
    step(choose(2) ? tl_checkpoint_apply(ctx, EXACTLY(entries, count), saved)
                   : tl_checkpoint_restore(ctx, EXACTLY(entries, count), where));
    tl_bundle_destroy(saved);
}

FAMILY(bundle_family, NULL, build, safetensors, npy, dequantize, checkpoint);
