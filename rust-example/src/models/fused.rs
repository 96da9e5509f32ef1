//! Linear layers of one input that run as a single layer, unless a checkpoint has them in different
//! formats, as GGUF files often do.

use tenlane::{Activation, Context, Linear, Result, Tensor, TensorRef};

use super::{Dense, Weights};

/// Layers whose outputs go side by side, such as queries, keys and values.
pub(super) struct Joined(Vec<Linear>);

/// `activation(gate(x)) * up(x)`.
pub(super) struct Gated {
    /// Without an `up`, this is the whole layer.
    gate: Linear,
    up: Option<Linear>,
}

impl Joined {
    pub(super) fn forward(&self, ctx: &Context, x: &TensorRef) -> Result<Tensor> {
        if let [fused] = &self.0[..] {
            return fused.forward(ctx, x);
        }
        let parts = self.0.iter().map(|layer| layer.forward(ctx, x));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        ctx.concatenate(&Vec::from_iter(parts.iter().map(Tensor::as_ref)), -1)
    }
}

impl Gated {
    pub(super) fn forward(&self, ctx: &Context, x: &TensorRef) -> Result<Tensor> {
        let mut y = self.gate.forward(ctx, x)?;
        if let Some(up) = &self.up {
            ctx.multiply_assign(&mut y, &up.forward(ctx, x)?)?;
        }
        Ok(y)
    }
}

impl Weights<'_> {
    /// One layer, `name`, with the outputs of all `parts`, or a layer for each if their formats
    /// differ. `arrange` also gets each part's index.
    pub(super) fn joined(
        &mut self,
        name: &str,
        parts: &[String],
        arrange: impl Fn(&Context, usize, Dense) -> Result<Dense>,
    ) -> Result<Joined> {
        let (format, none, numbered) = (self.format, Activation::None, parts.iter().enumerate());
        if !self.fuses(name, parts) {
            let alone = |(index, part): (_, &String)| {
                self.linear_with(part, none, |ctx, dense| arrange(ctx, index, dense))
            };
            return numbered.map(alone).collect::<Result<_>>().map(Joined);
        }
        let joined = self.layer(name, |ctx, source| {
            let parts =
                numbered.map(|(index, part)| arrange(ctx, index, Dense::read(source, part)?));
            Dense::join(ctx, &parts.collect::<Result<Vec<_>>>()?)?.pack(ctx, format, none)
        })?;
        Ok(Joined(vec![joined]))
    }

    /// The gated layer `name`, or its gate and its up projection if their formats differ.
    pub(super) fn gated(
        &mut self,
        name: &str,
        parts @ [gate, up]: &[String; 2],
        activation: Activation,
    ) -> Result<Gated> {
        if !self.fuses(name, parts) {
            let up = Some(self.linear(up, Activation::None)?);
            return Ok(Gated { gate: self.linear(gate, activation)?, up });
        }
        let format = self.format;
        let gate = self.layer(name, |ctx, source| {
            Dense::read(source, gate)?.pack_gated(ctx, Dense::read(source, up)?, format, activation)
        })?;
        Ok(Gated { gate, up: None })
    }

    /// Whether `parts` are to be one layer, `name`.
    fn fuses(&mut self, name: &str, parts: &[String]) -> bool {
        self.taken.extend(parts.iter().cloned());
        let is_packed = |name: &str| self.source().contains(&format!("{name}.packed"));
        if is_packed(name) || is_packed(&parts[0]) {
            return is_packed(name);
        }
        let kind = |part: &String| Dense::kind(self.source(), part);
        parts.iter().all(|part| kind(part) == kind(&parts[0]))
    }
}
