//! Views of a value, and joining values.

use std::borrow::Borrow;
use std::ops::RangeBounds;

use super::input::sealed::Source;
use crate::{Context, Error, ErrorKind, Position, Result, Tensor, TensorRef, Value};

macro_rules! views {
    ($($(#[$meta:meta])* $name:ident $(<$position:ident>)? ($($setting:ident: $type:ty),*);)*) => {$(
        #[doc = same_as!($name)]
        $(#[$meta])*
        pub fn $name$(<$position: Position>)?(&self, $($setting: $type),*) -> Result<Self> {
            let scope = self.scope_with(&[])?;
            scope.ctx.$name(&self.view, $($setting),*).map(|view| scope.into_value(view))
        }
    )*};
}

/// # Views and joining
impl<'a> Value<'a> {
    views! {
        reshape(shape: &[usize]);
        view(shape: &[usize]);
        #[doc(alias("t", "swapaxes"))]
        transpose(axis_a: i32, axis_b: i32);
        permute(axes: &[i32]);
        #[doc(alias = "narrow")]
        slice<P>(axis: i32, range: impl RangeBounds<P>);
        slice_by<P>(axis: i32, range: impl RangeBounds<P>, step: usize);
        select(axis: i32, index: impl Position);
        squeeze(axis: i32);
        unsqueeze(axis: i32);
        #[doc(alias("expand", "broadcast_to"))]
        broadcast(shape: &[usize]);
    }

    /// `torch.flatten`: [`reshape`](Self::reshape)s the axes from `first_axis` on into one.
    pub fn flatten(&self, first_axis: i32) -> Result<Self> {
        let rank = self.rank().max(1) as i32;
        if !(-rank..rank).contains(&first_axis) {
            let message = format!("flatten: shape {:?} has no axis {first_axis}", self.shape());
            return Err(Error::new(ErrorKind::Shape, message));
        }
        let (kept, merged) = self.shape().split_at(first_axis.rem_euclid(rank) as usize);
        self.reshape(&[kept, &[merged.iter().product()]].concat())
    }

    #[doc = same_as!(split)]
    pub fn split(&self, sizes: &[usize], axis: i32) -> Result<Vec<Self>> {
        let scope = self.scope_with(&[])?;
        let parts = scope.ctx.split(&self.view, sizes, axis)?;
        Ok(parts.into_iter().map(|part| scope.value(part)).collect())
    }

    #[doc = same_as!(chunks)]
    #[doc(alias = "chunk")]
    pub fn chunks<const N: usize>(&self, axis: i32) -> Result<[Self; N]> {
        let scope = self.scope_with(&[])?;
        Ok(scope.ctx.chunks(&self.view, axis)?.map(|part| scope.value(part)))
    }

    /// [`Context::concatenate`], of values or of references to them.
    #[doc(alias("cat", "concat"))]
    pub fn concatenate(parts: &[impl Borrow<Self>], axis: i32) -> Result<Self> {
        Self::join("concatenate", parts, |ctx, tensors| ctx.concatenate(tensors, axis))
    }

    /// [`Context::stack`], of values or of references to them.
    pub fn stack(parts: &[impl Borrow<Self>], axis: i32) -> Result<Self> {
        Self::join("stack", parts, |ctx, tensors| ctx.stack(tensors, axis))
    }

    /// [`Context::einsum`], of values or of references to them.
    pub fn einsum(equation: &str, operands: &[impl Borrow<Self>]) -> Result<Self> {
        Self::join("einsum", operands, |ctx, tensors| ctx.einsum(equation, tensors))
    }

    fn join(
        name: &str,
        parts: &[impl Borrow<Self>],
        operation: impl FnOnce(&Context, &[&TensorRef]) -> Result<Tensor>,
    ) -> Result<Self> {
        let none = || Error::new(ErrorKind::Argument, format!("{name}: there are no values"));
        let sources = Vec::from_iter(parts.iter().map(|part| part.borrow() as &dyn Source));
        let scope = parts.first().ok_or_else(none)?.borrow().scope_with(&sources)?;
        let tensors = Vec::from_iter(parts.iter().map(|part| &**part.borrow()));
        Ok(scope.value(operation(scope.ctx, &tensors)?))
    }
}
