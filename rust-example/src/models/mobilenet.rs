//! MobileNetV2, with the names that torchvision gives its weights.

use tenlane::{Activation, Context, Conv, ConvOptions, DType, Linear, Result, Tensor, TensorRef};

use super::Weights;

/// Each stage's expansion, output channels, blocks and first stride.
const STAGES: [[usize; 4]; 7] = [
    [1, 16, 1, 1],
    [6, 24, 2, 2],
    [6, 32, 3, 2],
    [6, 64, 4, 2],
    [6, 96, 3, 1],
    [6, 160, 3, 2],
    [6, 320, 1, 1],
];

/// The channels that reach the classifier.
const FEATURES: usize = 1280;

/// MobileNetV2 at width 1.
pub struct MobileNetV2 {
    stem: Conv,
    blocks: Vec<Block>,
    head: Conv,
    classifier: Linear,
}

struct Block {
    expand: Option<Conv>,
    depthwise: Conv,
    project: Conv,
    has_residual: bool,
}

fn conv_relu6(weights: &mut Weights, name: &str, options: ConvOptions) -> Result<Conv> {
    let options = options.activation(Activation::Relu6);
    weights.conv_norm(&format!("{name}.0"), &format!("{name}.1"), options)
}

impl MobileNetV2 {
    /// Folds each batch norm, ReLU6 and residual sum into its convolution.
    pub fn new(weights: &mut Weights) -> Result<Self> {
        let plain = ConvOptions::new;
        let stem = conv_relu6(weights, "features.0", plain().stride(2).padding(1))?;
        let mut blocks = Vec::new();
        let mut channels = 32;
        for [expansion, outputs, count, first_stride] in STAGES {
            for index in 0..count {
                let part = |n: usize| format!("features.{}.conv.{n}", blocks.len() + 1);
                let expand = (expansion > 1).then(|| conv_relu6(weights, &part(0), plain()));
                let next = usize::from(expand.is_some());
                let stride = if index == 0 { first_stride } else { 1 };
                let depthwise = plain().stride(stride).padding(1).groups(channels * expansion);
                blocks.push(Block {
                    expand: expand.transpose()?,
                    depthwise: conv_relu6(weights, &part(next), depthwise)?,
                    project: weights.conv_norm(&part(next + 1), &part(next + 2), plain())?,
                    has_residual: index > 0,
                });
                channels = outputs;
            }
        }
        let head = conv_relu6(weights, "features.18", plain())?;
        let classifier = weights.linear("classifier.1", Activation::None)?;
        Ok(Self { stem, blocks, head, classifier })
    }

    /// The `[N, classes]` logits of `[N, 3, H, W]` images, fastest in channels-last (NHWC).
    pub fn forward(&self, ctx: &Context, images: &TensorRef) -> Result<Tensor> {
        // One image at a time, because a batch of its wide layers would not stay in the cache.
        let [count, _, _, _] = images.sizes()?;
        let mut features = ctx.zeros(DType::F32, &[count, FEATURES])?;
        for index in 0..count {
            let map = self.features(ctx, &ctx.slice(images, 0, index..index + 1)?)?;
            let mut row = ctx.slice(&mut features, 0, index..index + 1)?;
            ctx.mean_into(&map, &[2, 3], false, &mut row)?;
        }
        self.classifier.forward(ctx, &features)
    }

    fn features(&self, ctx: &Context, image: &TensorRef) -> Result<Tensor> {
        let mut x = self.stem.forward(ctx, image)?;
        for block in &self.blocks {
            x = block.forward(ctx, &x)?;
        }
        self.head.forward(ctx, &x)
    }
}

impl Block {
    fn forward(&self, ctx: &Context, x: &TensorRef) -> Result<Tensor> {
        let expanded = self.expand.as_ref().map(|conv| conv.forward(ctx, x)).transpose()?;
        let y = self.depthwise.forward(ctx, expanded.as_deref().unwrap_or(x))?;
        if self.has_residual {
            self.project.forward_residual(ctx, &y, x)
        } else {
            self.project.forward(ctx, &y)
        }
    }
}
