//! Data-parallel training: a module's weights and gradients across the ranks of a [`Group`].

use std::time::Duration;

use super::module::Module;
use super::state::distinct_elements;
use crate::ffi::wide;
use crate::train::Gradient;
use crate::{AllReduce, Context, DType, Error, ErrorKind, Gradients, Group, Parameter};
use crate::{Result, Tensor, Timeout};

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

    /// Replaces the gradients of the module's parameters by their mean over the ranks. The dense
    /// ones take one [`all_reduce`](Self::all_reduce).
    ///
    /// A gradient that only some ranks have counts as zeros on the others, and one that no rank has
    /// stays absent. They come out in the module's order, so that every rank clips alike. It is an
    /// error for the ranks to freeze different parameters.
    ///
    /// A [sparse](Gradients::sparse) gradient stays sparse, with the rows of all the ranks, unless
    /// some rank's is dense.
    ///
    /// The ranks first tell each other which gradients they have, and `timeout` is for that. It is
    /// at least a second for each collective that follows.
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
        parameters.retain(|x| matches!(x.dtype(), DType::F32 | DType::F64));
        let mark =
            |x: &Parameter| if x.is_frozen() { FROZEN } else { row_count(gradients.find(x)) };
        let own = Vec::from_iter(parameters.iter().map(mark));
        let census = self.all_gather(ctx, &[&ctx.tensor(&[own.len()], &own)?], timeout)?;
        let census = census[0].as_slice::<i64>()?;
        let timeout = timeout.duration().map(|duration| duration.max(STALL));
        let differs = |(&count, &own): (&i64, &i64)| (count == FROZEN) != (own == FROZEN);
        if census.iter().zip(own.iter().cycle()).any(differs) {
            let message = "the ranks have frozen different parameters";
            return Err(Error::new(ErrorKind::Argument, message));
        }

        // Until the all-reduce, no gradient changes its value.
        let mut used = Vec::new();
        for (position, x) in parameters.iter().enumerate() {
            let counts = Vec::from_iter(census[position..].iter().step_by(own.len()).copied());
            if counts.contains(&DENSE) {
                gradients.densify(ctx, x)?;
                if gradients.get(x).is_none() {
                    gradients.insert(x, ctx.zeros(x.dtype(), x.shape())?)?;
                }
                used.push((x, None));
            } else if counts.iter().any(|&count| count >= 0) {
                let mut sum = self.sum_rows(ctx, x, gradients, &counts, timeout)?;
                if op == AllReduce::Mean {
                    ctx.divide_assign(&mut sum.values, self.size() as f64)?;
                }
                used.push((x, Some(sum)));
            }
        }

        let mut rest = std::mem::take(gradients);
        let reduced = used.into_iter().map(|(x, sum)| (x, sum.or_else(|| rest.slot(x).take())));
        let mut reduced = Vec::from_iter(reduced);
        let all = reduced.iter_mut().filter_map(|(_, gradient)| gradient.as_mut());
        let mut dense = Vec::from_iter(all.filter(|x| x.is_dense()).map(|x| &mut *x.values));
        let outcome = self.all_reduce(ctx, op, &mut dense, timeout);
        for (x, gradient) in reduced {
            let own_rows = rest.slot(x).take();
            *gradients.slot(x) = own_rows.filter(|_| outcome.is_err()).or(gradient);
        }
        gradients.accumulate(ctx, rest).and(outcome)
    }

    /// The sum, in rank order, of a table's sparse gradients. `counts` has each rank's `row_count`.
    fn sum_rows(
        &self,
        ctx: &Context,
        table: &Parameter,
        gradients: &Gradients,
        counts: &[i64],
        timeout: impl Timeout,
    ) -> Result<Gradient> {
        let counts = Vec::from_iter(counts.iter().map(|&count| count.try_into().unwrap_or(0usize)));
        let mut shape = table.shape().to_vec();
        shape[0] = counts.iter().copied().max().unwrap_or(0);
        let mut padded = [ctx.zeros(DType::I64, &shape[..1])?, ctx.zeros(table.dtype(), &shape)?];
        if let Some((indices, rows)) = gradients.sparse(table) {
            for (x, padded) in [indices, rows].into_iter().zip(&mut padded) {
                ctx.copy(x, &mut ctx.slice(padded, 0, ..x.shape()[0])?)?;
            }
        }
        let all = self.all_gather(ctx, &[&padded[0], &padded[1]], timeout)?;
        let joined = |stacked: &Tensor| {
            let part = |(rank, &count)| ctx.slice(ctx.select(stacked, 0, rank)?, 0, ..count);
            let parts = counts.iter().enumerate().map(part).collect::<Result<Vec<_>>>()?;
            ctx.concatenate_iter(&parts, 0)
        };
        Gradient::coalesced(ctx, &joined(&all[0])?, &joined(&all[1])?)
    }
}

const ABSENT: i64 = -1;
const DENSE: i64 = -2;
const FROZEN: i64 = -3;

/// Once every rank has come, only a stall is a timeout, as within one collective.
const STALL: Duration = Duration::from_secs(1);

/// What a rank tells the others of a gradient: the rows of a sparse one, or a mark.
fn row_count(gradient: Option<&Gradient>) -> i64 {
    match gradient {
        None => ABSENT,
        Some(gradient) if gradient.is_dense() => DENSE,
        Some(gradient) => wide(gradient.values.shape()[0]),
    }
}
