/* Finding a node's operator, and reading its declaration of attributes. */
#include "runner/program/bind.h"

#include "runner/program/table.h"

/* The index of `word` among those of `list`, which end at a space and have `|` between them. */
static int find_word(const char *list, const char *word) {
    const size_t length = strlen(word);
    for (int index = 0;; index++) {
        const size_t span = strcspn(list, "| ");
        if (span == length && strncmp(list, word, length) == 0) {
            return index;
        }
        if (list[span] != '|') {
            return -1;
        }
        list += span + 1;
    }
}

/* Operators are written for opset 7 and later. Before that, these meant something else even without
 * the attributes that were dropped since, and which are refused as unknown. */
static bool is_too_old(const char *type, int32_t opset) {
    return opset < 7 &&
           find_word("BatchNormalization|Dropout|GRU|LSTM|PRelu|RNN|Tile|Upsample", type) >= 0;
}

static bool serves(const tl_operator *op, int32_t opset) {
    const int32_t newest = op->until != 0 ? op->until : TL_NEWEST_OPSET;
    return opset >= op->since && opset >= 1 && opset <= newest &&
           !(op->domain == TL_DOMAIN_ONNX && is_too_old(op->name, opset));
}

const tl_operator *tl_find_operator(const char *domain, const char *type, int32_t opset,
                                    bool *is_known) {
    *is_known = false;
    const tl_operator *op = NULL;
    for (size_t family = 0; (op = tl_operator_family(family)) != NULL; family++) {
        for (; op->name != NULL; op++) {
            if (op->name[0] == type[0] && strcmp(op->name, type) == 0 &&
                strcmp(tl_domain_name(op->domain), domain) == 0) {
                *is_known = true;
                if (serves(op, opset)) {
                    return op;
                }
            }
        }
    }
    return NULL;
}

tl_status tl_check_arity(tl_context *ctx, const tl_instruction *node) {
    const tl_operator *op = node->op;
    const bool is_few = node->input_count < op->least_inputs;
    TL_REQUIRE(ctx, !is_few && node->input_count <= op->most_inputs, TL_ERR_FORMAT,
               "it has %" PRIu32 " inputs, expected at %s %" PRIu32, node->input_count,
               is_few ? "least" : "most", is_few ? op->least_inputs : op->most_inputs);
    const uint32_t most = op->outputs != 0 ? op->outputs : 1;
    TL_REQUIRE(ctx, node->output_count != 0, TL_ERR_FORMAT, "it has no outputs");
    TL_REQUIRE(ctx, node->output_count <= most, TL_ERR_FORMAT,
               "it has %" PRIu32 " outputs, expected at most %" PRIu32, node->output_count, most);
    const bool needs_all = op->most_inputs == TL_MANY && !(op->flags & TL_GAPS);
    for (size_t i = 0; i < (needs_all ? node->input_count : op->least_inputs); i++) {
        TL_REQUIRE(ctx, node->inputs[i].slot != 0, TL_ERR_FORMAT,
                   "input %zu is left out, but is required", i);
    }
    return TL_OK;
}

/* One "name:type" of a declaration. */
typedef struct declared {
    const char *name;
    size_t length;
    char type;
    bool is_required;
    const char *alternatives;
} declared;

static bool next_declared(const char **text, declared *next) {
    const char *name = *text != NULL ? *text + strspn(*text, " ") : "";
    const char *colon = strchr(name, ':');
    if (colon == NULL) {
        return false;
    }
    const bool is_required = colon[2] == '!';
    const char *rest = colon + 2 + is_required;
    *next = (declared){name, (size_t)(colon - name), colon[1], is_required,
                       *rest == '=' ? rest + 1 : NULL};
    *text = rest + strcspn(rest, " ");
    return true;
}

static bool has_name(const declared *entry, const char *name) {
    return strncmp(entry->name, name, entry->length) == 0 && name[entry->length] == '\0';
}

static tl_status bind_declared(tl_context *ctx, const tl_operator *op, const declared *entry,
                               tl_attribute *attribute) {
    if (entry->type == TL_ATTR_IGNORED) {
        return TL_OK;
    }
    TL_REQUIRE(ctx, attribute->type != TL_ATTR_UNSUPPORTED, TL_ERR_UNSUPPORTED, "%s",
               attribute->text);
    const bool is_dtype = entry->type == 'd';
    TL_REQUIRE(ctx, (int)attribute->type == (is_dtype ? TL_ATTR_INT : entry->type), TL_ERR_FORMAT,
               "attribute %s has the wrong type", attribute->name);
    TL_REQUIRE(ctx, !is_dtype || tl_dtype_of_onnx(attribute->integer) != 0, TL_ERR_UNSUPPORTED,
               "dtype %s", tl_onnx_dtype_name(attribute->integer));
    if (entry->alternatives != NULL) {
        const int choice = find_word(entry->alternatives, attribute->text);
        TL_REQUIRE(ctx, choice >= 0, TL_ERR_UNSUPPORTED, "%s with %s %s", op->name, attribute->name,
                   tl_quote(attribute->text).text);
        attribute->choice = (uint32_t)choice;
    }
    return TL_OK;
}

tl_status tl_bind_attribute(tl_context *ctx, const tl_operator *op, tl_attribute *attribute) {
    declared entry;
    for (const char *text = op->attributes; next_declared(&text, &entry);) {
        if (has_name(&entry, attribute->name)) {
            return bind_declared(ctx, op, &entry, attribute);
        }
    }
    /* ONNX leaves names that start with two underscores to tools, for notes of their own. */
    TL_REQUIRE(ctx, strncmp(attribute->name, "__", 2) == 0, TL_ERR_UNSUPPORTED,
               "%s with attribute %s", op->name, tl_quote(attribute->name).text);
    return TL_OK;
}

tl_status tl_check_attribute_set(tl_context *ctx, const tl_operator *op,
                                 const tl_attribute *attributes, size_t count) {
    declared entry;
    for (const char *text = op->attributes; next_declared(&text, &entry);) {
        size_t found = 0;
        for (size_t i = 0; i < count; i++) {
            found += has_name(&entry, attributes[i].name);
        }
        TL_REQUIRE(ctx, found <= 1 && found >= entry.is_required, TL_ERR_FORMAT,
                   "attribute %.*s is %s", (int)entry.length, entry.name,
                   found == 0 ? "missing" : "repeated");
    }
    return TL_OK;
}

tl_status tl_bind_attributes(tl_context *ctx, const tl_operator *op, tl_attribute *attributes,
                             size_t count) {
    for (size_t i = 0; i < count; i++) {
        TL_TRY(tl_bind_attribute(ctx, op, &attributes[i]));
    }
    return tl_check_attribute_set(ctx, op, attributes, count);
}
