/* The inner loop of the microkernel on a packed B, in AVX2 assembly. Only microkernel_avx2.h
 * includes this.
 *
 * A core that is shared with an SMT sibling is bound by instruction count, and not by its FMA
 * units. So the loop is unrolled, which gcc does badly with 15 of the 16 registers in use: it adds
 * more moves than unrolling saves. The terms are added in the same order as in microkernel.h. */
#ifndef TL_KERNELS_GEMM_MICROKERNEL_AVX2_ASM_H
#define TL_KERNELS_GEMM_MICROKERNEL_AVX2_ASM_H

#include "kernels/gemm/tile_size.h"

#include <stddef.h>

/* The terms in one iteration of the loop, and the bytes that an iteration prefetches. */
enum { UNROLL_K = 8, PREFETCH_BYTES = 4 * 64 };

/* What the tiles of a block have in common, in bytes. */
typedef struct asm_block {
    int64_t start, unrolled_end, end; /* offsets in a row of A */
    int64_t tap_stride;               /* from one tap's pointers to the next one's */
    int64_t b_tap_bytes, next_panel;
    const void *padding;
    int64_t prefetch_step; /* for each iteration */
} asm_block;

/* clang-format off */
#if TL_WIDTH == 64
#define KIND "d"
#define SIZE "8"
#else
#define KIND "s"
#define SIZE "4"
#endif

/* Each row has a register that points into A, and operands for its accumulators. Tiles of two
 * vectors have up to six rows. Those of three have up to four, which leaves rdi for the distance to
 * the next panel. */
#define ROW(step, term, row, run, sum_0, sum_1, sum_2) \
    ".if " #row " < %c[rows]\n"                        \
    step(term, #row, "%%" #run, "%" #sum_0, "%" #sum_1, "%" #sum_2) "\n.endif\n"
#define EACH_ROW_2(step, term)                                      \
    ROW(step, term, 0, r8, 0, 1, ) ROW(step, term, 1, r9, 2, 3, )   \
    ROW(step, term, 2, r10, 4, 5, ) ROW(step, term, 3, r11, 6, 7, ) \
    ROW(step, term, 4, rsi, 8, 9, ) ROW(step, term, 5, rdi, 10, 11, )
#define EACH_ROW_3(step, term)                                      \
    ROW(step, term, 0, r8, 0, 1, 2) ROW(step, term, 1, r9, 3, 4, 5) \
    ROW(step, term, 2, r10, 6, 7, 8) ROW(step, term, 3, r11, 9, 10, 11)

#define ZERO(sum) "vxorps " sum "," sum "," sum "\n"
#define CLEAR_2(term, row, run, sum_0, sum_1, sum_2) ZERO(sum_0) ZERO(sum_1)
#define CLEAR_3(term, row, run, sum_0, sum_1, sum_2) ZERO(sum_0) ZERO(sum_1) ZERO(sum_2)
#define POINT(term, row, run, ...) "mov 8*" row "(%[indirection]), " run
#define LEAVE_UNLESS_PADDING(term, row, run, ...) "cmp %c[padding](%[block]), " run "; jne 2f"

#define ADD(right, sum) "vfmadd231p" KIND " %%" #right ", %%ymm15, " sum "\n"
#define MULTIPLY_2(term, row, run, sum_0, sum_1, sum_2)               \
    "vbroadcasts" KIND " " SIZE "*" term "(" run ",%%rax), %%ymm15\n" \
    ADD(ymm12, sum_0) ADD(ymm13, sum_1)
#define MULTIPLY_3(term, row, run, sum_0, sum_1, sum_2) \
    MULTIPLY_2(term, row, run, sum_0, sum_1, sum_2) ADD(ymm14, sum_2)
#define LOAD_PANEL(term) \
    "vmovups 64*" term "(%[b]), %%ymm12; vmovups 64*" term "+32(%[b]), %%ymm13\n"
#define TERM_2(term) LOAD_PANEL(term) EACH_ROW_2(MULTIPLY_2, term)
#define TERM_3(term) \
    LOAD_PANEL(term) "vmovups 64*" term "(%[b],%%rdi), %%ymm14\n" EACH_ROW_3(MULTIPLY_3, term)
#define FIELD(name) [name] "i"(offsetof(asm_block, name))

/* Sets the first `count * vectors` of twelve accumulators, where both are literals. `taps` is the
 * address of the rows' pointers for the first tap. It, `panel` and `prefetch` are advanced. The
 * labels are: 1 a tap, 2 a tap that is not all padding, 3 the unrolled loop, 4 and 5 the remainder
 * loop, 6 the next tap. */
#define ASM_SUMS(count, vectors, constants, taps, taps_end, panel, prefetch, sums)              \
    __asm__ volatile(                                                                           \
        EACH_ROW_##vectors(CLEAR_##vectors, "")                                                 \
        ".if " #vectors " == 3\nmov %c[next_panel](%[block]), %%rdi\n.endif\n"                  \
        "1:\n" EACH_ROW_##vectors(POINT, "") EACH_ROW_##vectors(LEAVE_UNLESS_PADDING, "")       \
        "add %c[b_tap_bytes](%[block]), %[b]; jmp 6f\n"                                         \
        "2: mov %c[start](%[block]), %%rax; cmp %c[unrolled_end](%[block]), %%rax; je 5f\n"     \
        ".p2align 4\n"                                                                          \
        "3:\n.irp term, 0, 1, 2, 3, 4, 5, 6, 7\n"                                               \
        ".if (\\term & 1) == 0\nprefetcht1 32*\\term(%[prefetch_at])\n.endif\n"                 \
        TERM_##vectors("\\term") ".endr\n"                                                      \
        "add %c[prefetch_step](%[block]), %[prefetch_at]\n"                                     \
        "add $8*64, %[b]; add $8*" SIZE ", %%rax\n"                                             \
        "cmp %c[unrolled_end](%[block]), %%rax; jne 3b\n"                                       \
        "cmp %c[end](%[block]), %%rax; je 6f\n"                                                 \
        "4:\n" TERM_##vectors("0") "add $64, %[b]; add $" SIZE ", %%rax\n"                      \
        "5: cmp %c[end](%[block]), %%rax; jne 4b\n"                                             \
        "6: add %c[tap_stride](%[block]), %[indirection]\n"                                     \
        "cmp %[indirection_end], %[indirection]; jne 1b\n"                                      \
        : "=&x"((sums)[0]), "=&x"((sums)[1]), "=&x"((sums)[2]), "=&x"((sums)[3]),               \
          "=&x"((sums)[4]), "=&x"((sums)[5]), "=&x"((sums)[6]), "=&x"((sums)[7]),               \
          "=&x"((sums)[8]), "=&x"((sums)[9]), "=&x"((sums)[10]), "=&x"((sums)[11]),             \
          [indirection] "+&r"(taps), [b] "+&r"(panel), [prefetch_at] "+&r"(prefetch)            \
        : [block] "r"(constants), [indirection_end] "rm"(taps_end), [rows] "i"(count),          \
          FIELD(start), FIELD(unrolled_end), FIELD(end), FIELD(tap_stride), FIELD(b_tap_bytes), \
          FIELD(next_panel), FIELD(padding), FIELD(prefetch_step)                               \
        : "rax", "rsi", "rdi", "r8", "r9", "r10", "r11", "xmm12", "xmm13", "xmm14", "xmm15",    \
          "cc", "memory")
/* clang-format on */

#endif
