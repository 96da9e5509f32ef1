/* Detecting the CPU, and capping what a runtime uses of it. */
#include "kernels/isa.h"

#include "support/support.h"

#include <stdio.h>
#include <string.h>

#if defined(__x86_64__)
enum { WIDEST = TL_ISA_AVX512, FOREIGN = TL_ISA_NEON };
#else
enum { WIDEST = TL_ISA_NEON, FOREIGN = TL_ISA_AVX2 };
#endif

static void assert_capped(tl_isa best, tl_isa max_isa, tl_isa isa, tl_features features) {
    tl_cpu capped = tl_cpu_capped((tl_cpu){best, UINT32_MAX}, max_isa);
    cr_assert_eq(capped.isa, isa);
    cr_assert_eq(capped.features, features);
}

Test(isa, a_cap_drops_the_features_of_wider_sets) {
    assert_capped(WIDEST, TL_ISA_PORTABLE, TL_ISA_PORTABLE, 0);
    assert_capped(WIDEST, FOREIGN, TL_ISA_PORTABLE, 0);
    assert_capped(TL_ISA_PORTABLE, WIDEST, TL_ISA_PORTABLE, 0);
#if defined(__x86_64__)
    assert_capped(TL_ISA_AVX512, TL_ISA_BEST, TL_ISA_AVX512,
                  TL_FEATURE_AVX_VNNI | TL_FEATURE_AVX512_VNNI | TL_FEATURE_AVX512_BF16);
    assert_capped(TL_ISA_AVX512, TL_ISA_AVX2, TL_ISA_AVX2, TL_FEATURE_AVX_VNNI);
    assert_capped(TL_ISA_AVX2, TL_ISA_AVX512, TL_ISA_AVX2, TL_FEATURE_AVX_VNNI);
#else
    assert_capped(TL_ISA_NEON, TL_ISA_BEST, TL_ISA_NEON, TL_FEATURE_NEON_DOT);
#endif
}

Test(isa, a_cap_adds_no_feature_and_gives_only_a_set_that_has_kernels) {
    cr_assert_eq(tl_cpu_capped((tl_cpu){WIDEST, 0}, TL_ISA_BEST).features, 0);
    assert_capped(FOREIGN, TL_ISA_BEST, TL_ISA_PORTABLE, 0);
}

static bool linux_lists(const char *flag) {
    FILE *info = fopen("/proc/cpuinfo", "r");
    cr_assert_not_null(info);
    bool found = false;
    for (char word[64]; !found && fscanf(info, "%63s", word) == 1;) {
        found = strcmp(word, flag) == 0;
    }
    fclose(info);
    return found;
}

Test(isa, the_features_are_those_that_linux_lists) {
    tl_features listed = (linux_lists("avx_vnni") ? TL_FEATURE_AVX_VNNI : 0) |
                         (linux_lists("avx512_vnni") ? TL_FEATURE_AVX512_VNNI : 0) |
                         (linux_lists("avx512_bf16") ? TL_FEATURE_AVX512_BF16 : 0) |
                         (linux_lists("asimddp") ? TL_FEATURE_NEON_DOT : 0);
    cr_assert_eq(tl_cpu_capped(tl_os_detect_cpu(), TL_ISA_BEST).features, listed);
}
