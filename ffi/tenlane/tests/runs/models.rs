//! A ResNet and a transformer encoder, with the names that PyTorch's have. The benchmark trains
//! them too.

use tenlane::{Context, DType, Layer, Module, PoolingOptions, Result, Value, impl_module, nn};

fn conv_and_norm(
    ctx: &Context,
    dtype: DType,
    [inputs, outputs]: [usize; 2],
    size: usize,
    stride: usize,
) -> Result<(nn::Conv, nn::BatchNorm)> {
    let conv = nn::Conv::builder(inputs, outputs, &[size, size]).stride(stride).padding(size / 2);
    let norm = nn::BatchNorm::builder(outputs).dtype(dtype).build(ctx)?;
    Ok((conv.bias(false).dtype(dtype).build(ctx)?, norm))
}

struct Block {
    conv1: nn::Conv,
    bn1: nn::BatchNorm,
    conv2: nn::Conv,
    bn2: nn::BatchNorm,
    downsample: Option<(nn::Conv, nn::BatchNorm)>,
}
impl_module!(Block { conv1, bn1, conv2, bn2, downsample });

impl Block {
    fn new(ctx: &Context, dtype: DType, inputs: usize, outputs: usize) -> Result<Self> {
        let stride = outputs / inputs;
        let (conv1, bn1) = conv_and_norm(ctx, dtype, [inputs, outputs], 3, stride)?;
        let (conv2, bn2) = conv_and_norm(ctx, dtype, [outputs, outputs], 3, 1)?;
        let shortcut = || conv_and_norm(ctx, dtype, [inputs, outputs], 1, stride);
        Ok(Self { conv1, bn1, conv2, bn2, downsample: (stride > 1).then(shortcut).transpose()? })
    }

    fn forward<'a>(&self, x: &Value<'a>) -> Result<Value<'a>> {
        let y = x.apply(&self.conv1)?.apply(&self.bn1)?.relu()?;
        let y = y.apply(&self.conv2)?.apply(&self.bn2)?;
        match &self.downsample {
            Some((conv, norm)) => y + x.apply(conv)?.apply(norm),
            None => y + x,
        }?
        .relu()
    }
}

pub struct ResNet {
    conv1: nn::Conv,
    bn1: nn::BatchNorm,
    stages: Vec<Vec<Block>>,
    fc: nn::Linear,
}

impl Module for ResNet {
    fn visit(&self, visitor: &mut nn::Visitor<'_>) {
        visitor.add("conv1", &self.conv1);
        visitor.add("bn1", &self.bn1);
        for (index, stage) in self.stages.iter().enumerate() {
            visitor.add(format_args!("layer{}", index + 1), stage);
        }
        visitor.add("fc", &self.fc);
    }
}

impl ResNet {
    /// A stage of `blocks` for each of the `widths`, which double.
    pub fn new(
        ctx: &Context,
        dtype: DType,
        widths: &[usize],
        blocks: usize,
        classes: usize,
    ) -> Result<Self> {
        let mut inputs = widths[0];
        let (conv1, bn1) = conv_and_norm(ctx, dtype, [3, inputs], 7, 2)?;
        let mut block =
            |width| Block::new(ctx, dtype, std::mem::replace(&mut inputs, width), width);
        let stages = widths.iter().map(|&width| (0..blocks).map(|_| block(width)).collect());
        let stages = stages.collect::<Result<_>>()?;
        let fc = nn::Linear::builder(inputs, classes).dtype(dtype).build(ctx)?;
        Ok(Self { conv1, bn1, stages, fc })
    }
}

impl Layer for ResNet {
    fn apply<'a>(&self, images: &Value<'a>) -> Result<Value<'a>> {
        let mut x = images.apply(&self.conv1)?.apply(&self.bn1)?.relu()?;
        x = x.max_pool(&[3, 3], &PoolingOptions::new().stride(2).padding(1))?;
        for block in self.stages.iter().flatten() {
            x = block.forward(&x)?;
        }
        x.mean(&[2, 3], false)?.apply(&self.fc)
    }
}

/// `torch.nn.TransformerEncoderLayer`, with GELU and no dropout.
struct EncoderLayer {
    self_attn: nn::MultiheadAttention,
    linear1: nn::Linear,
    linear2: nn::Linear,
    norm1: nn::LayerNorm,
    norm2: nn::LayerNorm,
}
impl_module!(EncoderLayer { self_attn, linear1, linear2, norm1, norm2 });

impl EncoderLayer {
    fn forward<'a>(&self, x: &Value<'a>) -> Result<Value<'a>> {
        let x = (x + x.apply(&self.self_attn))?.apply(&self.norm1)?;
        (&x + x.apply(&self.linear1)?.gelu()?.apply(&self.linear2))?.apply(&self.norm2)
    }
}

/// Classifies the mean token into ten classes.
pub struct Encoder {
    layers: Vec<EncoderLayer>,
    head: nn::Linear,
}
impl_module!(Encoder { layers, head });

impl Encoder {
    pub fn new(
        ctx: &Context,
        dtype: DType,
        depth: usize,
        width: usize,
        heads: usize,
    ) -> Result<Self> {
        let linear = |inputs, outputs| nn::Linear::builder(inputs, outputs).dtype(dtype).build(ctx);
        let norm = || nn::LayerNorm::builder(&[width]).dtype(dtype).build(ctx);
        let attention =
            nn::MultiheadAttention::builder(width, heads).batch_first(true).dtype(dtype);
        let layer = |_| {
            let (linear1, linear2) = (linear(width, 4 * width)?, linear(4 * width, width)?);
            let self_attn = attention.build(ctx)?;
            Ok(EncoderLayer { self_attn, linear1, linear2, norm1: norm()?, norm2: norm()? })
        };
        Ok(Self { layers: (0..depth).map(layer).collect::<Result<_>>()?, head: linear(width, 10)? })
    }
}

impl Layer for Encoder {
    fn apply<'a>(&self, tokens: &Value<'a>) -> Result<Value<'a>> {
        let x = self.layers.iter().try_fold(tokens.clone(), |x, layer| layer.forward(&x))?;
        x.mean(&[1], false)?.apply(&self.head)
    }
}
