//! Making layers from a bundle, which is either a PyTorch checkpoint or an already prepared model.

use std::collections::HashSet;

use tenlane::{
    Activation, Bundle, Context, Conv, ConvOptions, DType, Linear, LinearOptions, Lstm, Result,
    Tensor, TensorRef, View,
};

/// Hands a model its layers by their names in the checkpoint, and collects them in packed form.
/// Building the same model from that collection, in any process, copies and packs nothing.
pub struct Weights<'a> {
    ctx: &'a Context,
    source: &'a Bundle,
    prepared: Bundle,
    /// The names of the modules and individual tensors that the model has asked for.
    taken: HashSet<String>,
    winograd: bool,
}

/// A layer that can be kept in a bundle.
pub(super) trait Layer: Sized {
    fn pack(&self, ctx: &Context) -> Result<View<'static>>;
    fn open(ctx: &Context, packed: &TensorRef) -> Result<Self>;
}

macro_rules! layers {
    ($($layer:ty),*) => {$(
        impl Layer for $layer {
            fn pack(&self, ctx: &Context) -> Result<View<'static>> {
                self.packed(ctx)
            }

            fn open(ctx: &Context, packed: &TensorRef) -> Result<Self> {
                Self::from_packed(ctx, packed)
            }
        }
    )*};
}
layers!(Linear, Conv, Lstm);

impl<'a> Weights<'a> {
    /// `source` is a checkpoint, or came from [`Self::into_prepared`].
    pub fn new(ctx: &'a Context, source: &'a Bundle) -> Result<Self> {
        Ok(Self { ctx, source, prepared: Bundle::new(ctx)?, taken: HashSet::new(), winograd: true })
    }

    /// Without Winograd's method, convolutions are slower and their packed weights smaller.
    #[must_use]
    pub fn winograd(self, winograd: bool) -> Self {
        Self { winograd, ..self }
    }

    /// Everything that the model loaded, in packed form and ready to be shared.
    pub fn into_prepared(self) -> Bundle {
        self.prepared
    }

    /// The source's tensors that belong to no module that the model loaded. If there are any, the
    /// checkpoint is of another architecture.
    pub fn unused(&self) -> impl Iterator<Item = &str> {
        self.source.names().filter(|name| {
            let module = name.rsplit_once('.').map_or(*name, |(module, _)| module);
            !self.taken.contains(module) && !self.taken.contains(*name)
        })
    }

    /// How many of the layers `name(0)`, `name(1)` and so on there are, and at least one.
    pub(super) fn depth(&self, name: impl Fn(usize) -> String) -> usize {
        1 + (1..).take_while(|&index| self.has_layer(&name(index))).count()
    }

    pub(super) fn has_layer(&self, name: &str) -> bool {
        ["weight", "packed"].iter().any(|part| self.source.contains(&format!("{name}.{part}")))
    }

    /// Opens the packed layer `name`, or has `make` make it from the checkpoint.
    pub(super) fn layer<L: Layer>(
        &mut self,
        name: &str,
        make: impl FnOnce(&Context, &Bundle) -> Result<L>,
    ) -> Result<L> {
        self.taken.insert(name.into());
        let name = format!("{name}.packed");
        let layer = if self.source.contains(&name) {
            L::open(self.ctx, &self.source.get(&name)?)?
        } else {
            make(self.ctx, self.source)?
        };
        self.prepared.add(self.ctx, &name, &layer.pack(self.ctx)?)?;
        Ok(layer)
    }

    pub(super) fn linear(&mut self, name: &str, activation: Activation) -> Result<Linear> {
        self.layer(name, |ctx, source| {
            let (weight, bias) = weight_and_bias(source, name)?;
            let options = LinearOptions::new().activation(activation);
            Linear::with_options(ctx, &weight, bias.as_deref(), &options)
        })
    }

    pub(super) fn conv(&mut self, name: &str, options: ConvOptions) -> Result<Conv> {
        let options = options.winograd(self.winograd);
        self.layer(name, |ctx, source| {
            let (weight, bias) = weight_and_bias(source, name)?;
            Conv::with_options(ctx, &weight, bias.as_deref(), &options)
        })
    }

    /// A convolution with the batch norm that follows it folded in.
    pub(super) fn conv_norm(
        &mut self,
        name: &str,
        norm: &str,
        options: ConvOptions,
    ) -> Result<Conv> {
        let options = options.winograd(self.winograd);
        self.taken.insert(norm.into());
        self.layer(name, |ctx, source| {
            let (weight, bias) = weight_and_bias(source, name)?;
            let part = |part: &str| source.get(&format!("{norm}.{part}"));
            let (mean, variance) = (part("running_mean")?, part("running_var")?);
            let (scale, shift) = (part("weight")?, part("bias")?);
            let options = options.batch_norm(&mean, &variance, Some(&scale), Some(&shift), 1e-5);
            Conv::with_options(ctx, &weight, bias.as_deref(), &options)
        })
    }

    /// A tensor that is used as it is, in f32.
    pub(super) fn tensor(&mut self, name: &str) -> Result<View<'static>> {
        self.taken.insert(name.into());
        let tensor = self.source.get(name)?;
        match tensor.dtype() {
            DType::F32 => self.prepared.add(self.ctx, name, &tensor)?,
            _ => self.prepared.add(self.ctx, name, &self.ctx.cast(&tensor, DType::F32)?)?,
        }
        self.prepared.get(name)
    }

    pub(super) fn layer_norm(&mut self, name: &str, eps: f64) -> Result<LayerNorm> {
        let weight = self.tensor(&format!("{name}.weight"))?;
        Ok(LayerNorm { weight, bias: self.tensor(&format!("{name}.bias"))?, eps })
    }
}

pub(super) fn weight_and_bias(
    source: &Bundle,
    name: &str,
) -> Result<(View<'static>, Option<View<'static>>)> {
    let bias = format!("{name}.bias");
    let bias = source.contains(&bias).then(|| source.get(&bias)).transpose()?;
    Ok((source.get(&format!("{name}.weight"))?, bias))
}

/// `torch.nn.LayerNorm` over the last axis.
pub(super) struct LayerNorm {
    weight: View<'static>,
    bias: View<'static>,
    eps: f64,
}

impl LayerNorm {
    pub(super) fn forward(&self, ctx: &Context, x: &TensorRef) -> Result<Tensor> {
        ctx.layer_norm(x, Some(&self.weight), Some(&self.bias), 1, self.eps)
    }
}
