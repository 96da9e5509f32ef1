//! Any model from RGB images to a score for each class.

use anyhow::{Result, bail, ensure};
use tenlane::Dimension::{self, Fixed};
use tenlane::{Context, DType, Model, Tensor, TensorRef};

use super::{cast_for, describe};

/// How far from 1 the sum of probabilities may be, which allows for 16-bit floats.
const SUM_TOLERANCE: f32 = 0.01;

/// A model that takes NCHW or NHWC images, and whose first output is logits or probabilities.
pub struct ImageClassifier {
    model: Model,
    is_nhwc: bool,
    side: Option<usize>,
}

impl ImageClassifier {
    /// Refuses a model that does not take one batch of images in floats.
    pub fn new(model: Model) -> Result<Self> {
        let unfit = || {
            let inputs = describe(model.inputs());
            format!("the model takes {inputs}, and not one batch of RGB images in floats")
        };
        let [input] = model.inputs() else { bail!(unfit()) };
        let is_float =
            matches!(input.dtype, None | Some(DType::F32 | DType::F64 | DType::F16 | DType::BF16));
        ensure!(is_float && !model.outputs().is_empty(), unfit());
        let (is_nhwc, height) = match input.shape.as_deref() {
            None => (false, &Dimension::Any),
            Some([_, Fixed(3), height, _]) => (false, height),
            Some([_, height, _, Fixed(3)]) => (true, height),
            Some([_, Dimension::Any | Dimension::Named(_), height, _]) => (false, height),
            Some(_) => bail!(unfit()),
        };
        let side = if let Fixed(side) = height { Some(*side) } else { None };
        Ok(Self { model, is_nhwc, side })
    }

    /// The images' height, if the model fixes it.
    pub fn side(&self) -> Option<usize> {
        self.side
    }

    /// The probability of each class, for a `[1, 3, H, W]` image.
    pub fn probabilities(&self, ctx: &Context, image: &TensorRef) -> Result<Tensor> {
        let (input, output) = (&self.model.inputs()[0], &self.model.outputs()[0].name);
        let order = if self.is_nhwc { [0, 2, 3, 1] } else { [0, 1, 2, 3] };
        let image = cast_for(ctx, input, &ctx.permute(image, &order)?)?;
        let run = self.model.prepare().input(&input.name, &image).output(output);
        let scores = ctx.cast(&run.run(ctx)?.take(output)?, DType::F32)?;
        let (shape, values) = (scores.shape(), ctx.to_vec::<f32>(&scores)?);
        ensure!(
            values.len() > 1 && shape.contains(&values.len()),
            "the model's output {output:?} has shape {shape:?}, and not a score for each class"
        );
        let ends_in_softmax = values.iter().all(|&value| value >= 0.0)
            && (values.iter().sum::<f32>() - 1.0).abs() < SUM_TOLERANCE;
        let scores = ctx.tensor(&[values.len()], &values)?;
        Ok(if ends_in_softmax { scores } else { ctx.softmax(&scores, 0)? })
    }
}
