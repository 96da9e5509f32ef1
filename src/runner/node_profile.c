/* The profiler's table of nodes. It has its own copy of their names, so it outlasts a model. */
#include "runner/node_profile.h"

#include "core/heap_sort.h"
#include "core/options.h"

typedef struct profiled_model {
    struct profiled_model *next;
    uint64_t hash;
    size_t count;
    tl_node_profile_entry entries[];
} profiled_model;

typedef struct node_table {
    tl_arena arena;
    profiled_model *models;
    void **sorted; /* every entry: by descending time, and then those that have not run */
    size_t count;
} node_table;

static void release_table(void *block) {
    node_table *table = block;
    tl_arena_free(&table->arena);
    tl_release(table->sorted);
    tl_release(table);
}

static tl_status add_model(tl_context *ctx, node_table *table, uint64_t hash,
                           tl_instruction *const *nodes, size_t count) {
    profiled_model *model =
        tl_arena_allocate(ctx, &table->arena, 1, sizeof *model + count * sizeof *model->entries);
    TL_TRY(tl_allocated(model));
    for (size_t i = 0; i < count; i++) {
        const tl_operator *op = nodes[i]->op;
        const tl_text title = tl_operator_title(tl_domain_name(op->domain), op->name);
        tl_node_profile_entry *entry = &model->entries[i];
        *entry = (tl_node_profile_entry){.node = nodes[i]->name, .operator_name = title.text};
        TL_TRY(tl_arena_keep_text(ctx, &table->arena, &entry->node));
        TL_TRY(tl_arena_keep_text(ctx, &table->arena, &entry->operator_name));
    }
    void **sorted = tl_allocate(ctx, (table->count + count) * sizeof(void *));
    TL_TRY(tl_allocated(sorted));
    for (size_t i = 0; i < table->count + count; i++) {
        sorted[i] = i < table->count ? table->sorted[i] : &model->entries[i - table->count];
    }
    tl_release(table->sorted);
    table->sorted = sorted;
    table->count += count;
    model->hash = hash;
    model->count = count;
    model->next = table->models;
    table->models = model;
    return TL_OK;
}

tl_status tl_open_clock(tl_context *ctx, uint64_t hash, tl_instruction *const *nodes, size_t count,
                        tl_node_clock *clock) {
    tl_profile_by_node *profile = tl_profile_nodes(ctx);
    node_table *table = profile->table;
    if (table == NULL) {
        table = tl_allocate(ctx, sizeof *table);
        TL_TRY(tl_allocated(table));
        *table = (node_table){0};
        profile->table = table;
        profile->release = release_table;
    }
    profiled_model *model = table->models;
    while (model != NULL && (model->hash != hash || model->count != count)) {
        model = model->next;
    }
    if (model == NULL) {
        TL_TRY(add_model(ctx, table, hash, nodes, count));
        model = table->models;
    }
    *clock = (tl_node_clock){.profile = profile, .entries = model->entries};
    return TL_OK;
}

static bool is_slower(const void *first, const void *second) {
    const tl_node_profile_entry *a = first, *b = second;
    return a->nanoseconds != b->nanoseconds ? a->nanoseconds > b->nanoseconds : a->calls > b->calls;
}

void tl_close_clock(const tl_node_clock *clock) {
    const node_table *table = clock->profile->table;
    tl_heap_sort(table->sorted, table->count, is_slower);
}

/* The time and the FLOPs that no node has been given yet. */
static tl_node_timer uncounted(const tl_node_clock *clock) {
    return (tl_node_timer){tl_os_now_ns() - clock->counted_ns,
                           clock->profile->flops - clock->counted_flops};
}

tl_node_timer tl_start_timer(const tl_node_clock *clock) {
    clock->profile->kernel = NULL;
    return uncounted(clock);
}

void tl_stop_timer(tl_node_clock *clock, const tl_node_timer *timer, size_t number) {
    const tl_node_timer now = uncounted(clock);
    const int64_t nanoseconds = now.started_ns - timer->started_ns;
    const double flops = now.started_flops - timer->started_flops;
    tl_node_profile_entry *entry = &clock->entries[number];
    entry->calls++;
    entry->nanoseconds += (uint64_t)nanoseconds;
    entry->flops += flops;
    entry->kernel = clock->profile->kernel;
    clock->profile->kernel = NULL;
    clock->counted_ns += nanoseconds;
    clock->counted_flops += flops;
}

bool tl_profile_get_by_node(const tl_context *ctx, size_t index, tl_node_profile_entry *entry) {
    const tl_profile_by_node *profile = ctx != NULL ? tl_profile_nodes(ctx) : NULL;
    const node_table *table = profile != NULL ? profile->table : NULL;
    if (table == NULL || index >= table->count || entry == NULL ||
        entry->size < TL_SIZE_THROUGH(entry, kernel)) {
        return false;
    }
    tl_node_profile_entry copy = *(const tl_node_profile_entry *)table->sorted[index];
    if (copy.calls == 0) {
        return false;
    }
    copy.size = entry->size;
    memcpy(entry, &copy, sizeof copy);
    return true;
}
