//! Reductions and the cumulative sum.

use crate::{Context, TensorRef, sys};

macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident, $into:ident, $all:ident, $all_into:ident = $op:ident;)*) => {
        operations! {$(
            $(#[$doc])*
            fn $name, $into(x: &TensorRef, axes: &[i32], keep_axes: bool)
                = tl_reduce(sys::$op, x, ..axes, keep_axes);
            #[doc = see!($name, "over every axis. The result has rank 0")]
            fn $all, $all_into(x: &TensorRef) = tl_reduce_all(sys::$op, x);
        )*}
    };
}

/// # Reductions
///
/// The result drops `axes`, or with `keep_axes` (PyTorch's `keepdim`) has size 1 there. An empty
/// list does not mean all axes: use the `_all` forms for that. The bits are the same for any
/// strides and thread count.
impl Context {
    reductions! {
        /// `torch.sum`. Integers and bool give i64 and wrap on overflow. Empty input gives 0.
        ///
        /// ```
        /// # use tenlane::*;
        /// # let ctx = Context::new()?;
        /// let x = ctx.tensor(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
        /// assert_eq!(ctx.sum(&x, &[-1], false)?.as_slice::<f32>()?, [3.0, 7.0]);
        /// assert_eq!(ctx.item::<f32>(&ctx.sum_all(&x)?)?, 10.0);
        /// # Ok::<(), Error>(())
        /// ```
        sum, sum_into, sum_all, sum_all_into = TL_REDUCE_SUM;
        /// `torch.prod`. Integers and bool give i64 and wrap on overflow. Empty input gives 1.
        #[doc(alias = "prod")]
        product, product_into, product_all, product_all_into = TL_REDUCE_PRODUCT;
        /// `torch.mean`, of floats only. Empty input gives NaN.
        mean, mean_into, mean_all, mean_all_into = TL_REDUCE_MEAN;
        /// `torch.amin`, of any dtype. NaN propagates. An empty axis is an error.
        #[doc(alias = "amin")]
        min, min_into, min_all, min_all_into = TL_REDUCE_MIN;
        /// `torch.amax`, of any dtype. NaN propagates. An empty axis is an error.
        #[doc(alias = "amax")]
        max, max_into, max_all, max_all_into = TL_REDUCE_MAX;
        /// `torch.argmin`: the i64 position of the first NaN, or else of the first smallest.
        argmin, argmin_into, argmin_all, argmin_all_into = TL_REDUCE_ARGMIN;
        /// `torch.argmax`: the i64 position of the first NaN, or else of the first largest. Over
        /// several axes, the position is the row-major index within them.
        argmax, argmax_into, argmax_all, argmax_all_into = TL_REDUCE_ARGMAX;
        /// `torch.any`: whether any element is not zero. Gives bool, or u8 for u8.
        any, any_into, any_all, any_all_into = TL_REDUCE_ANY;
        /// `torch.all`: whether no element is zero. Gives bool, or u8 for u8.
        all, all_into, all_all, all_all_into = TL_REDUCE_ALL;
        /// The sum of the absolute values, of floats only.
        l1_norm, l1_norm_into, l1_norm_all, l1_norm_all_into = TL_REDUCE_L1_NORM;
        /// The square root of the sum of the squares, of floats only.
        #[doc(alias("norm", "vector_norm"))]
        l2_norm, l2_norm_into, l2_norm_all, l2_norm_all_into = TL_REDUCE_L2_NORM;
        /// `torch.logsumexp`, of floats only, with no overflow in `exp`.
        #[doc(alias = "logsumexp")]
        log_sum_exp, log_sum_exp_into, log_sum_exp_all, log_sum_exp_all_into
            = TL_REDUCE_LOG_SUM_EXP;
    }

    operations! {
        /// `torch.var`, of floats: the sum of the `n` squared deviations from the mean, divided by
        /// `n - correction`. PyTorch's default correction is 1.
        #[doc(alias = "var")]
        fn variance, variance_into(x: &TensorRef, axes: &[i32], keep_axes: bool, correction: f64)
            = tl_variance(x, ..axes, keep_axes, correction);
        /// `torch.std`: the square root of the [`variance`](Self::variance).
        #[doc(alias = "std")]
        fn standard_deviation, standard_deviation_into(
            x: &TensorRef, axes: &[i32], keep_axes: bool, correction: f64
        ) = tl_standard_deviation(x, ..axes, keep_axes, correction);
        /// `torch.cumsum`: the running sum along `axis`. Integers and bool give i64.
        #[doc(alias = "cumsum")]
        fn cumulative_sum, cumulative_sum_into, cumulative_sum_assign(x: &TensorRef, axis: i32)
            = tl_cumulative_sum(x, axis);
    }
}
