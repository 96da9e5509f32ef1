/* tl_einsum, against a loop over every label. */
#include "support/gradient.h"

#include <string.h>

/* An explicit equation on the letters from a, which have these sizes. */
typedef struct contraction {
    const char *equation;
    int64_t sizes[8];
    size_t count;
    const tl_tensor *operands[4];
} contraction;

static const contraction CASES[] = {
    {"ab,bc->ac", {5, 19, 7}, 2, {NULL}},
    {"ab,bc->ca", {5, 19, 7}, 2, {NULL}},
    {"abcd,aecd->acbe", {2, 5, 3, 9, 4}, 2, {NULL}},
    {"abc,dcb->ad", {3, 4, 5, 2}, 2, {NULL}},
    {"abc,bcd->dac", {5, 6, 2, 7}, 2, {NULL}},
    {"aab->ba", {3, 4}, 1, {NULL}},
    {"aba->", {3, 4}, 1, {NULL}},
    {"ab,ab->a", {6, 33}, 2, {NULL}},
    {"a,bc,->ba", {3, 4, 2}, 3, {NULL}},
    {"ab,bc,cd,d->a", {3, 4, 5, 6}, 4, {NULL}},
    {"ab,cbd,ad->ac", {4, 9, 3, 1}, 3, {NULL}},
    {"ab,bc->ac", {2, 0, 3}, 2, {NULL}},
    {"abcdefgh,abcdefgh->abcdefg", {2, 2, 2, 2, 2, 2, 2, 2}, 2, {NULL}}};

static size_t shape_of(const contraction *c, const char *term, int64_t *shape) {
    const size_t rank = strcspn(term, ",-");
    for (size_t axis = 0; axis < rank; axis++) {
        shape[axis] = c->sizes[term[axis] - 'a'];
    }
    return rank;
}

static contraction with_operands(contraction c, tl_dtype dtype) {
    const char *term = c.equation;
    for (size_t i = 0; i < c.count; i++) {
        int64_t shape[TL_MAX_RANK];
        const size_t rank = shape_of(&c, term, shape);
        c.operands[i] = random_tensor(dtype, shape, rank, i);
        term += rank + 1;
    }
    return c;
}

/* Moves `*term` past its letters and the next character. */
static int64_t index_in(const contraction *c, const char **term, const int64_t *at) {
    int64_t index = 0;
    for (; **term >= 'a'; ++*term) {
        index = index * c->sizes[**term - 'a'] + at[**term - 'a'];
    }
    ++*term;
    return index;
}

static tl_tensor *by_definition(const contraction *c) {
    int64_t shape[TL_MAX_RANK], at[8], total = 1;
    tl_tensor *y = zeros(TL_F64, shape, shape_of(c, strchr(c->equation, '>') + 1, shape));
    size_t labels = 0;
    for (; labels < 8 && strchr(c->equation, 'a' + (int)labels) != NULL; labels++) {
        total *= c->sizes[labels];
    }
    for (int64_t step = 0; step < total; step++) {
        for (int64_t label = 0, rest = step; label < (int64_t)labels; rest /= c->sizes[label++]) {
            at[label] = rest % c->sizes[label];
        }
        const char *term = c->equation;
        double product = 1;
        for (size_t i = 0; i < c->count; i++) {
            product *= element(c->operands[i], index_in(c, &term, at));
        }
        term++;
        const int64_t index = index_in(c, &term, at);
        set_element(y, index, element(y, index) + product);
    }
    return RESULT(tl_cast,
                  RESULT(tl_cast, y, tl_tensor_dtype(c->operands[0]) == TL_I16 ? TL_I64 : TL_F64),
                  tl_tensor_dtype(c->operands[0]));
}

static tl_status contract(tl_context *context, const tl_tensor *const *inputs, const void *user,
                          tl_tensor **result) {
    const contraction *c = user;
    return tl_einsum(context, c->equation, inputs, c->count, result);
}

static tl_status compute(tl_context *context, const void *user, tl_tensor **result) {
    return contract(context, ((const contraction *)user)->operands, user, result);
}

