//! The four models on candle, with batch norms folded and attention's projections joined.

use candle_core::{Module, Result, Tensor};
use candle_nn::{BatchNorm, Conv2d, Conv2dConfig, Linear, ops};

use crate::{Layer, Tensors};

pub struct Model<'a> {
    pub weights: &'a Tensors,
    /// Whether linear layers keep their weights as `[inputs, outputs]`.
    pub transposed: bool,
}

fn chain(layers: Vec<Layer>) -> Layer {
    Box::new(move |x| layers.iter().try_fold(x.clone(), |x, layer| layer(&x)))
}

fn residual(layer: Layer) -> Layer {
    Box::new(move |x| layer(x)? + x)
}

/// Each is `[..., heads, length, width]`.
fn attention(query: &Tensor, key: &Tensor, value: &Tensor) -> Result<Tensor> {
    let scale = (query.dim(query.rank() - 1)? as f64).powf(-0.5);
    ops::softmax_last_dim(&(query * scale)?.matmul(&key.t()?)?)?.matmul(value)
}

impl Model<'_> {
    fn get(&self, prefix: &str, part: &str) -> Tensor {
        self.weights[&format!("{prefix}{part}")].clone()
    }

    fn dense(&self, weight: Tensor, bias: Option<Tensor>) -> Result<Layer> {
        let stored =
            if self.transposed { weight.t()?.contiguous()?.t() } else { weight.contiguous() };
        let linear = Linear::new(stored?, bias);
        Ok(Box::new(move |x| linear.forward(x)))
    }

    pub fn linear(&self, prefix: &str) -> Result<Layer> {
        self.dense(self.get(prefix, "weight"), Some(self.get(prefix, "bias")))
    }

    pub fn norm(&self, prefix: &str, eps: f32) -> Layer {
        let (weight, bias) = (self.get(prefix, "weight"), self.get(prefix, "bias"));
        Box::new(move |x| ops::layer_norm(x, &weight, &bias, eps))
    }

    fn conv(&self, conv: &str, norm: &str, stride: usize) -> Result<Layer> {
        let weight = self.get(conv, ".weight");
        let (outputs, inputs, size, _) = weight.dims4()?;
        let groups = if inputs == 1 { outputs } else { 1 };
        let config = Conv2dConfig { stride, padding: size / 2, groups, ..Default::default() };
        let [mean, variance, scale, shift] =
            [".running_mean", ".running_var", ".weight", ".bias"].map(|part| self.get(norm, part));
        let norm = BatchNorm::new(outputs, mean, variance, scale, shift, 1e-5)?;
        let conv = Conv2d::new(weight, None, config).absorb_bn(&norm)?;
        Ok(Box::new(move |x| conv.forward(x)))
    }

    fn classifier(&self, prefix: &str) -> Result<Layer> {
        Ok(chain(vec![Box::new(|x| x.mean((2, 3))), self.linear(prefix)?]))
    }

    pub fn resnet18(&self) -> Result<Layer> {
        let mut layers = vec![self.conv("conv1", "bn1", 2)?];
        layers.push(Box::new(|x| {
            let padded = x.relu()?.pad_with_zeros(2, 1, 1)?.pad_with_zeros(3, 1, 1)?;
            padded.max_pool2d_with_stride(3, 2)
        }));
        for (stage, index) in (1..=4).flat_map(|stage| [(stage, 0), (stage, 1)]) {
            let name = |part: &str| format!("layer{stage}.{index}.{part}");
            let stride = if stage > 1 && index == 0 { 2 } else { 1 };
            let first = self.conv(&name("conv1"), &name("bn1"), stride)?;
            let second = self.conv(&name("conv2"), &name("bn2"), 1)?;
            let shortcut = match stride {
                1 => chain(Vec::new()),
                _ => self.conv(&name("downsample.0"), &name("downsample.1"), stride)?,
            };
            layers.push(Box::new(move |x| (second(&first(x)?.relu()?)? + shortcut(x)?)?.relu()));
        }
        layers.push(self.classifier("fc.")?);
        Ok(chain(layers))
    }

    pub fn mobilenet(&self) -> Result<Layer> {
        let conv_relu6 = |name: String, stride| -> Result<Layer> {
            let conv = self.conv(&format!("{name}.0"), &format!("{name}.1"), stride)?;
            Ok(Box::new(move |x| conv(x)?.clamp(0f32, 6f32)))
        };
        let mut layers = vec![conv_relu6("features.0".into(), 2)?];
        for index in 1..=17 {
            let part = |n: usize| format!("features.{index}.conv.{n}");
            let mut block = if index > 1 { vec![conv_relu6(part(0), 1)?] } else { Vec::new() };
            let next = block.len();
            block.push(conv_relu6(part(next), if [2, 4, 7, 14].contains(&index) { 2 } else { 1 })?);
            block.push(self.conv(&part(next + 1), &part(next + 2), 1)?);
            let starts_stage = [1, 2, 4, 7, 11, 14, 17].contains(&index);
            layers.push(if starts_stage { chain(block) } else { residual(chain(block)) });
        }
        layers.extend([conv_relu6("features.18".into(), 1)?, self.classifier("classifier.1.")?]);
        Ok(chain(layers))
    }

    pub fn minilm(&self, length: usize) -> Result<Layer> {
        let [words, positions, types] = ["word", "position", "token_type"]
            .map(|name| self.get("embeddings.", &format!("{name}_embeddings.weight")));
        let offsets = positions.narrow(0, 0, length)?.broadcast_add(&types.get(0)?)?;
        let embed = move |tokens: &Tensor| {
            let x = words.embedding(&tokens.flatten_all()?)?;
            x.reshape(((), length, 384))?.broadcast_add(&offsets)
        };
        let mut layers: Vec<Layer> =
            vec![Box::new(embed), self.norm("embeddings.LayerNorm.", 1e-12)];
        for index in 0..6 {
            let name = |part: &str| format!("encoder.layer.{index}.{part}.");
            let joined = |part| {
                let get = |role| self.get(&name(&format!("attention.self.{role}")), part);
                Tensor::cat(&["query", "key", "value"].map(get), 0)
            };
            let attend = move |x: &Tensor| {
                let heads = x.reshape(((), length, 3, 12, 32))?.permute((2, 0, 3, 1, 4))?;
                let heads = heads.contiguous()?;
                let mixed = attention(&heads.get(0)?, &heads.get(1)?, &heads.get(2)?)?;
                mixed.transpose(1, 2)?.flatten_from(2)
            };
            layers.extend([
                residual(chain(vec![
                    self.dense(joined("weight")?, Some(joined("bias")?))?,
                    Box::new(attend),
                    self.linear(&name("attention.output.dense"))?,
                ])),
                self.norm(&name("attention.output.LayerNorm"), 1e-12),
                residual(chain(vec![
                    self.linear(&name("intermediate.dense"))?,
                    Box::new(Tensor::gelu_erf),
                    self.linear(&name("output.dense"))?,
                ])),
                self.norm(&name("output.LayerNorm"), 1e-12),
            ]);
        }
        Ok(chain(layers))
    }

    /// One token, which takes the last place in the cache that `inputs` holds.
    pub fn gpt2(&self, inputs: &Tensors) -> Result<Layer> {
        let cached = inputs["text"].elem_count() - 1;
        let words = self.get("transformer.", "wte.weight");
        let position = self.get("transformer.", "wpe.weight").narrow(0, cached, 1)?;
        let head = self.dense(words.clone(), None)?;
        let mut layers: Vec<Layer> =
            vec![Box::new(move |token| words.embedding(token)? + &position)];
        for index in 0..6 {
            let name = |part: &str| format!("transformer.h.{index}.{part}.");
            let dense = |part| {
                self.dense(
                    self.get(&name(part), "weight").t()?,
                    Some(self.get(&name(part), "bias")),
                )
            };
            let [keys, values] =
                ["key", "value"].map(|part| inputs[&format!("past.{index}.{part}")].clone());
            let attend = move |x: &Tensor| {
                let heads = x.reshape((3, 1, 12, 1, 64))?;
                keys.slice_set(&heads.get(1)?, 2, cached)?;
                values.slice_set(&heads.get(2)?, 2, cached)?;
                attention(&heads.get(0)?, &keys, &values)?.reshape((1, ()))
            };
            let (first, second) = (self.norm(&name("ln_1"), 1e-5), self.norm(&name("ln_2"), 1e-5));
            let mix = vec![first, dense("attn.c_attn")?, Box::new(attend), dense("attn.c_proj")?];
            let think =
                vec![second, dense("mlp.c_fc")?, Box::new(Tensor::gelu), dense("mlp.c_proj")?];
            layers.extend([mix, think].map(chain).map(residual));
        }
        layers.extend([self.norm("transformer.ln_f.", 1e-5), head]);
        Ok(chain(layers))
    }
}
