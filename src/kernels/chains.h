/* How many chains a sum has on every instruction set. simd/chains.h defines their order. */
#ifndef TL_KERNELS_CHAINS_H
#define TL_KERNELS_CHAINS_H

/* The bytes that the chains take together: one and two of the widest vectors. */
enum { TL_SHORT_CHAIN_BYTES = 64, TL_LONG_CHAIN_BYTES = 128 };

#endif
