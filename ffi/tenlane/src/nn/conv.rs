//! The convolution module.

use super::{BatchNorm, invalid, uniform};
use crate::ffi::Setting;
use crate::{Activation, Context, ConvOptions, Pair, Parameter, Result, Value};

/// `torch.nn.Conv1d`, `Conv2d` and their transposes. Shapes and layouts are those of the prepared
/// [`Conv`](crate::Conv).
///
/// ```
/// # use tenlane::*;
/// # let ctx = Context::new()?;
/// let conv = nn::Conv::builder(3, 8, &[3, 3]).stride(2).padding(1).bias(false).build(&ctx)?;
/// let x = ctx.value(ctx.zeros(DType::F32, &[1, 3, 10, 10])?);
/// assert_eq!(conv.forward(&x)?.shape(), [1, 8, 5, 5]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
#[doc(alias("Conv1d", "Conv2d", "ConvTranspose1d", "ConvTranspose2d"))]
pub struct Conv {
    /// `[outputs, inputs / groups, ...]`, or `[inputs, outputs / groups, ...]` if it is transposed.
    pub weight: Parameter,
    /// `[outputs]`.
    pub bias: Option<Parameter>,
    settings: ConvBuilder,
}

crate::impl_module!(Conv { weight, bias, settings: _ });
layers!(Conv);

builder! {
    /// A module with a bias, a stride of 1 and no padding. `kernel` has one size for a 1-D
    /// convolution, and two for a 2-D one.
    ConvBuilder for Conv(inputs: usize, outputs: usize, kernel: &[usize] => Vec<usize>) {
        /// Whether there is a bias. The default is yes.
        bias: bool = true,
        /// Splits the channels into this many independent convolutions. The default is 1.
        groups: usize = 1,
        /// Whether this is the transposed convolution.
        transposed: bool = false,
        ..
        stride: [usize; 2] = [1; 2],
        dilation: [usize; 2] = [1; 2],
        padding: [usize; 2] = [0; 2],
        output_padding: [usize; 2] = [0; 2],
    }
}

macro_rules! pairs {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(self, $name: impl Pair) -> Self {
            Self { $name: Setting::to_field($name).map(|size: i64| size as usize), ..self }
        }
    )*};
}

impl ConvBuilder {
    pairs! {
        /// The default is 1.
        stride,
        /// The default is 1.
        dilation,
        /// Zeros on both sides. A transposed convolution crops by as much.
        padding,
        /// Added to a transposed convolution's result at the bottom and right.
        output_padding,
    }

    /// Creates the module.
    pub fn build(&self, ctx: &Context) -> Result<Conv> {
        let Self { inputs, outputs, groups, ref kernel, .. } = *self;
        if !matches!(kernel.len(), 1 | 2) || kernel.contains(&0) {
            return invalid(format!(
                "Conv: the kernel needs one or two positive sizes, not {kernel:?}"
            ));
        }
        if groups == 0 || inputs % groups != 0 || outputs % groups != 0 {
            let channels = format!("{inputs} inputs and {outputs} outputs");
            return invalid(format!("Conv: {groups} groups do not divide {channels}"));
        }
        let (whole, split) = if self.transposed { (inputs, outputs) } else { (outputs, inputs) };
        let shape = [&[whole, split / groups], &kernel[..]].concat();
        let fan_in = shape[1..].iter().fold(1usize, |product, &size| product.saturating_mul(size));
        let draw = |shape: &[usize]| uniform(ctx, self.dtype, shape, fan_in);
        let (weight, bias) = (draw(&shape)?, self.bias.then(|| draw(&[outputs])).transpose()?);
        Ok(Conv { weight, bias, settings: self.clone() })
    }

    fn applied_to<'o>(&self, options: ConvOptions<'o>) -> ConvOptions<'o> {
        (options.stride(self.stride).dilation(self.dilation).padding(self.padding))
            .output_padding(self.output_padding)
            .groups(self.groups)
            .transposed(self.transposed)
    }
}

impl Conv {
    /// Applies the module.
    pub fn forward<'a>(&self, x: &Value<'a>) -> Result<Value<'a>> {
        self.forward_activated(x, Activation::None)
    }

    /// Applies the module and an activation, in one pass over the result.
    pub fn forward_activated<'a>(
        &self,
        x: &Value<'a>,
        activation: Activation,
    ) -> Result<Value<'a>> {
        let options = self.settings.applied_to(ConvOptions::new().activation(activation));
        x.convolve(&self.weight, &self.bias, &options)
    }

    /// A layer with a packed copy of the current weights, for inference. The batch norm that follows
    /// the module, if it is given, is folded in with its running statistics.
    #[doc(alias = "fuse_conv_bn_eval")]
    pub fn prepare(
        &self,
        ctx: &Context,
        norm: Option<&BatchNorm>,
        activation: Activation,
    ) -> Result<crate::Conv> {
        self.prepare_with(ctx, norm, &ConvOptions::new().activation(activation))
    }

    /// [`prepare`](Self::prepare) with more options. The module's stride, padding and so on replace
    /// those of `options`.
    pub fn prepare_with(
        &self,
        ctx: &Context,
        norm: Option<&BatchNorm>,
        options: &ConvOptions<'_>,
    ) -> Result<crate::Conv> {
        let (options, bias) = (self.settings.applied_to(*options), self.bias.as_ref());
        let pack = |options: &ConvOptions<'_>| {
            let bias = bias.map(Parameter::view);
            crate::Conv::with_options(ctx, &self.weight.view(), bias.as_deref(), options)
        };
        let Some(norm) = norm else { return pack(&options) };
        let (Some(mean), Some(variance)) = (&norm.running_mean, &norm.running_var) else {
            return invalid("prepare: the batch norm tracks no running statistics to fold".into());
        };
        let [scale, shift] = [&norm.weight, &norm.bias].map(|x| x.as_ref().map(Parameter::view));
        let (mean, variance) = (mean.view(), variance.view());
        pack(&options.batch_norm(&mean, &variance, scale.as_deref(), shift.as_deref(), norm.eps))
    }
}
