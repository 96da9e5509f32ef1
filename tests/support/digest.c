/* Digests of results, and running a computation on each kernel table. */
#include "support/digest.h"

#include <inttypes.h>
#include <math.h>

uint64_t digest;

static void note_bytes(const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        digest = (digest ^ ((const uint8_t *)bytes)[i]) * 0x100000001B3;
    }
}

void note_value(double value) {
    note_bytes(&(double){isnan(value) ? NAN : value}, sizeof value);
}

void note(const tl_tensor *x) {
    const double *values = values_of(x);
    for (int64_t i = 0, count = tl_tensor_count(x); i < count; i++) {
        note_value(values[i]);
    }
}

void note_bits(const tl_tensor *x) {
    note_bytes(tl_tensor_data(RESULT(tl_contiguous, x)),
               (size_t)tl_tensor_count(x) * tl_dtype_size(tl_tensor_dtype(x)));
}

/* Runs `compute` with the fixture's context replaced. */
static void assert_digest_on(tl_isa isa, uint32_t flags, uint32_t threads, void (*compute)(void),
                             uint64_t expected) {
    tl_runtime *table;
    tl_context *usual = ctx;
    assert_ok(tl_runtime_create(OPTIONS(tl_runtime_options, .max_isa = isa, .flags = flags), NULL,
                                &table));
    assert_ok(
        tl_context_create(table, OPTIONS(tl_context_options, .threads = threads), NULL, &ctx));
    ctx->grain = (tl_grain){.cycles = 1e-3};
    digest = 0xCBF29CE484222325;
    compute();
    drop_kept();
    cr_assert_eq(digest, expected, "the digest is 0x%016" PRIX64 " with %s", digest,
                 tl_runtime_kernels(table));
    tl_context_destroy(ctx);
    ctx = usual;
    destroy_unleaked(table);
}

void assert_digest(void (*compute)(void), uint64_t expected) {
    if (next_isa(TL_ISA_PORTABLE) == TL_ISA_BEST) {
        cr_skip_test("this CPU has only the portable kernels");
    }
    for (tl_isa isa = next_isa(TL_ISA_PORTABLE); isa != TL_ISA_BEST; isa = next_isa(isa)) {
        assert_digest_on(isa, 0, 1, compute, expected);
        assert_digest_on(isa, TL_RUNTIME_NO_BLIS, 3, compute, expected);
    }
}
