/* Saving and restoring checkpoints. A checkpoint is a safetensors file with a mark in its metadata.
 * Settings are metadata too, and every other entry is a tensor. */
#include "tenlane/checkpoint.h"

#include "io/safetensors.h"
#include "ops/random/generator.h"
#include "shm/loader/position.h"
#include "tensor/copy.h"
#include "tensor/result.h"
#include "tensor/view.h"

#include <string.h>

#define MARK "tenlane.checkpoint"
#define VERSION "1"

/* The numbers of a tl_generator_state, and those of a tl_loader_position from `epoch` on. */
enum { GENERATOR_WORDS = 3, POSITION_WORDS = 10 };
_Static_assert(sizeof(tl_generator_state) == GENERATOR_WORDS * sizeof(int64_t) &&
                   sizeof(tl_loader_position) == (1 + POSITION_WORDS) * sizeof(int64_t),
               "a new field needs a place in the file");

/* A call's entries, once they have been checked. */
typedef struct entry_list {
    const tl_checkpoint_entry *entries;
    size_t count;
    tl_string_map *by_name;
} entry_list;

static void free_names(tl_context *ctx, tl_status status, void *names, void *unused) {
    (void)ctx, (void)status, (void)unused;
    tl_string_map_free(names, NULL);
}

static void destroy_bundle(tl_context *ctx, tl_status status, void *bundle, void *unused) {
    (void)ctx, (void)status, (void)unused;
    tl_bundle_destroy(bundle);
}

static void leave_context(tl_context *ctx, tl_status status, void *other, void *unused) {
    (void)ctx, (void)status, (void)unused;
    tl_leave(other, TL_OK);
}

/* An empty bundle that lasts until the call ends. */
static tl_status temporary_bundle(tl_context *ctx, tl_bundle **bundle) {
    TL_TRY(TL_NESTED(ctx, "bundle_create", tl_bundle_new(ctx, bundle)));
    return tl_defer(ctx, destroy_bundle, *bundle, NULL);
}

/* Keeps other threads out of an entry's context until the call ends. */
static tl_status claim_context(tl_context *ctx, const tl_checkpoint_entry *entries, size_t index) {
    tl_context *other = entries[index].generator;
    if (other == ctx) {
        return TL_OK;
    }
    if (tl_enter(other, ctx->frame->operation)) {
        return tl_defer(ctx, leave_context, other, NULL);
    }
    for (size_t earlier = 0; earlier < index; earlier++) {
        if (entries[earlier].generator == other) {
            return TL_OK;
        }
    }
    return tl_fail(ctx, TL_ERR_BUSY, "another thread is inside the context of %s",
                   tl_quote(entries[index].name).text);
}

static tl_status check_entry(tl_context *ctx, const tl_checkpoint_entry *entry,
                             const tl_string_map *earlier) {
    TL_TRY(tl_check_utf8(ctx, "an entry's name", entry->name));
    int fields = (entry->tensor != NULL) + (entry->generator != NULL) + (entry->position != NULL) +
                 (entry->integer != NULL) + (entry->real != NULL) + (entry->setting != NULL);
    TL_REQUIRE(ctx, fields == 1, TL_ERR_ARGUMENT,
               "%s has %d of tensor, generator, position, integer, real and setting, and needs one",
               tl_quote(entry->name).text, fields);
    TL_REQUIRE(ctx, strcmp(entry->name, MARK) != 0, TL_ERR_ARGUMENT,
               "the name " MARK " is reserved");
    TL_REQUIRE(ctx, tl_string_map_find(earlier, entry->name) == NULL, TL_ERR_ARGUMENT,
               "two entries are named %s", tl_quote(entry->name).text);
    TL_REQUIRE(ctx, entry->position == NULL || entry->position->size >= sizeof *entry->position,
               TL_ERR_ARGUMENT, "%s is no position: get one from tl_loader_tell",
               tl_quote(entry->name).text);
    return entry->setting != NULL ? tl_check_utf8(ctx, "a setting", entry->setting) : TL_OK;
}

