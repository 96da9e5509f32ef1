//! Sums of products in Einstein notation.

use crate::ffi::c_text;
use crate::{Context, TensorRef};

/// # Einsum
impl Context {
    operations! {
        /// `torch.einsum`, on operands of one dtype other than bool, with ellipses, diagonals and
        /// broadcasting. They are contracted in pairs by GEMM, the cheapest pair first.
        ///
        /// ```
        /// # use tenlane::*;
        /// # let ctx = Context::new()?;
        /// let a = ctx.tensor(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
        /// assert_eq!(ctx.einsum("ij,kj->ik", &[&a, &a])?.as_slice::<f32>()?, [5.0, 11.0, 11.0, 25.0]);
        /// assert_eq!(ctx.einsum("ii", &[&a])?.as_slice::<f32>()?, [5.0]);
        /// # Ok::<(), Error>(())
        /// ```
        #[doc(alias("tensordot", "trace", "outer"))]
        fn einsum, einsum_into(equation: &str, operands: &[&TensorRef])
            = tl_einsum(&c_text(equation)?, ..operands);
    }
}
