//! The linear (fully connected) layer.

use crate::ops::Destination;
use crate::{
    Activation, BlockFormat, Context, DType, Quantization, Result, Tensor, TensorRef, sys,
};

handles!(tl_linear => tl_linear_destroy);

layer! {
    /// `torch.nn.Linear`: `activation(x * weight^T + bias + residual)`, from `[..., inputs]` to
    /// `[..., outputs]`. A row gives the same bits in any batch.
    ///
    /// `weight` is `[outputs, inputs]` and `bias` is `[outputs]`. With f64 weights the layer works
    /// on f64. With f32, f16 or bf16 weights it computes in f32, and works on any of those three.
    /// f16 and bf16 weights stay in 16 bits, and give the same results as their values in f32.
    ///
    /// ```
    /// # use tenlane::*;
    /// # let ctx = Context::new()?;
    /// let weight = ctx.tensor(&[2, 2], &[1.0f32, 1.0, 1.0, -1.0])?;
    /// let options = LinearOptions::new().activation(Activation::Relu);
    /// let layer = Linear::with_options(&ctx, &weight, None, &options)?;
    /// let y = layer.forward(&ctx, &ctx.tensor(&[2], &[2.0f32, 3.0])?)?;
    /// assert_eq!(y.as_slice::<f32>()?, [5.0, 0.0]);
    /// # Ok::<(), Error>(())
    /// ```
    Linear(tl_linear): tl_linear_packed, tl_linear_from_packed
}

impl Linear {
    affine_methods!(LinearOptions, tl_linear_create, tl_linear_forward);

    /// A gated layer, the first step of a SwiGLU or GeGLU feed-forward block. It computes
    /// `activation(x * gate^T + gate_bias) * (x * up^T + up_bias)`, with no whole intermediate.
    /// `gate` and `up` have one shape and dtype. It takes no residual, and is not an embedding table.
    ///
    /// ```
    /// # use tenlane::*;
    /// # let ctx = Context::new()?;
    /// let gate = ctx.tensor(&[2, 1], &[1.0f32, -1.0])?;
    /// let up = ctx.tensor(&[2, 1], &[3.0f32, 4.0])?;
    /// let options = LinearOptions::new().activation(Activation::Relu);
    /// let layer = Linear::gated(&ctx, &gate, None, &up, None, &options)?;
    /// let y = layer.forward(&ctx, &ctx.tensor(&[1], &[2.0f32])?)?;
    /// assert_eq!(y.as_slice::<f32>()?, [12.0, 0.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias = "swiglu", alias = "geglu")]
    pub fn gated(
        ctx: &Context,
        gate: &TensorRef,
        gate_bias: Option<&TensorRef>,
        up: &TensorRef,
        up_bias: Option<&TensorRef>,
        options: &LinearOptions,
    ) -> Result<Self> {
        create!(ctx, tl_linear_create_gated(gate, gate_bias, up, up_bias, options)).map(Self::wrap)
    }

    /// `F.embedding` with the layer's weight as the table, so that a model with tied weights holds
    /// them once. `indices` of shape `[...]` give `[..., inputs]` in `dtype`, which is any floating
    /// one. The bias and the activation are not applied.
    pub fn embedding(&self, ctx: &Context, indices: &TensorRef, dtype: DType) -> Result<Tensor> {
        create!(ctx, tl_linear_embedding(&*self.0, indices, dtype)).map(Tensor::new)
    }

    /// [`embedding`](Self::embedding), into `dst` and in its dtype.
    pub fn embedding_into(
        &self,
        ctx: &Context,
        indices: &TensorRef,
        dst: &mut TensorRef,
    ) -> Result<()> {
        let dtype = dst.dtype();
        call!(ctx, tl_linear_embedding(&*self.0, indices, dtype, &mut Destination::new(dst)))
    }
}

