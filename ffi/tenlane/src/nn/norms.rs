//! The normalisation modules.

use super::{Buffer, Mode, invalid};
use crate::{Context, DType, Error, ErrorKind, Parameter, Result, Value};

/// PyTorch's default for all but RMS norm.
const EPS: f64 = 1e-5;

/// A weight of ones and a bias of zeros, each if it is wanted.
fn affine(
    ctx: &Context,
    dtype: DType,
    shape: &[usize],
    wanted: [bool; 2],
) -> Result<[Option<Parameter>; 2]> {
    let [weight, bias] = [(wanted[0], 1), (wanted[1], 0)].map(|(is_wanted, value)| {
        is_wanted.then(|| ctx.full(dtype, shape, value).map(Parameter::new)).transpose()
    });
    Ok([weight?, bias?])
}

/// Without a weight, the operation itself would take any sizes.
fn check_last_axes(name: &str, x: &Value<'_>, shape: &[usize]) -> Result<()> {
    if x.shape().ends_with(shape) {
        return Ok(());
    }
    let message = format!("{name}: shape {:?} does not end with {shape:?}", x.shape());
    Err(Error::new(ErrorKind::Shape, message))
}

layers!(BatchNorm, LayerNorm, RmsNorm, GroupNorm);

/// `torch.nn.BatchNorm1d`, `2d` and `3d`, of `[N, C, ...]`. In training mode it normalises with the
/// batch's statistics and updates the running ones, which it uses in evaluation mode. Every tensor
/// but the count is `[channels]`.
#[derive(Debug)]
#[doc(alias("BatchNorm1d", "BatchNorm2d", "BatchNorm3d"))]
pub struct BatchNorm {
    /// The scale.
    pub weight: Option<Parameter>,
    /// The shift.
    pub bias: Option<Parameter>,
    /// The running mean.
    pub running_mean: Option<Buffer>,
    /// The running unbiased variance.
    pub running_var: Option<Buffer>,
    /// The number of batches seen in training mode, as an i64 of rank 0.
    pub num_batches_tracked: Option<Buffer>,
    momentum: Option<f64>,
    pub(super) eps: f64,
    mode: Mode,
}

crate::impl_module!(BatchNorm {
    weight,
    bias,
    running_mean,
    running_var,
    num_batches_tracked,
    momentum: _,
    eps: _,
    mode,
});

builder! {
    /// A module with a weight, a bias and running statistics.
    BatchNormBuilder for BatchNorm(channels: usize) {
        /// Added to the variance. The default is 1e-5.
        eps: f64 = EPS,
        /// Whether there are a weight and a bias. The default is yes.
        affine: bool = true,
        /// Whether there are running statistics. The default is yes. Without them, both modes use
        /// the batch's.
        track_running_stats: bool = true,
        ..
        momentum: Option<f64> = Some(0.1),
    }
}

impl BatchNormBuilder {
    /// The share of each batch in the running statistics. The default is 0.1, and `None` weighs all
    /// batches equally.
    pub fn momentum(self, momentum: impl Into<Option<f64>>) -> Self {
        Self { momentum: momentum.into(), ..self }
    }

    /// Creates the module.
    pub fn build(&self, ctx: &Context) -> Result<BatchNorm> {
        let Self { channels, dtype, momentum, eps, .. } = *self;
        let [weight, bias] = affine(ctx, dtype, &[channels], [self.affine; 2])?;
        let buffer = |dtype, shape: &[usize], value: i32| {
            let create = || ctx.full(dtype, shape, value).map(Buffer::new);
            self.track_running_stats.then(create).transpose()
        };
        let count = buffer(DType::I64, &[], 0)?;
        Ok(BatchNorm {
            weight,
            bias,
            running_mean: buffer(dtype, &[channels], 0)?,
            running_var: buffer(dtype, &[channels], 1)?,
            // Older checkpoints lack it, and PyTorch accepts them.
            num_batches_tracked: count.map(|count| Buffer { is_optional: true, ..count }),
            momentum,
            eps,
            mode: Mode::default(),
        })
    }
}

impl BatchNorm {
    /// Applies the module.
    pub fn forward<'a>(&self, x: &Value<'a>) -> Result<Value<'a>> {
        let Self { weight, bias, eps, num_batches_tracked: count, .. } = self;
        let (Some(mean), Some(variance)) = (&self.running_mean, &self.running_var) else {
            return x.batch_norm_train(None, weight, bias, 0.0, *eps);
        };
        if !self.mode.is_training() {
            return x.batch_norm(mean, variance, weight, bias, *eps);
        }
        let momentum = match (self.momentum, count) {
            (Some(momentum), _) => momentum,
            (None, Some(count)) => (x.context().item::<i64>(&count.view())? as f64 + 1.0).recip(),
            (None, None) => {
                return invalid("BatchNorm: no momentum and no count of batches".into());
            }
        };
        let (mut mean, mut variance) = (mean.view_mut(), variance.view_mut());
        let y =
            x.batch_norm_train(Some((&mut mean, &mut variance)), weight, bias, momentum, *eps)?;
        count.iter().try_for_each(|count| x.context().add_assign(&mut count.view_mut(), 1))?;
        Ok(y)
    }
}