static tl_status open_list(tl_context *ctx, const tl_checkpoint_entry *entries, size_t count,
                           entry_list *list) {
    TL_REQUIRE(ctx, entries != NULL || count == 0, TL_ERR_ARGUMENT, "entries is NULL");
    tl_string_map *by_name = tl_scratch(ctx, sizeof *by_name);
    TL_TRY(tl_allocated(by_name));
    *by_name = (tl_string_map){0};
    TL_TRY(tl_defer(ctx, free_names, by_name, NULL));
    for (size_t index = 0; index < count; index++) {
        const tl_checkpoint_entry *entry = &entries[index];
        TL_TRY(check_entry(ctx, entry, by_name));
        TL_TRY(tl_string_map_add(ctx, by_name, entry->name, (void *)entry));
        TL_TRY(entry->generator != NULL ? claim_context(ctx, entries, index) : TL_OK);
    }
    *list = (entry_list){entries, count, by_name};
    return TL_OK;
}

static tl_tensor words_of(tl_loader_position *position) {
    char *first = (char *)position + offsetof(tl_loader_position, epoch);
    return tl_over(first, TL_I64, &(int64_t){POSITION_WORDS}, 1);
}

/* Any entry but a setting, as a tensor. A generator's elements are those of `state`. */
static tl_tensor elements_of(const tl_checkpoint_entry *entry, tl_generator_state *state) {
    if (entry->tensor != NULL) {
        return *entry->tensor;
    }
    if (entry->generator != NULL) {
        return tl_over(state, TL_I64, &(int64_t){GENERATOR_WORDS}, 1);
    }
    if (entry->position != NULL) {
        return words_of(entry->position);
    }
    return entry->integer != NULL ? tl_over(entry->integer, TL_I64, NULL, 0)
                                  : tl_over(entry->real, TL_F64, NULL, 0);
}

static tl_status add_entry(tl_context *ctx, const tl_checkpoint_entry *entry, tl_bundle *bundle) {
    if (entry->setting != NULL) {
        return tl_bundle_put_metadata(ctx, bundle, entry->name, entry->setting);
    }
    const tl_tensor *x = entry->tensor;
    if (x != NULL) {
        TL_TRY(tl_check_any_input(ctx, tl_quote(entry->name).text, x));
        TL_TRY(tl_convert_if_needed(ctx, &x, x->dtype, TL_LAYOUT_ROW_MAJOR));
        return tl_bundle_insert(ctx, bundle, entry->name, x, 0);
    }
    tl_generator_state state = {0};
    tl_status status =
        entry->generator != NULL ? tl_read_generator(entry->generator, &state) : TL_OK;
    if (status != TL_OK) {
        ctx->error = entry->generator->error;
        return status;
    }
    tl_tensor numbers = elements_of(entry, &state), *copy;
    TL_TRY(tl_temporary(ctx, numbers.dtype, numbers.shape, numbers.rank, &copy));
    tl_copy_elements(ctx, &numbers, copy);
    return tl_bundle_insert(ctx, bundle, entry->name, copy, 0);
}

static tl_status save(tl_context *ctx, const tl_checkpoint_entry *entries, size_t count,
                      const char *path, const tl_save_options *options) {
    entry_list list;
    TL_TRY(open_list(ctx, entries, count, &list));
    tl_bundle *bundle;
    TL_TRY(temporary_bundle(ctx, &bundle));
    TL_TRY(tl_bundle_put_metadata(ctx, bundle, MARK, VERSION));
    for (size_t index = 0; index < count; index++) {
        TL_TRY(add_entry(ctx, &entries[index], bundle));
    }
    return tl_write_safetensors(ctx, bundle, path, options);
}

/* Here and below, `source` is what messages call the checkpoint. */
static tl_status check_mark(tl_context *ctx, const tl_bundle *saved, const char *source) {
    const char *version = tl_bundle_metadata(saved, MARK);
    TL_REQUIRE(ctx, version != NULL, TL_ERR_FORMAT,
               "%s is not a checkpoint: it holds tensors, but its metadata lacks " MARK, source);
    TL_REQUIRE(ctx, strcmp(version, VERSION) == 0, TL_ERR_VERSION,
               "%s is a checkpoint of version %s, and this release reads version " VERSION, source,
               tl_quote(version).text);
    return TL_OK;
}

