/* Written by `make oracle-record`, with PyTorch 2.13.0. */
BEGIN_FAMILY(einsum)
CASE(0, "einsum:10", OK(tl_einsum(context, ",i Z b a,b a Z a,Z->b...Z", (const tl_tensor *[]){input(0), input(1), input(2), input(3)}, 4, output(0)));)
CASE(1, "einsum:4", OK(tl_einsum(context, "bj,z,,jzAZA,... A A Z->...", (const tl_tensor *[]){input(0), input(1), input(2), input(3), input(4)}, 5, output(0)));)
CASE(2, "einsum:7", OK(tl_einsum(context, "Z ... i b A,iA...->ib", (const tl_tensor *[]){input(0), input(1)}, 2, output(0)));)
END_FAMILY(einsum)
