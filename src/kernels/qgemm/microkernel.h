/* The arithmetic of quantised GEMM on one panel of B. Only qgemm.isa.c includes this.
 *
 * With AVX2 and no dot product instruction, many rows read an *expanded* B, so that the work
 * of unpacking is shared by all the tiles of a block. There each 4-bit value has a byte, and each
 * 8-bit value 16 bits. The latter use Winograd's inner product,
 *
 *   a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1,
 *
 * which is exact on integers. Its last two terms are summed once for each row and each column, so
 * it trades half of the multiplications for additions, which more of a core's ports can do. */
#ifndef TL_KERNELS_QGEMM_MICROKERNEL_H
#define TL_KERNELS_QGEMM_MICROKERNEL_H

#include "kernels/gemm/tile_size.h"
#include "kernels/prefetch.h"
#include "kernels/qgemm/layout.h"
#include "kernels/simd/dot.h"
#include "kernels/simd/f16.h"
#include "kernels/simd/unroll.h"

/* The rows of a tile. Winograd's inner product leaves AVX2 the registers for four. */
enum { MR = TL_TARGET_ISA == TL_ISA_AVX512 ? 8 : 4 };

typedef enum { BY_DOT, WITHOUT_DOT, EXPANDED } method;

/* In an expanded B, this comes before the values of each group. */
typedef struct expanded_header {
    vreal parameters[2][NR_VECTORS];
    vint corrections[2][NR_VECTORS]; /* the column's term of Winograd's inner product */
} expanded_header;

/* The next values of a register tile, which is `rows` rows of one panel. */
typedef struct tile {
    const char *a;
    size_t a_row_bytes;
    const char *b;
} tile;

#define EACH_OF_TILE(i, v) EACH(i, rows) EACH(v, NR_VECTORS)

TL_INLINE size_t parts_of(tl_quant_layout layout) {
    return layout.parameters == TL_SCALE_PER_HALF ? 2 : 1;
}

/* Lane `lane` from the tile's place in a row of A. */
TL_INLINE vint broadcast_a(const tile *at, size_t row, size_t lane) {
    return v_broadcast_lane(at->a + row * at->a_row_bytes + lane * sizeof(int32_t));
}

TL_INLINE vint load_b(const char *b, size_t step, size_t v) {
    return (vint)v_load(b + (step * NR_VECTORS + v) * sizeof(vint));
}

TL_INLINE vshort load_widened(const char *b, size_t step, size_t v) {
    return v_load_i8_as_i16(b + (step * NR_VECTORS + v) * sizeof(vint) / 2);
}

TL_INLINE vint load_u4(const char *b, size_t step, size_t v) {
    return (vint)((vuint)load_b(b, step / 2, v) >> 4 * (step % 2)) & 0x0F0F0F0F;
}

/* A scale or an offset, from the parameters of a packed record. */
TL_INLINE vreal load_parameter(tl_quant_layout layout, const char *record, size_t number,
                               size_t v) {
    const char *parameters = record + tl_quant_values_bytes(layout, NR);
    return layout.parameters == TL_SCALE_F16 ? v_load_f16(parameters + v * LANES * sizeof(uint16_t))
                                             : (vreal)load_b(parameters, number, v);
}

/* With 16-bit inputs, Winograd's sums may wrap on the way to a result that fits. */
TL_INLINE void add_to_sum(vint *sum, vint products) {
    vint next = (vint)((vuint)*sum + (vuint)products);
    V_OPAQUE(next);
    *sum = next;
}

/* Each of these four adds the products of `count` terms to `sums`, `[rows, NR]`. */
TL_INLINE void add_by_dot(const tile *at, size_t bits, size_t rows, size_t count, vint *sums) {
    EACH(step, count / 4) {
        vint weights[NR_VECTORS];
        EACH(v, NR_VECTORS) {
            weights[v] = bits == 4 ? load_u4(at->b, step, v) : load_b(at->b, step, v);
        }
        EACH_OF_TILE(i, v) {
            vint *sum = &sums[i * NR_VECTORS + v];
            *sum = v_dot_i8(*sum, weights[v], broadcast_a(at, i, step));
        }
    }
}