static bool is_marked(const void *bundle, const char *name) {
    (void)name;
    return tl_bundle_metadata(bundle, MARK) != NULL;
}

/* The metadata is read first, so a large file of another kind is refused without its tensors. */
static tl_status read_checkpoint(tl_context *ctx, tl_source *source, void *bundle) {
    TL_TRY(tl_read_safetensors(ctx, source, is_marked, bundle, bundle));
    return check_mark(ctx, bundle, tl_quote(source->path).text);
}

static tl_status read_into(tl_context *ctx, const char *path, tl_bundle *bundle) {
    TL_REQUIRE_POINTER(ctx, path);
    TL_REQUIRE(ctx, path[0] != '\0', TL_ERR_ARGUMENT, "path is empty");
    return tl_read_file(ctx, path, 0, read_checkpoint, bundle);
}

static tl_status load(tl_context *ctx, const char *path, tl_bundle **out) {
    tl_bundle *bundle;
    TL_TRY(tl_bundle_new(ctx, &bundle));
    TL_TRY(read_into(ctx, path, bundle));
    *out = bundle;
    return TL_OK;
}

static tl_status check_setting(tl_context *ctx, const tl_checkpoint_entry *entry,
                               const tl_bundle *saved, const char *source) {
    const char *found = tl_bundle_metadata(saved, entry->name);
    TL_REQUIRE(ctx, found != NULL, TL_ERR_FORMAT, "%s is missing from %s",
               tl_quote(entry->name).text, source);
    TL_REQUIRE(ctx, strcmp(found, entry->setting) == 0, TL_ERR_ARGUMENT,
               "%s is %s in %s, but %s in this run", tl_quote(entry->name).text,
               tl_quote(found).text, source, tl_quote(entry->setting).text);
    return TL_OK;
}

static tl_status check_position(tl_context *ctx, const tl_tensor *saved,
                                const tl_loader_position *own) {
    tl_loader_position found = {.size = sizeof found}, unused;
    const tl_tensor words = words_of(&found);
    tl_copy_elements(ctx, saved, &words);
    return tl_read_position(ctx, &found, own, &unused);
}

/* Gives the saved elements of an entry that is not a setting, if they can be copied to it. */
static tl_status find_elements(tl_context *ctx, const tl_checkpoint_entry *entry,
                               const tl_bundle *saved, const char *source, const tl_tensor **x) {
    const tl_text name = tl_quote(entry->name);
    TL_REQUIRE(ctx, tl_bundle_has_name(saved, entry->name), TL_ERR_FORMAT, "%s is missing from %s",
               name.text, source);
    TL_REQUIRE(ctx,
               tl_bundle_contains(saved, entry->name) &&
                   tl_bundle_block_format(saved, entry->name) == 0,
               TL_ERR_DTYPE, "%s in %s is quantised, or of a dtype or rank that Tenlane lacks",
               name.text, source);
    TL_TRY(tl_bundle_read(ctx, saved, entry->name, x));
    const tl_tensor *found = *x, own = elements_of(entry, &(tl_generator_state){0});
    TL_REQUIRE(ctx, found->dtype == own.dtype && tl_has_shape(found, own.shape, own.rank),
               found->dtype != own.dtype ? TL_ERR_DTYPE : TL_ERR_SHAPE,
               "%s is %s %s in %s, but %s %s in this run", name.text, tl_dtype_name(found->dtype),
               tl_shape_of(found).text, source, tl_dtype_name(own.dtype), tl_shape_of(&own).text);
    if (entry->tensor != NULL) {
        TL_TRY(tl_check_destination(ctx, name.text, entry->tensor, TL_ALL_DTYPES));
    } else if (entry->position != NULL) {
        TL_TRY(check_position(ctx, found, entry->position));
    }
    /* Storage that can be written may be that of an entry. */
    return found->storage->frozen ? TL_OK : tl_snapshot(ctx, x, found->dtype, TL_LAYOUT_ANY);
}

