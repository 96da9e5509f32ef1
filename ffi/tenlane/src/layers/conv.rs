//! Convolution, on plain tensors and as a layer.

use std::marker::PhantomData;

use crate::ffi::{Argument, neither_zero, not_zero, set_flag};
use crate::{Activation, Context, Pair, Result, Tensor, TensorRef, sys};

handles!(tl_conv => tl_conv_destroy);

layer! {
    /// `torch.nn.Conv1d`, `Conv2d` and their transposes:
    /// `activation(norm(convolution(x) + bias) + residual)`.
    ///
    /// `weight` is `[outputs, inputs / groups, height, width]`, or has rank 3 for a 1-D
    /// convolution. A transposed one's starts with `[inputs, outputs / groups]`. `x` is f32, of
    /// shape `[N, C, H, W]` or `[N, C, L]`, or the same without `N`. It may have any strides, but
    /// [channels-last](Context::channels_last) (NHWC) is faster than contiguous (NCHW). A new
    /// result is channels-last if `x` is.
    ///
    /// ```
    /// # use tenlane::*;
    /// # let ctx = Context::new()?;
    /// let weight = ctx.full(DType::F32, &[1, 1, 3, 3], 1)?;
    /// let conv = Conv::with_options(&ctx, &weight, None, &ConvOptions::new().stride(2).padding(1))?;
    /// let y = conv.forward(&ctx, &ctx.full(DType::F32, &[1, 1, 4, 4], 1)?)?;
    /// assert_eq!(ctx.to_vec::<f32>(&y)?, [4.0, 6.0, 6.0, 9.0]);
    /// # Ok::<(), Error>(())
    /// ```
    Conv(tl_conv): tl_conv_packed, tl_conv_from_packed
}

impl Conv {
    affine_methods!(ConvOptions<'_>, tl_conv_create, tl_conv_forward);
}

/// # Convolution
impl Context {
    operations! {
        /// `F.conv1d`, `conv2d` and their transposes on f32 or f64, and then the options'
        /// activation. Shapes and layouts are as for a [`Conv`] layer, which is faster for fixed
        /// weights. The options may not have a batch norm.
        ///
        /// ```
        /// # use tenlane::*;
        /// # let ctx = Context::new()?;
        /// let x = ctx.tensor(&[1, 3], &[1.0f64, 2.0, 3.0])?;
        /// let weight = ctx.tensor(&[1, 1, 2], &[1.0f64, 10.0])?;
        /// let y = ctx.convolve(&x, &weight, None, &ConvOptions::new())?;
        /// assert_eq!(ctx.to_vec::<f64>(&y)?, [21.0, 32.0]);
        /// # Ok::<(), Error>(())
        /// ```
        #[doc(alias("conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d"))]
        fn convolve, convolve_into(
            x: &TensorRef, weight: &TensorRef, bias: Option<&TensorRef>, options: &ConvOptions<'_>
        ) = tl_convolve(x, weight, bias, options);
    }
}

/// The settings of a [`Conv`] layer, or of [`Context::convolve`]. It borrows the tensors of a batch norm.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct ConvOptions<'a>(sys::tl_conv_options, PhantomData<&'a TensorRef>);

arguments! {
    |options: &ConvOptions<'_>| -> *const sys::tl_conv_options { &options.0 }
}

impl<'a> ConvOptions<'a> {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        0 {
            /// The default is 1.
            stride: impl Pair => neither_zero,
            /// The default is 1.
            dilation: impl Pair => neither_zero,
            /// Zero padding at the top and left. A transposed convolution crops by as much.
            padding_before: impl Pair,
            /// The same at the bottom and right.
            padding_after: impl Pair,
            /// Added to a transposed convolution's result at the bottom and right.
            output_padding: impl Pair,
            /// Splits the channels into this many independent convolutions. The default is 1.
            groups: usize => not_zero,
            /// The fused activation, applied last. The default is none.
            activation: Activation,
        }
        flags {
            /// Whether this is the transposed convolution.
            transposed = TL_CONV_TRANSPOSED,
        }
    }

    /// For [`Activation::LeakyRelu`] only. The default is 0.01.
    pub fn negative_slope(mut self, negative_slope: f64) -> Self {
        self.0.negative_slope = negative_slope;
        self.0.flags |= sys::TL_CONV_SLOPED;
        self
    }

    /// PyTorch's `padding`: the same before and after.
    pub fn padding(self, padding: impl Pair) -> Self {
        self.padding_before(padding).padding_after(padding)
    }

    /// Whether a 3×3 convolution may use the Winograd algorithm. The default is yes. It is faster,
    /// but its packed weights are up to five times as large, and it has more rounding error.
    pub fn winograd(mut self, winograd: bool) -> Self {
        set_flag(&mut self.0.flags, sys::TL_CONV_NO_WINOGRAD, !winograd);
        self
    }

    /// Folds a following batch norm into the weights. The arguments are those of
    /// [`Context::batch_norm`]. `eps` is positive.
    pub fn batch_norm(
        mut self,
        mean: &'a TensorRef,
        variance: &'a TensorRef,
        weight: Option<&'a TensorRef>,
        bias: Option<&'a TensorRef>,
        eps: f64,
    ) -> Self {
        (self.0.norm_mean, self.0.norm_variance) = (mean.to_c(), variance.to_c());
        (self.0.norm_weight, self.0.norm_bias) = (weight.to_c(), bias.to_c());
        self.0.norm_eps = not_zero(eps);
        self
    }
}
