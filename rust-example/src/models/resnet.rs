//! ResNet, with the names that timm and torchvision give its weights.

use tenlane::{
    Activation, Context, Conv, ConvOptions, Linear, PoolingOptions, Result, Tensor, TensorRef,
};

use super::Weights;

/// ResNet-18 or a deeper ResNet. The depth is inferred from the weights.
pub struct ResNet {
    stem: Conv,
    blocks: Vec<Block>,
    fc: Linear,
}

struct Block {
    /// The first convolution of a bottleneck, which a basic block lacks.
    narrow: Option<Conv>,
    middle: Conv,
    last: Conv,
    shortcut: Option<Conv>,
}

fn relu(stride: usize, padding: usize) -> ConvOptions<'static> {
    ConvOptions::new().stride(stride).padding(padding).activation(Activation::Relu)
}

impl ResNet {
    /// Folds each batch norm, ReLU and residual sum into its convolution.
    pub fn new(weights: &mut Weights) -> Result<Self> {
        let stem = weights.conv_norm("conv1", "bn1", relu(2, 3))?;
        let mut blocks = Vec::new();
        for stage in 1..=4 {
            for index in 0.. {
                let name = format!("layer{stage}.{index}");
                if index > 0 && !weights.has_layer(&format!("{name}.conv1")) {
                    break;
                }
                let stride = if stage > 1 && index == 0 { 2 } else { 1 };
                blocks.push(Block::new(weights, &name, stride)?);
            }
        }
        Ok(Self { stem, blocks, fc: weights.linear("fc", Activation::None)? })
    }

    /// The `[N, classes]` logits of `[N, 3, H, W]` images, fastest in channels-last (NHWC).
    pub fn forward(&self, ctx: &Context, images: &TensorRef) -> Result<Tensor> {
        let pooling = PoolingOptions::new().stride(2).padding(1);
        let mut x = ctx.max_pool(&self.stem.forward(ctx, images)?, &[3, 3], &pooling)?;
        for block in &self.blocks {
            x = block.forward(ctx, &x)?;
        }
        self.fc.forward(ctx, &ctx.mean(&x, &[2, 3], false)?)
    }
}

impl Block {
    fn new(weights: &mut Weights, name: &str, stride: usize) -> Result<Self> {
        let (conv, norm) = (format!("{name}.downsample.0"), format!("{name}.downsample.1"));
        let shortcut = (weights.has_layer(&conv))
            .then(|| weights.conv_norm(&conv, &norm, ConvOptions::new().stride(stride)))
            .transpose()?;
        let is_bottleneck = weights.has_layer(&format!("{name}.conv3"));
        let mut conv = |n: u32, options| {
            weights.conv_norm(&format!("{name}.conv{n}"), &format!("{name}.bn{n}"), options)
        };
        let (narrow, middle, last) = if is_bottleneck {
            (Some(conv(1, relu(1, 0))?), conv(2, relu(stride, 1))?, conv(3, relu(1, 0))?)
        } else {
            (None, conv(1, relu(stride, 1))?, conv(2, relu(1, 1))?)
        };
        Ok(Self { narrow, middle, last, shortcut })
    }

    fn forward(&self, ctx: &Context, x: &TensorRef) -> Result<Tensor> {
        let narrowed = self.narrow.as_ref().map(|conv| conv.forward(ctx, x)).transpose()?;
        let y = self.middle.forward(ctx, narrowed.as_deref().unwrap_or(x))?;
        let shortcut = self.shortcut.as_ref().map(|conv| conv.forward(ctx, x)).transpose()?;
        self.last.forward_residual(ctx, &y, shortcut.as_deref().unwrap_or(x))
    }
}
