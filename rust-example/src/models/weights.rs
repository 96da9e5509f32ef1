//! Making layers from a bundle, which is either a PyTorch checkpoint or an already prepared model.

use std::collections::HashSet;

use tenlane::{
    Activation, Bundle, BundleBuilder, Context, Conv, ConvOptions, Linear, Lstm, Result,
    RnnOptions, RnnWeights, TensorRef, View,
};

use super::{Dense, Format};

/// Hands a model its layers by their names in the checkpoint, and collects them in packed form.
/// Building the same model from that collection, in any process, copies and packs nothing.
pub struct Weights<'a> {
    ctx: &'a Context,
    source: &'a Bundle,
    prepared: Bundle,
    /// Takes the place of `prepared`.
    shared: Option<&'a mut BundleBuilder>,
    /// The names of the modules and individual tensors that the model has asked for.
    pub(super) taken: HashSet<String>,
    winograd: bool,
    pub(super) format: Format,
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
        let (prepared, taken) = (Bundle::new(ctx)?, HashSet::new());
        Ok(Self {
            ctx,
            source,
            prepared,
            shared: None,
            taken,
            winograd: true,
            format: Format::File,
        })
    }

    /// Without Winograd's method, convolutions are slower and their packed weights smaller.
    #[must_use]
    pub fn winograd(self, winograd: bool) -> Self {
        Self { winograd, ..self }
    }

    /// The format of every linear layer that is made from a checkpoint. An LSTM takes it too, with
    /// int8 in place of the block formats.
    #[must_use]
    pub fn format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// Packs each layer straight into shared memory, so that the model is never held twice. The
    /// model uses that copy, and so can other processes once `builder` is published.
    #[must_use]
    pub fn sharing(self, builder: &'a mut BundleBuilder) -> Self {
        Self { shared: Some(builder), ..self }
    }

    /// Everything that the model loaded, in packed form and ready to be shared. After
    /// [`sharing`](Self::sharing) it is empty.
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

    pub(super) fn source(&self) -> &Bundle {
        self.source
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
        let packed = if self.source.contains(&name) {
            self.source.get(&name)?
        } else {
            make(self.ctx, self.source)?.pack(self.ctx)?
        };
        let kept = self.keep(&name, &packed)?;
        L::open(self.ctx, &kept)
    }

    fn keep(&mut self, name: &str, x: &TensorRef) -> Result<View<'static>> {
        if let Some(builder) = &mut self.shared {
            // Otherwise the context would keep the private copies of earlier layers.
            self.ctx.empty_cache()?;
            return builder.add(self.ctx, name, x);
        }
        self.prepared.add(self.ctx, name, x)?;
        self.prepared.get(name)
    }

    pub(super) fn linear(&mut self, name: &str, activation: Activation) -> Result<Linear> {
        self.linear_with(name, activation, |_, dense| Ok(dense))
    }

    /// A linear layer whose weights `arrange` changes before they are packed.
    pub(super) fn linear_with(
        &mut self,
        name: &str,
        activation: Activation,
        arrange: impl FnOnce(&Context, Dense) -> Result<Dense>,
    ) -> Result<Linear> {
        let format = self.format;
        self.layer(name, |ctx, source| {
            arrange(ctx, Dense::read(source, name)?)?.pack(ctx, format, activation)
        })
    }

    /// The layer that gives a language model's logits, or its word embeddings.
    pub(super) fn head(&mut self, name: &str) -> Result<Linear> {
        let format = self.format;
        self.layer(name, |ctx, source| Dense::read(source, name)?.pack_head(ctx, format))
    }

    /// `torch.nn.LSTMCell`.
    pub(super) fn lstm_cell(&mut self, name: &str) -> Result<Lstm> {
        let format = match self.format {
            Format::Q8_0 | Format::Q4_0 => Format::Int8,
            format => format,
        };
        self.layer(name, |ctx, source| {
            let get = |part: &str| source.get(&format!("{name}.{part}"));
            let (ih, hh) =
                (format.cast(ctx, get("weight_ih")?)?, format.cast(ctx, get("weight_hh")?)?);
            let (bias_ih, bias_hh) = (get("bias_ih")?, get("bias_hh")?);
            let weights = RnnWeights::new(&ih, &hh, Some(&bias_ih), Some(&bias_hh));
            let options = RnnOptions::new().bf16_dot(format == Format::Bf16Dot);
            Lstm::with_options(ctx, &[weights], &options.quantization(format.quantization()))
        })
    }

    pub(super) fn conv(&mut self, name: &str, options: ConvOptions) -> Result<Conv> {
        let options = options.winograd(self.winograd);
        self.layer(name, |ctx, source| {
            let Dense { weight, bias, .. } = Dense::read(source, name)?;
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
            let Dense { weight, bias, .. } = Dense::read(source, name)?;
            let part = |part: &str| source.get(&format!("{norm}.{part}"));
            let (mean, variance) = (part("running_mean")?, part("running_var")?);
            let (scale, shift) = (part("weight")?, part("bias")?);
            let options = options.batch_norm(&mean, &variance, Some(&scale), Some(&shift), 1e-5);
            Conv::with_options(ctx, &weight, bias.as_deref(), &options)
        })
    }

    /// A tensor that is used as it is, in f32.
    pub(super) fn tensor(&mut self, name: &str) -> Result<View<'static>> {
        self.tensor_as(name, Format::F32)
    }

    /// An embedding table. It is never quantised, and may be in 16 bits.
    pub(super) fn table(&mut self, name: &str) -> Result<View<'static>> {
        self.tensor_as(name, self.format)
    }

    fn tensor_as(&mut self, name: &str, format: Format) -> Result<View<'static>> {
        self.taken.insert(name.into());
        self.keep(name, &format.cast(self.ctx, self.source.get(name)?)?)
    }
}