/* Fails if one of the `names` of a bundle's tensors or metadata has no entry of that kind. */
static tl_status check_expected(tl_context *ctx, const entry_list *list, const tl_string_map *names,
                                bool is_metadata, const char *source) {
    for (size_t index = 0; index < names->count; index++) {
        const char *name = names->entries[index].name;
        const tl_string_map_entry *listed = tl_string_map_find(list->by_name, name);
        const tl_checkpoint_entry *entry = listed != NULL ? listed->value : NULL;
        bool is_expected = entry != NULL ? (entry->setting != NULL) == is_metadata
                                         : is_metadata && strcmp(name, MARK) == 0;
        TL_REQUIRE(ctx, is_expected, TL_ERR_FORMAT, "%s has %s, which this run does not", source,
                   tl_quote(name).text);
    }
    return TL_OK;
}

static void overwrite(tl_context *ctx, const tl_checkpoint_entry *entry, const tl_tensor *saved) {
    tl_generator_state state = {0};
    const tl_tensor own = elements_of(entry, &state);
    tl_copy_elements(ctx, saved, &own);
    if (entry->generator != NULL) {
        tl_write_generator(entry->generator, state);
    }
}

static tl_status apply_list(tl_context *ctx, const entry_list *list, const tl_bundle *saved,
                            const char *source) {
    const tl_checkpoint_entry *entries = list->entries;
    /* The settings come first, since one that differs often explains a shape that does. */
    for (size_t i = 0; i < list->count; i++) {
        TL_TRY(entries[i].setting != NULL ? check_setting(ctx, &entries[i], saved, source) : TL_OK);
    }
    const tl_tensor **found = tl_scratch(ctx, list->count * sizeof(const tl_tensor *));
    TL_TRY(tl_allocated(found));
    for (size_t i = 0; i < list->count; i++) {
        found[i] = NULL;
        if (entries[i].setting == NULL) {
            TL_TRY(find_elements(ctx, &entries[i], saved, source, &found[i]));
        }
    }
    TL_TRY(check_expected(ctx, list, &saved->tensors, false, source));
    TL_TRY(check_expected(ctx, list, &saved->skipped, false, source));
    TL_TRY(check_expected(ctx, list, &saved->metadata, true, source));
    TL_TRY(tl_confirm_leases(ctx));

    for (size_t i = 0; i < list->count; i++) {
        if (found[i] != NULL) {
            overwrite(ctx, &entries[i], found[i]);
        }
    }
    return TL_OK;
}

static tl_status apply(tl_context *ctx, const tl_checkpoint_entry *entries, size_t count,
                       const tl_bundle *saved) {
    entry_list list;
    TL_TRY(open_list(ctx, entries, count, &list));
    TL_REQUIRE_POINTER(ctx, saved);
    TL_TRY(check_mark(ctx, saved, "the bundle"));
    return apply_list(ctx, &list, saved, "the checkpoint");
}

static tl_status restore(tl_context *ctx, const tl_checkpoint_entry *entries, size_t count,
                         const char *path) {
    entry_list list;
    TL_TRY(open_list(ctx, entries, count, &list));
    tl_bundle *saved;
    TL_TRY(temporary_bundle(ctx, &saved));
    TL_TRY(read_into(ctx, path, saved));
    return apply_list(ctx, &list, saved, tl_quote(path).text);
}

tl_status tl_checkpoint_save(tl_context *ctx, const tl_checkpoint_entry *entries, size_t count,
                             const char *path, const tl_save_options *options) {
    return TL_CALL(ctx, "checkpoint_save", save(ctx, entries, count, path, options));
}

tl_status tl_checkpoint_restore(tl_context *ctx, const tl_checkpoint_entry *entries, size_t count,
                                const char *path) {
    return TL_CALL(ctx, "checkpoint_restore", restore(ctx, entries, count, path));
}

tl_status tl_checkpoint_load(tl_context *ctx, const char *path, tl_bundle **out) {
    return TL_CALL_OUT(ctx, "checkpoint_load", out, load(ctx, path, out));
}

tl_status tl_checkpoint_apply(tl_context *ctx, const tl_checkpoint_entry *entries, size_t count,
                              const tl_bundle *saved) {
    return TL_CALL(ctx, "checkpoint_apply", apply(ctx, entries, count, saved));
}