TEST(einsum, matches_its_definition) {
    for (size_t i = 0; i < 2 * COUNT_OF(CASES); i++) {
        contraction c = with_operands(CASES[i / 2], i % 2 ? TL_I16 : TL_F32);
        c.operands[0] = i % 3 ? c.operands[0] : scrambled(c.operands[0], i);
        assert_everywhere(compute, &c, by_definition(&c), 0, 1e-5);
        drop_kept();
    }
}

TEST(einsum, has_gradients_that_match_differences) {
    for (size_t i = 4; i < 11; i++) {
        const contraction c = with_operands(CASES[i], TL_F64);
        check_gradients(contract, &c, c.operands, c.count, true, __FILE__, __LINE__);
        drop_kept();
    }
}

#define OPERANDS(...) ARRAY(tl_tensor *, __VA_ARGS__)

TEST(einsum, broadcasts_ellipses_and_sorts_an_implicit_result) {
    tl_tensor *a = tensor_of(TL_F16, SHAPE(2, 1, 2), VALUES(1, 2, 3, 4));
    tl_tensor *b = tensor_of(TL_F16, SHAPE(2, 2), VALUES(1, 0, 10, 1));
    assert_values(RESULT(tl_einsum, "...i, i...", OPERANDS(a, b)), SHAPE(2, 2),
                  VALUES(21, 2, 43, 4));
    assert_values(RESULT(tl_einsum, "aB", OPERANDS(b)), SHAPE(2, 2), VALUES(1, 10, 0, 1));
    assert_values(RESULT(tl_einsum, "i... -> i", OPERANDS(a)), SHAPE(2), VALUES(3, 7));
    assert_values(RESULT(tl_einsum, "ijk,jk->j", OPERANDS(a, b)), SHAPE(2), VALUES(4, 46));
}

/* From the left, the first product would have 2^32 elements. */
TEST(einsum, contracts_the_cheapest_pair_first) {
    tl_tensor *tall = RESULT(tl_tensor_full, TL_F32, SHAPE(1 << 16, 2), 1);
    const tl_tensor *y = RESULT(tl_einsum, "ij,kj,kl->il", OPERANDS(tall, tall, tall));
    cr_assert_eq(element(y, 77), 1 << 17);
    cr_assert_lt(live_counts(runtime).peak_bytes, 16 << 20);
}

TEST(einsum, names_what_is_wrong) {
    static const struct {
        const char *equation;
        tl_status status;
        const char *text;
    } wrong[] = {{"ij", TL_ERR_ARGUMENT, "takes 1 operands, and not 2"},
                 {"i1,ij", TL_ERR_ARGUMENT, "at byte 1"},
                 {"......,ij", TL_ERR_ARGUMENT, "at byte 3"},
                 {"ij,ij->ii", TL_ERR_ARGUMENT, "repeats i"},
                 {"ij,ij->i,j", TL_ERR_ARGUMENT, "more than one result"},
                 {"abcdefghi,j", TL_ERR_LIMIT, "8 axes"},
                 {"abcde,fghi", TL_ERR_LIMIT, "8 axes"},
                 {"ijk,ij", TL_ERR_SHAPE, "has 3 letters"},
                 {"ii,jk", TL_ERR_SHAPE, "axis 1 (i) has size 2"},
                 {"ij,jk", TL_ERR_SHAPE, "axis 0 (j) has size 3"}};
    tl_tensor *x = zeros(TL_F32, SHAPE(2, 3));
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        assert_status(tl_einsum(ctx, wrong[i].equation, OPERANDS(x, x), slot()), wrong[i].status,
                      wrong[i].text);
    }
}

TEST(einsum, takes_operands_up_to_its_limit) {
    char equation[TL_MAX_EINSUM_OPERANDS + 1] = "";
    const tl_tensor *twos[TL_MAX_EINSUM_OPERANDS + 1];
    for (size_t i = 0; i < COUNT_OF(twos); i++) {
        twos[i] = tensor_of(TL_F32, SCALAR, VALUES(2));
    }
    memset(equation, ',', TL_MAX_EINSUM_OPERANDS - 1);
    assert_values(RESULT(tl_einsum, equation, twos, TL_MAX_EINSUM_OPERANDS), SCALAR,
                  VALUES(0x1p32));
    equation[TL_MAX_EINSUM_OPERANDS - 1] = ',';
    assert_status(tl_einsum(ctx, equation, twos, COUNT_OF(twos), slot()), TL_ERR_LIMIT, "32");
}
