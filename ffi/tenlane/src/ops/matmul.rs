//! Matrix multiplication: GEMM and GEMV, batched or not.

use super::Destination;
use crate::{Context, Result, TensorRef};

/// # Matrix multiplication
impl Context {
    operations! {
        /// `torch.matmul`: `[..., m, k]` times `[..., k, n]` gives `[..., m, n]`, and the leading
        /// axes broadcast. A vector is a row on the left and a column on the right.
        ///
        /// ```
        /// # use tenlane::*;
        /// # let ctx = Context::new()?;
        /// let a = ctx.tensor(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
        /// let gram = ctx.matmul(&a, &ctx.transpose(&a, 0, 1)?)?;
        /// assert_eq!(gram.as_slice::<f32>()?, [5.0, 11.0, 11.0, 25.0]);
        /// # Ok::<(), Error>(())
        /// ```
        #[doc(alias("mm", "bmm", "mv", "dot"))]
        fn matmul, matmul_into(a: &TensorRef, b: &TensorRef) = tl_matmul(a, b);
        /// GEMM: `alpha * matmul(a, b) + beta * c`, of floats, as `torch.addmm` and
        /// `torch.baddbmm`. `c` broadcasts to the product's shape. When `beta` is 0 it is ignored,
        /// and may be `None`.
        #[doc(alias("addmm", "baddbmm"))]
        fn gemm, gemm_into(
            alpha: f64, a: &TensorRef, b: &TensorRef, beta: f64, c: Option<&TensorRef>
        ) = tl_gemm(alpha, a, b, beta, c);
    }

    #[doc = see!(gemm, "over `c`")]
    pub fn gemm_assign(
        &self,
        alpha: f64,
        a: &TensorRef,
        b: &TensorRef,
        beta: f64,
        c: &mut TensorRef,
    ) -> Result<()> {
        let mut dst = Destination::new(c);
        call!(self, tl_gemm(alpha, a, b, beta, &*c, &mut dst))
    }
}