/// `torch.nn.LayerNorm`, over the last axes.
#[derive(Debug)]
pub struct LayerNorm {
    /// The scale, in the shape of those axes.
    pub weight: Option<Parameter>,
    /// The shift.
    pub bias: Option<Parameter>,
    shape: Vec<usize>,
    eps: f64,
}

crate::impl_module!(LayerNorm { weight, bias, shape: _, eps: _ });

builder! {
    /// A module with a weight and a bias, for last axes of this shape.
    LayerNormBuilder for LayerNorm(shape: &[usize] => Vec<usize>) {
        /// Added to the variance. The default is 1e-5.
        eps: f64 = EPS,
        /// Whether there are a weight and a bias. The default is yes.
        #[doc(alias = "elementwise_affine")]
        affine: bool = true,
        /// Whether there is a bias beside the weight. The default is yes.
        bias: bool = true,
    }
}

impl LayerNormBuilder {
    /// Creates the module.
    pub fn build(&self, ctx: &Context) -> Result<LayerNorm> {
        let wanted = [self.affine, self.affine && self.bias];
        let [weight, bias] = affine(ctx, self.dtype, &self.shape, wanted)?;
        Ok(LayerNorm { weight, bias, shape: self.shape.clone(), eps: self.eps })
    }
}

impl LayerNorm {
    /// Applies the module.
    pub fn forward<'a>(&self, x: &Value<'a>) -> Result<Value<'a>> {
        check_last_axes("LayerNorm", x, &self.shape)?;
        x.layer_norm(&self.weight, &self.bias, self.shape.len(), self.eps)
    }
}

/// `torch.nn.RMSNorm`, over the last axes.
#[derive(Debug)]
#[doc(alias = "RMSNorm")]
pub struct RmsNorm {
    /// The scale, in the shape of those axes.
    pub weight: Option<Parameter>,
    shape: Vec<usize>,
    eps: Option<f64>,
}

crate::impl_module!(RmsNorm { weight, shape: _, eps: _ });

builder! {
    /// A module with a weight, for last axes of this shape.
    RmsNormBuilder for RmsNorm(shape: &[usize] => Vec<usize>) {
        /// Whether there is a weight. The default is yes.
        #[doc(alias = "elementwise_affine")]
        affine: bool = true,
        ..
        eps: Option<f64> = None,
    }
}

impl RmsNormBuilder {
    /// Added to the mean square. The default is the machine epsilon of f64 for an f64 input, and
    /// otherwise of f32.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: Some(eps), ..self }
    }

    /// Creates the module.
    pub fn build(&self, ctx: &Context) -> Result<RmsNorm> {
        let [weight, _] = affine(ctx, self.dtype, &self.shape, [self.affine, false])?;
        Ok(RmsNorm { weight, shape: self.shape.clone(), eps: self.eps })
    }
}

impl RmsNorm {
    /// Applies the module.
    pub fn forward<'a>(&self, x: &Value<'a>) -> Result<Value<'a>> {
        check_last_axes("RmsNorm", x, &self.shape)?;
        let epsilon = if x.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        x.rms_norm(&self.weight, self.shape.len(), self.eps.unwrap_or(epsilon))
    }
}

/// `torch.nn.GroupNorm`, of `[N, C, ...]`.
#[derive(Debug)]
pub struct GroupNorm {
    /// The scale, `[channels]`.
    pub weight: Option<Parameter>,
    /// The shift.
    pub bias: Option<Parameter>,
    groups: usize,
    eps: f64,
}

crate::impl_module!(GroupNorm { weight, bias, groups: _, eps: _ });

builder! {
    /// A module with a weight and a bias.
    GroupNormBuilder for GroupNorm(groups: usize, channels: usize) {
        /// Added to the variance. The default is 1e-5.
        eps: f64 = EPS,
        /// Whether there are a weight and a bias. The default is yes.
        affine: bool = true,
    }
}

impl GroupNormBuilder {
    /// Creates the module.
    pub fn build(&self, ctx: &Context) -> Result<GroupNorm> {
        let Self { groups, channels, eps, .. } = *self;
        if channels.checked_rem(groups) != Some(0) {
            return invalid(format!(
                "GroupNorm: {groups} groups do not divide {channels} channels"
            ));
        }
        let [weight, bias] = affine(ctx, self.dtype, &[channels], [self.affine; 2])?;
        Ok(GroupNorm { weight, bias, groups, eps })
    }
}

impl GroupNorm {
    /// Applies the module.
    pub fn forward<'a>(&self, x: &Value<'a>) -> Result<Value<'a>> {
        x.group_norm(&self.weight, &self.bias, self.groups, self.eps)
    }
}
