//! Data-parallel training: a module's weights and gradients across the ranks of a [`Group`].

use super::module::Module;
use super::state::distinct_elements;
use crate::{AllReduce, Context, DType, Gradients, Group, Parameter, Result, Timeout};

/// # Data-parallel training
///
/// Every rank has the same model. Broadcast it once, and average the gradients before each step:
/// the ranks' weights then stay the same, bit for bit. This needs the `train` feature.
impl Group {
    /// Copies the parameters and buffers of rank `root`'s module to every other rank's.
    #[doc(alias = "DistributedDataParallel")]
    pub fn broadcast_module(
        &self,
        ctx: &Context,
        root: usize,
        module: &(impl Module + ?Sized),
        timeout: impl Timeout,
    ) -> Result<()> {
        let members = distinct_elements(module);
        let mut views: Vec<_> = members.iter().map(|(_, member)| member.view_mut()).collect();
        let mut tensors: Vec<_> = views.iter_mut().map(|view| &mut **view).collect();
        self.broadcast(ctx, root, &mut tensors, timeout)
    }

    /// Replaces the gradients of the module's parameters by their mean over the ranks, in one
    /// [`all_reduce`](Self::all_reduce).
    ///
    /// A gradient that only some ranks have counts as zeros on the others, and one that no rank has
    /// stays absent. They come out in the module's order, so that every rank clips alike. Sparse
    /// gradients come out dense.
    #[doc(alias("DistributedDataParallel", "DDP"))]
    pub fn average_gradients(
        &self,
        ctx: &Context,
        module: &(impl Module + ?Sized),
        gradients: &mut Gradients,
        timeout: impl Timeout,
    ) -> Result<()> {
        self.reduce_gradients(ctx, AllReduce::Mean, module.parameters(), gradients, timeout)
    }

    /// [`average_gradients`](Self::average_gradients), but their sum.
    pub fn sum_gradients(
        &self,
        ctx: &Context,
        module: &(impl Module + ?Sized),
        gradients: &mut Gradients,
        timeout: impl Timeout,
    ) -> Result<()> {
        self.reduce_gradients(ctx, AllReduce::Sum, module.parameters(), gradients, timeout)
    }

    fn reduce_gradients(
        &self,
        ctx: &Context,
        op: AllReduce,
        mut parameters: Vec<Parameter>,
        gradients: &mut Gradients,
        timeout: impl Timeout,
    ) -> Result<()> {
        parameters.retain(|x| !x.is_frozen() && matches!(x.dtype(), DType::F32 | DType::F64));
        gradients.densify(ctx, &parameters)?;
        let mut is_used: Vec<f32> =
            parameters.iter().map(|x| gradients.get(x).is_some().into()).collect();
        let mut users = ctx.tensor(&[is_used.len()], &is_used)?;
        // Zeros come first, so that nothing has been taken if there is no memory for them.
        let absent = |x: &Parameter| gradients.get(x).is_none();
        let zeros = parameters.iter().map(|x| absent(x).then(|| ctx.zeros(x.dtype(), x.shape())));
        let zeros: Vec<_> = zeros.map(Option::transpose).collect::<Result<_>>()?;
        let mut own: Vec<_> = parameters
            .iter()
            .zip(zeros)
            .filter_map(|(x, zero)| gradients.take(x).or(zero))
            .collect();

        let mut tensors: Vec<_> = own.iter_mut().chain([&mut users]).map(|x| &mut **x).collect();
        let outcome = self.all_reduce(ctx, op, &mut tensors, timeout);
        if outcome.is_ok() {
            is_used.copy_from_slice(users.as_slice()?);
        }

        let rest = std::mem::take(gradients);
        for ((parameter, gradient), is_used) in parameters.iter().zip(own).zip(is_used) {
            if is_used > 0.0 {
                gradients.insert(parameter, gradient)?;
            }
        }
        gradients.accumulate(ctx, rest).and(outcome)
    }
}
