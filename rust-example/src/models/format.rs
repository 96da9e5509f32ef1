//! Weight formats, and converting a checkpoint's matrices to them.

use tenlane::{
    Activation, BlockFormat, Bundle, Context, DType, Linear, LinearOptions, Quantization, Result,
    Tensor, TensorRef, View,
};

/// The format in which linear layers hold their weights.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Format {
    /// Whichever the checkpoint has for each layer.
    #[default]
    File,
    /// 32-bit floats.
    F32,
    /// 16-bit floats with the range of f32. The arithmetic is in f32.
    Bf16,
    /// The same weights, with the arithmetic in bf16 too if the CPU has it.
    Bf16Dot,
    /// 8-bit integers with a scale for each output, rotated so that outliers cost little.
    Int8,
    /// 8-bit integers with a scale for each 32.
    Q8_0,
    /// 4-bit integers with a scale for each 32.
    Q4_0,
}

impl Format {
    pub(super) fn quantization(self) -> Quantization {
        match self {
            Self::File | Self::F32 | Self::Bf16 | Self::Bf16Dot => Quantization::None,
            Self::Int8 => Quantization::Int8Rotated,
            Self::Q8_0 => Quantization::Q8_0,
            Self::Q4_0 => Quantization::Q4_0,
        }
    }

    /// Floats in the dtype that this format holds, or else quantises.
    pub(super) fn cast(self, ctx: &Context, x: View<'static>) -> Result<View<'static>> {
        let dtype = match (self, x.dtype()) {
            (Self::Bf16 | Self::Bf16Dot, _) => DType::BF16,
            (Self::F32, _) | (_, DType::F64) => DType::F32,
            (_, dtype) => dtype,
        };
        Ok(if dtype == x.dtype() { x } else { ctx.cast(&x, dtype)?.into_view() })
    }

    fn keeps(self, blocks: BlockFormat) -> bool {
        matches!(
            (self, blocks),
            (Self::File, _) | (Self::Q8_0, BlockFormat::Q8_0) | (Self::Q4_0, BlockFormat::Q4_0)
        )
    }
}

/// A linear layer's weight and bias, before they are packed.
pub(super) struct Dense {
    /// `[outputs, inputs]`, or `[outputs, bytes of a row]` if it is in blocks.
    pub(super) weight: View<'static>,
    pub(super) bias: Option<View<'static>>,
    blocks: Option<BlockFormat>,
}

impl Dense {
    pub(super) fn read(source: &Bundle, name: &str) -> Result<Self> {
        let (weight, bias) = (format!("{name}.weight"), format!("{name}.bias"));
        let blocks = source.block_format(&weight);
        Ok(Self {
            weight: if blocks.is_some() {
                source.get_blocks(&weight)
            } else {
                source.get(&weight)
            }?,
            bias: source.contains(&bias).then(|| source.get(&bias)).transpose()?,
            blocks,
        })
    }

    /// Equal for the layers of `source` that can be [joined](Self::join) or gated.
    pub(super) fn kind(source: &Bundle, name: &str) -> impl PartialEq + use<> {
        let (weight, bias) = (format!("{name}.weight"), format!("{name}.bias"));
        (source.dtype(&weight), source.block_format(&weight), source.dtype(&bias))
    }

    /// One layer with the outputs of all `parts`, of which there is at least one.
    pub(super) fn join(ctx: &Context, parts: &[Self]) -> Result<Self> {
        let join = |tensors: &[&TensorRef]| ctx.concatenate(tensors, 0).map(Tensor::into_view);
        let weights: Vec<_> = parts.iter().map(|part| &*part.weight).collect();
        let biases: Option<Vec<_>> = parts.iter().map(|part| part.bias.as_deref()).collect();
        Ok(Self {
            weight: join(&weights)?,
            bias: biases.map(|biases| join(&biases)).transpose()?,
            blocks: parts[0].blocks,
        })
    }

    pub(super) fn pack(
        self,
        ctx: &Context,
        format: Format,
        activation: Activation,
    ) -> Result<Linear> {
        let (dense, options) = self.convert(ctx, format)?;
        let options = options.activation(activation);
        Linear::with_options(ctx, &dense.weight, dense.bias.as_deref(), &options)
    }

    /// A language model's output layer, whose inputs have outliers that 8 bits would blur.
    pub(super) fn pack_head(self, ctx: &Context, format: Format) -> Result<Linear> {
        let (dense, options) = self.convert(ctx, format)?;
        let options = options.int16_inputs(matches!(format, Format::Int8 | Format::Q8_0));
        Linear::with_options(ctx, &dense.weight, dense.bias.as_deref(), &options)
    }

    pub(super) fn pack_gated(
        self,
        ctx: &Context,
        up: Self,
        format: Format,
        activation: Activation,
    ) -> Result<Linear> {
        let ((gate, options), (up, _)) = (self.convert(ctx, format)?, up.convert(ctx, format)?);
        let (gate_bias, up_bias) = (gate.bias.as_deref(), up.bias.as_deref());
        let options = options.activation(activation);
        Linear::gated(ctx, &gate.weight, gate_bias, &up.weight, up_bias, &options)
    }

    /// What a layer in `format` is created from.
    fn convert(self, ctx: &Context, format: Format) -> Result<(Self, LinearOptions)> {
        let weight = match self.blocks {
            Some(blocks) if format.keeps(blocks) => {
                return Ok((self, LinearOptions::new().blocks(blocks)));
            }
            Some(blocks) => ctx.dequantize(&self.weight, blocks, DType::F32)?.into_view(),
            None => self.weight,
        };
        let dense = Self { weight: format.cast(ctx, weight)?, bias: self.bias, blocks: None };
        let options = LinearOptions::new().bf16_dot(format == Format::Bf16Dot);
        Ok((dense, options.quantization(format.quantization())))
    }
}
