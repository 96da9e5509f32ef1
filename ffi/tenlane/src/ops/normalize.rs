//! Softmax and the normalisation layers.

use crate::ffi::wide;
use crate::{Context, TensorRef};

/// # Softmax and normalisation
///
/// These take floats. Weights and statistics have the dtype of `x`.
impl Context {
    operations! {
        /// `torch.softmax` along `axis`, with no overflow in `exp`.
        ///
        /// ```
        /// # use tenlane::*;
        /// # let ctx = Context::new()?;
        /// let logits = ctx.tensor(&[3], &[1000.0, 1000.0, f32::NEG_INFINITY])?;
        /// assert_eq!(ctx.softmax(&logits, -1)?.as_slice::<f32>()?, [0.5, 0.5, 0.0]);
        /// # Ok::<(), Error>(())
        /// ```
        fn softmax, softmax_into, softmax_assign(x: &TensorRef, axis: i32) = tl_softmax(x, axis);
        /// `torch.log_softmax`, accurate even where the softmax underflows.
        fn log_softmax, log_softmax_into, log_softmax_assign(x: &TensorRef, axis: i32)
            = tl_log_softmax(x, axis);
        /// `F.layer_norm` over the last `axis_count` axes, whose shape `weight` and `bias` have.
        /// PyTorch's default `eps` is `1e-5`.
        fn layer_norm, layer_norm_into, layer_norm_assign(
            x: &TensorRef, weight: Option<&TensorRef>, bias: Option<&TensorRef>, axis_count: usize,
            eps: f64
        ) = tl_layer_norm(x, weight, bias, axis_count, eps);
        /// `F.rms_norm`: `x / sqrt(mean(x * x) + eps) * weight`, over the last `axis_count` axes.
        fn rms_norm, rms_norm_into, rms_norm_assign(
            x: &TensorRef, weight: Option<&TensorRef>, axis_count: usize, eps: f64
        ) = tl_rms_norm(x, weight, axis_count, eps);
        /// `F.group_norm` of `[N, C, ...]`. `weight` and `bias` have shape `[C]`.
        #[doc(alias = "instance_norm")]
        fn group_norm, group_norm_into, group_norm_assign(
            x: &TensorRef, weight: Option<&TensorRef>, bias: Option<&TensorRef>, groups: usize,
            eps: f64
        ) = tl_group_norm(x, weight, bias, wide(groups), eps);
        /// `F.batch_norm` for inference, of `[N, C, ...]`. The other tensors have shape `[C]`.
        fn batch_norm, batch_norm_into, batch_norm_assign(
            x: &TensorRef, mean: &TensorRef, variance: &TensorRef, weight: Option<&TensorRef>,
            bias: Option<&TensorRef>, eps: f64
        ) = tl_batch_norm(x, mean, variance, weight, bias, eps);
        /// `F.normalize`: `x / max(norm, eps)`, with the L2 norm along `axis`. PyTorch's default
        /// `eps` is `1e-12`.
        #[doc(alias = "normalize")]
        fn l2_normalize, l2_normalize_into, l2_normalize_assign(x: &TensorRef, axis: i32, eps: f64)
            = tl_l2_normalize(x, axis, eps);
    }

    /// `F.batch_norm` in training, of f32 or f64 `[N, C, ...]`: it normalises with the batch's own
    /// statistics. `running` is the running mean and variance. If the call succeeds, each moves
    /// towards the batch's by the fraction `momentum`, for which PyTorch's default is 0.1.
    ///
    /// ```
    /// # use tenlane::*;
    /// # let ctx = Context::new()?;
    /// let x = ctx.tensor(&[2, 1], &[1.0f32, 3.0])?;
    /// let (mut mean, mut variance) = (ctx.tensor(&[1], &[0.0f32])?, ctx.tensor(&[1], &[1.0f32])?);
    /// let y = ctx.batch_norm_train(&x, Some((&mut mean, &mut variance)), None, None, 0.5, 0.0)?;
    /// assert_eq!(y.as_slice::<f32>()?, [-1.0, 1.0]);
    /// assert_eq!(mean.as_slice::<f32>()?, [1.0]);
    /// assert_eq!(variance.as_slice::<f32>()?, [1.5]);
    /// # Ok::<(), Error>(())
    /// ```
    #[cfg(feature = "train")]
    pub fn batch_norm_train(
        &self,
        x: &TensorRef,
        running: Option<(&mut TensorRef, &mut TensorRef)>,
        weight: Option<&TensorRef>,
        bias: Option<&TensorRef>,
        momentum: f64,
        eps: f64,
    ) -> crate::Result<crate::Tensor> {
        let (mean, variance) = running.unzip();
        create!(self, tl_batch_norm_train(x, mean, variance, weight, bias, momentum, eps))
            .map(crate::Tensor::new)
    }
}
