//! The training steps on candle. Its fused softmax and layer norm have no gradients.

use anyhow::Result;
use bench_protocol::Request;
use candle_core::{D, Module, Tensor, Var};
use candle_nn::{AdamW, BatchNorm, Linear, Optimizer, ParamsAdamW, loss, ops};

use crate::Tensors;

type Value = candle_core::Result<Tensor>;

struct Model(Tensors);

pub fn serve(request: &Request, inputs: &Tensors, mut weights: Tensors) -> Result<()> {
    let mut parameters = Vec::new();
    for (name, weight) in &mut weights {
        if name.ends_with("weight") || name.ends_with("bias") {
            let parameter = Var::from_tensor(weight)?;
            *weight = parameter.as_tensor().clone();
            parameters.push(parameter);
        }
    }
    let settings = ParamsAdamW { lr: 1e-4, weight_decay: 0.0, ..Default::default() };
    let (model, mut optimizer) = (Model(weights), AdamW::new(parameters, settings)?);
    let x = &inputs["x"];
    request.serve_steps(|step| {
        let logits = match request.kind.as_str() {
            "train-resnet" => model.resnet18(x),
            "train-encoder" => model.encoder(x),
            "train-policy" => model.mlp(x, Tensor::tanh),
            _ => model.mlp(x, Tensor::relu),
        }?;
        let loss = loss::cross_entropy(&logits, &inputs["labels"].get(step % 2)?)?;
        optimizer.backward_step(&loss)?;
        Ok(loss.to_scalar()?)
    })
}

/// A window of 3 with a stride of 2 along one axis, of values that are not negative. candle's own
/// pooling has no gradient where windows overlap.
fn max_pool(x: &Tensor, axis: usize) -> Value {
    let (mut shape, half) = (x.dims().to_vec(), x.dim(axis)? / 2);
    shape.splice(axis..=axis, [half + 1, 2]);
    let pairs = x.pad_with_zeros(axis, 1, 1)?.reshape(shape)?;
    let tap = |at: usize| pairs.narrow(axis, at / 2, half)?.get_on_dim(axis + 1, at % 2);
    tap(0)?.maximum(&tap(1)?)?.maximum(&tap(2)?)
}

impl Model {
    fn get(&self, prefix: &str, part: &str) -> Tensor {
        self.0[&format!("{prefix}{part}")].clone()
    }

    fn linear(&self, prefix: &str, x: &Tensor) -> Value {
        Linear::new(self.get(prefix, "weight"), Some(self.get(prefix, "bias"))).forward(x)
    }

    fn mlp(&self, x: &Tensor, activation: fn(&Tensor) -> Value) -> Value {
        (1..self.0.len() / 2).try_fold(self.linear("0.", x)?, |x, index| {
            self.linear(&format!("{}.", 2 * index), &activation(&x)?)
        })
    }

    fn conv(&self, conv: &str, norm: &str, stride: usize, x: &Tensor) -> Value {
        let weight = self.get(conv, ".weight");
        let [mean, variance, scale, shift] =
            [".running_mean", ".running_var", ".weight", ".bias"].map(|part| self.get(norm, part));
        BatchNorm::new(weight.dim(0)?, mean, variance, scale, shift, 1e-5)?
            .forward_train(&x.conv2d(&weight, weight.dim(2)? / 2, stride, 1, 1)?)
    }

    fn resnet18(&self, x: &Tensor) -> Value {
        let mut x = max_pool(&max_pool(&self.conv("conv1", "bn1", 2, x)?.relu()?, 2)?, 3)?;
        for (stage, index) in (1..=4).flat_map(|stage| [(stage, 0), (stage, 1)]) {
            let name = |part: &str| format!("layer{stage}.{index}.{part}");
            let stride = if stage > 1 && index == 0 { 2 } else { 1 };
            let y = self.conv(&name("conv1"), &name("bn1"), stride, &x)?.relu()?;
            let y = self.conv(&name("conv2"), &name("bn2"), 1, &y)?;
            if stride > 1 {
                x = self.conv(&name("downsample.0"), &name("downsample.1"), stride, &x)?;
            }
            x = (y + x)?.relu()?;
        }
        self.linear("fc.", &x.mean((2, 3))?)
    }

    fn encoder(&self, x: &Tensor) -> Value {
        let (batch, length, width) = x.dims3()?;
        let mut x = x.clone();
        for index in 0..6 {
            let name = |part: &str| format!("layers.{index}.{part}");
            let norm = |part: &str, x: Tensor| {
                let (weight, bias) =
                    (self.get(&name(part), "weight"), self.get(&name(part), "bias"));
                ops::layer_norm_slow(&x, &weight, &bias, 1e-5)
            };
            let joined = self.linear(&name("self_attn.in_proj_"), &x)?;
            let heads = joined.reshape((batch, length, 3, 12, ()))?.permute((2, 0, 3, 1, 4))?;
            let heads = heads.contiguous()?;
            let query = (heads.get(0)? / (width as f64 / 12.0).sqrt())?;
            let shares = ops::softmax(&query.matmul(&heads.get(1)?.t()?)?, D::Minus1)?;
            let mixed = shares.matmul(&heads.get(2)?)?.transpose(1, 2)?.flatten_from(2)?;
            x = norm("norm1.", (self.linear(&name("self_attn.out_proj."), &mixed)? + x)?)?;
            let hidden = self.linear(&name("linear1."), &x)?.gelu_erf()?;
            x = norm("norm2.", (self.linear(&name("linear2."), &hidden)? + x)?)?;
        }
        self.linear("head.", &x.mean(1)?)
    }
}