TL_INLINE void add_widened(const tile *at, size_t rows, size_t count, vint *sums) {
    EACH(step, count / 2) {
        vshort weights[NR_VECTORS];
        EACH(v, NR_VECTORS) {
            weights[v] = load_widened(at->b, step, v);
        }
        EACH_OF_TILE(i, v) {
            add_to_sum(&sums[i * NR_VECTORS + v],
                       v_dot_i16(weights[v], (vshort)broadcast_a(at, i, step)));
        }
    }
}

TL_INLINE void add_by_winograd(const tile *at, size_t rows, size_t count, vint *sums) {
    EACH(pair, count / 4) {
        vshort b0[NR_VECTORS], b1[NR_VECTORS];
        EACH(v, NR_VECTORS) {
            b0[v] = (vshort)load_b(at->b, 2 * pair, v);
            b1[v] = (vshort)load_b(at->b, 2 * pair + 1, v);
            V_OPAQUE(b0[v]);
            V_OPAQUE(b1[v]);
        }
        EACH_OF_TILE(i, v) {
            const vshort a0 = (vshort)broadcast_a(at, i, 2 * pair);
            const vshort a1 = (vshort)broadcast_a(at, i, 2 * pair + 1);
            add_to_sum(&sums[i * NR_VECTORS + v], v_dot_i16(a0 + b1[v], a1 + b0[v]));
        }
    }
}

/* A group of 4-bit values is summed in 16 bits, which hold 16 * 15 * 127. */
TL_INLINE void add_in_16_bits(const tile *at, bool is_expanded, size_t rows, vint *sums) {
    vshort narrow_sums[MR * NR_VECTORS] = {{0}};
    EACH(step, TL_GROUP_ELEMENTS / 4) {
        vint weights[NR_VECTORS];
        EACH(v, NR_VECTORS) {
            weights[v] = is_expanded ? load_b(at->b, step, v) : load_u4(at->b, step, v);
        }
        EACH_OF_TILE(i, v) {
            vshort sum =
                narrow_sums[i * NR_VECTORS + v] + v_dot_u4(weights[v], broadcast_a(at, i, step));
            V_OPAQUE(sum);
            narrow_sums[i * NR_VECTORS + v] = sum;
        }
    }
    EACH(index, rows * NR_VECTORS) {
        sums[index] += v_dot_i16(narrow_sums[index], (vshort){0} + 1);
    }
}

/* Adds one part of a record, which is all of its terms or a half, and moves the tile past it. */
TL_INLINE void add_part(tl_quant_layout layout, method how, tile *at, size_t rows, vint *sums) {
    const size_t count = TL_GROUP_ELEMENTS / parts_of(layout);
    if (how == BY_DOT) {
        add_by_dot(at, layout.bits, rows, count, sums);
    } else if (layout.bits == 4) {
        add_in_16_bits(at, how == EXPANDED, rows, sums);
    } else if (how == EXPANDED) {
        add_by_winograd(at, rows, count, sums);
    } else {
        add_widened(at, rows, count, sums);
    }
    at->a += count * layout.a_size;
    at->b += count * NR * layout.bits / 8 * (how == EXPANDED ? 2 : 1);
}

/* The headers of the group that a tile is in. `b` is an expanded_header, or else the record. */
typedef tile group;

TL_INLINE const tl_quant_header *header_of(const group *start, size_t row) {
    return (const tl_quant_header *)(start->a + row * start->a_row_bytes);
}

/* Whether the row's correction is added last, as 32-bit sums start only when 16-bit ones end. */
TL_INLINE bool corrects_last(tl_quant_layout layout, method how) {
    return how != BY_DOT && layout.bits == 4 && layout.zero_point != 0;
}