/// # Linear layers
///
/// These are for weights that change. A [`Linear`] is quicker for those that do not.
impl Context {
    operations! {
        /// `F.linear`: `x * weight^T + bias`, from `[..., inputs]` to `[..., outputs]`. `weight` is
        /// `[outputs, inputs]`, `bias` is `[outputs]`, and all have one floating dtype.
        ///
        /// ```
        /// # use tenlane::*;
        /// # let ctx = Context::new()?;
        /// let weight = ctx.tensor(&[2, 2], &[1.0f32, 1.0, 1.0, -1.0])?;
        /// let y = ctx.linear(&ctx.tensor(&[2], &[2.0f32, 3.0])?, &weight, None)?;
        /// assert_eq!(y.as_slice::<f32>()?, [5.0, -1.0]);
        /// # Ok::<(), Error>(())
        /// ```
        fn linear, linear_into(x: &TensorRef, weight: &TensorRef, bias: Option<&TensorRef>)
            = tl_linear_apply(x, weight, bias, &LinearOptions::new());
        /// [`linear`](Self::linear), and then the activation of `options`, in one pass. The options
        /// for packing weights are errors.
        fn linear_with, linear_with_into(
            x: &TensorRef, weight: &TensorRef, bias: Option<&TensorRef>, options: &LinearOptions
        ) = tl_linear_apply(x, weight, bias, options);
    }
}

options! {
    /// The settings of a [`Linear`] layer, or of [`linear_with`](Context::linear_with).
    LinearOptions(tl_linear_options) {
        /// The fused activation, applied last. The default is none.
        activation: Activation,
        /// Quantises an f32, f16 or bf16 weight, which must be finite. The default is none.
        quantization: Quantization,
        /// Says that the weight is already quantised, as in a GGUF file: it is u8, `[outputs, bytes
        /// of a row]`, in this format. The layer holds those values without loss.
        ///
        /// ```
        /// # use tenlane::*;
        /// # let ctx = Context::new()?;
        /// let mut block = [3u8; 34];
        /// block[..2].copy_from_slice(&[0x00, 0x38]); // an f16 scale of 0.5
        /// let options = LinearOptions::new().blocks(BlockFormat::Q8_0);
        /// let layer = Linear::with_options(&ctx, &ctx.tensor(&[1, 34], &block)?, None, &options)?;
        /// let y = layer.forward(&ctx, &ctx.full(DType::F32, &[32], 127)?)?;
        /// assert_eq!(y.as_slice::<f32>()?, [32.0 * 1.5 * 127.0]);
        /// # Ok::<(), Error>(())
        /// ```
        blocks: BlockFormat,
    }
    flags {
        /// Whether to round an f32, f16 or bf16 weight to bf16, and multiply with the CPU's bf16 dot
        /// product, which rounds the input to bf16 too and sums in f32. Where
        /// [`has_bf16_dot`](crate::Runtime::has_bf16_dot) is false, the layer holds the same weights
        /// and computes in f32.
        ///
        /// ```
        /// # use tenlane::*;
        /// # let ctx = Context::new()?;
        /// let options = LinearOptions::new().bf16_dot(true);
        /// let layer = Linear::with_options(&ctx, &ctx.tensor(&[1, 1], &[2.001f32])?, None, &options)?;
        /// let y = layer.forward(&ctx, &ctx.tensor(&[1], &[1.001f32])?)?;
        /// let expected = if ctx.runtime().has_bf16_dot() { 2.0 } else { 2.002 };
        /// assert_eq!(y.as_slice::<f32>()?, [expected]);
        /// # Ok::<(), Error>(())
        /// ```
        bf16_dot = TL_LINEAR_BF16_DOT,
        /// Whether a layer with quantised weights of more than 4 bits rounds its input to 16 bits
        /// instead of 8. That suits inputs with outliers, such as those of a language model's output
        /// layer. It forgoes the CPU's int8 dot product, if there is one, which costs little with
        /// few rows.
        ///
        /// ```
        /// # use tenlane::*;
        /// # let ctx = Context::new()?;
        /// let options = LinearOptions::new().quantization(Quantization::Int8).int16_inputs(true);
        /// let weight = ctx.tensor(&[1, 2], &[0f32, 1.0])?;
        /// let layer = Linear::with_options(&ctx, &weight, None, &options)?;
        /// let y = layer.forward(&ctx, &ctx.tensor(&[2], &[1000f32, 1.0])?)?;
        /// assert!((y.as_slice::<f32>()?[0] - 1.0).abs() < 0.02); // 8 bits would give 0
        /// # Ok::<(), Error>(())
        /// ```
        int16_inputs = TL_LINEAR_INT16_INPUTS,
    }
}

impl LinearOptions {
    /// For [`Activation::LeakyRelu`] only. The default is 0.01.
    pub fn negative_slope(mut self, negative_slope: f64) -> Self {
        self.0.negative_slope = negative_slope;
        self.0.flags |= sys::TL_LINEAR_SLOPED;
        self
    }
}