/* The sums start from their corrections, and so end as those of the values alone. */
TL_INLINE void start_sums(tl_quant_layout layout, method how, const group *start, size_t rows,
                          size_t part, vint *sums) {
    const bool by_winograd = how == EXPANDED && layout.bits == 8;
    EACH_OF_TILE(i, v) {
        vint sum = {0};
        if (by_winograd) {
            sum = ((const expanded_header *)start->b)->corrections[part][v];
        }
        if (by_winograd || (how == BY_DOT && layout.zero_point != 0)) {
            sum = (vint)((vuint)sum + (uint32_t)header_of(start, i)->corrections[part]);
        }
        sums[i * NR_VECTORS + v] = sum;
    }
}

TL_INLINE vreal parameter_of(tl_quant_layout layout, method how, const group *start, size_t number,
                             size_t v) {
    return layout.parameters == TL_SCALE_PER_OUTPUT ? v_splat(1)
           : how == EXPANDED ? ((const expanded_header *)start->b)->parameters[number][v]
                             : load_parameter(layout, start->b, number, v);
}

TL_INLINE void add_scaled(tl_quant_layout layout, method how, const group *start, size_t rows,
                          size_t part, const vint *sums, vreal *restrict totals) {
    vreal scales[NR_VECTORS];
    EACH(v, NR_VECTORS) {
        scales[v] = parameter_of(layout, how, start, part, v);
    }
    EACH_OF_TILE(i, v) {
        const tl_quant_header *header = header_of(start, i);
        const int32_t correction = corrects_last(layout, how) ? header->corrections[part] : 0;
        vreal total = v_fma(__builtin_convertvector(sums[i * NR_VECTORS + v] + correction, vreal),
                            scales[v] * header->scale, totals[i * NR_VECTORS + v]);
        if (layout.parameters == TL_SCALE_AND_OFFSET) {
            total =
                v_fma(parameter_of(layout, how, start, 1, v), v_splat(header->scaled_sum), total);
        }
        totals[i * NR_VECTORS + v] = total;
    }
}

/* Expands `terms` terms of a panel, which are whole records and at most TL_INT8_GROUP. */
TL_INLINE void expand(tl_quant_layout layout, const char *record, size_t terms, char *to) {
    const size_t steps = TL_GROUP_ELEMENTS / layout.step, parts = parts_of(layout);
    const size_t records = layout.a_group == TL_INT8_GROUP ? terms / TL_GROUP_ELEMENTS : 1;
    const size_t corrected_parts = layout.bits == 8 ? parts : 0;
    const size_t parameters = layout.parameters == TL_SCALE_PER_OUTPUT ? 0
                              : layout.parameters == TL_SCALE_F16      ? 1
                                                                       : 2;
    for (size_t done = 0; done < terms; done += records * TL_GROUP_ELEMENTS) {
        expanded_header *header = (expanded_header *)to;
        vint corrections[2][NR_VECTORS] = {{{0}}};
        to += sizeof *header;
        EACH(number, parameters) EACH(v, NR_VECTORS) {
            header->parameters[number][v] = load_parameter(layout, record, number, v);
        }
        for (size_t index = 0; index < records; index++) {
            EACH(pair, steps / 2) EACH(v, NR_VECTORS) {
                vint values[2];
                EACH(j, 2) {
                    values[j] = layout.bits == 4 ? load_u4(record, 2 * pair + j, v)
                                                 : (vint)load_widened(record, 2 * pair + j, v);
                    v_store(to + ((2 * pair + j) * NR_VECTORS + v) * sizeof(vint),
                            (vreal)values[j]);
                }
                if (layout.bits == 8) {
                    add_to_sum(&corrections[pair * 2 * parts / steps][v],
                               v_dot_i16((vshort)values[0], (vshort)values[1]));
                }
            }
            record += tl_quant_record_bytes(layout, NR);
            to += steps * NR_VECTORS * sizeof(vint);
        }
        EACH(part, corrected_parts) EACH(v, NR_VECTORS) {
            header->corrections[part][v] = -corrections[part][v];
        }
    }
}

#endif
