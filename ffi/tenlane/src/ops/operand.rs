//! Operands that may be tensors or numbers, and the dtype that a number takes.

use self::sealed::Kind;
use super::Destination;
use crate::{Context, DType, Error, ErrorKind, Result, Scalar, sys};
use crate::{SharedTensor, Tensor, TensorRef, Value, View, ViewMut};

/// An operand of an elementwise operation: a tensor, a reference to one, or a number.
///
/// Tensors are broadcast together and must share a dtype. A number never changes the result's
/// dtype, and an integer dtype or bool must represent it exactly. With an f16, bf16 or f32 tensor
/// it has the precision of f32 and the range of f64, so `1e5 / x` is 1000 for an f16 100. As in
/// PyTorch, a comparison rounds it to the tensor's dtype, so that an f16 0.1 equals 0.1, but never
/// to zero or infinity.
///
/// ```
/// # use tenlane::*;
/// # let ctx = Context::new()?;
/// let mut x = ctx.tensor(&[3], &[1.0f32, 2.0, 4.0])?;
/// assert_eq!(ctx.divide(1, &x)?.as_slice::<f32>()?, [1.0, 0.5, 0.25]);
/// ctx.multiply_assign(&mut x, 0.5)?;
/// let floored = ctx.where_(&ctx.less(&x, 1)?, 0, &x)?;
/// assert_eq!(floored.as_slice::<f32>()?, [0.0, 1.0, 2.0]);
/// # Ok::<(), Error>(())
/// ```
#[expect(private_bounds, reason = "sealed")]
pub trait Operand: sealed::Operand {}

pub(super) mod sealed {
    #[derive(Debug)]
    pub(crate) enum Kind<'a> {
        Tensor(&'a crate::TensorRef),
        Number(crate::Scalar),
    }

    pub(crate) trait Operand {
        fn kind(&self) -> Kind<'_>;
    }
}

impl<T: AsRef<TensorRef> + ?Sized> Operand for &T {}
impl<T: AsRef<TensorRef> + ?Sized> sealed::Operand for &T {
    #[inline]
    fn kind(&self) -> Kind<'_> {
        Kind::Tensor((**self).as_ref())
    }
}

macro_rules! owned {
    ($($type:ty),*) => {$(
        impl Operand for $type {}
        impl sealed::Operand for $type {
            #[inline]
            fn kind(&self) -> Kind<'_> {
                Kind::Tensor(self)
            }
        }
    )*};
}

owned!(Tensor, View<'_>, ViewMut<'_>, SharedTensor, Value<'_>);

/// An operand of a value's operation, once any parameter is watched.
pub(crate) enum Resolved<'a> {
    Tensor(View<'a>),
    Number(Scalar),
}

impl Operand for Resolved<'_> {}
impl sealed::Operand for Resolved<'_> {
    #[inline]
    fn kind(&self) -> Kind<'_> {
        match self {
            Self::Tensor(tensor) => Kind::Tensor(tensor),
            Self::Number(number) => Kind::Number(*number),
        }
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Operand for $type {}
        impl sealed::Operand for $type {
            fn kind(&self) -> Kind<'_> {
                Kind::Number((*self).into())
            }
        }
    )*};
}

numbers!(f32, f64, i8, i16, i32, i64, u8, u16, u32, usize, bool, Scalar);

/// The dtype of the first tensor. Two numbers become f32 or i64, as in PyTorch.
fn dtype_of(pair: [&dyn sealed::Operand; 2]) -> DType {
    match pair.map(sealed::Operand::kind) {
        [Kind::Tensor(tensor), _] | [_, Kind::Tensor(tensor)] => tensor.dtype(),
        [Kind::Number(Scalar::Int(_)), Kind::Number(Scalar::Int(_))] => DType::I64,
        _ => DType::F32,
    }
}

/// Whether a number would overflow or underflow in f32, where the operation would be done.
fn needs_f64(pair: [&dyn sealed::Operand; 2]) -> bool {
    let is_beyond_f32 = |value| match value {
        Kind::Number(Scalar::Float(x)) => x.is_finite() && x != 0.0 && !(x as f32).is_normal(),
        _ => false,
    };
    matches!(dtype_of(pair), DType::F32 | DType::F16 | DType::BF16)
        && pair.map(sealed::Operand::kind).into_iter().any(is_beyond_f32)
}

impl Context {
    /// The operand as a tensor. A number takes `dtype`.
    pub(super) fn operand<'a>(
        &self,
        operand: &'a dyn sealed::Operand,
        dtype: DType,
    ) -> Result<View<'a>> {
        let number = match operand.kind() {
            Kind::Tensor(tensor) => return Ok(tensor.view()),
            Kind::Number(number) => number,
        };
        let value = number.to_f64();
        let is_inexact = match dtype {
            DType::Bool => value != 0.0 && value != 1.0,
            _ => !dtype.is_floating() && value.fract() != 0.0,
        };
        match self.full(dtype, &[], number) {
            Ok(tensor) if !is_inexact => Ok(tensor.into_view()),
            Err(error) if error.kind() != ErrorKind::Argument => Err(error),
            // A bound of `clamp` or a value of `where_` is rounded as a result would be, even to
            // infinity.
            _ if dtype.is_floating() => {
                Ok(self.cast(&self.full(DType::F64, &[], number)?, dtype)?.into_view())
            }
            _ => {
                let message = format!("the operand {value} is not a value of {dtype}; cast first");
                Err(Error::new(ErrorKind::DType, message))
            }
        }
    }

    /// Both operands as tensors of one dtype.
    pub(super) fn operands<'a>(&self, pair: [&'a dyn sealed::Operand; 2]) -> Result<[View<'a>; 2]> {
        let dtype = dtype_of(pair);
        Ok([self.operand(pair[0], dtype)?, self.operand(pair[1], dtype)?])
    }

    /// The same for `tl_binary`, which takes an f32 scalar with an f16 or bf16 tensor.
    fn binary_operands<'a>(&self, pair: [&'a dyn sealed::Operand; 2]) -> Result<[View<'a>; 2]> {
        let dtype = match dtype_of(pair) {
            DType::F16 | DType::BF16 => DType::F32,
            other => other,
        };
        Ok([self.operand(pair[0], dtype)?, self.operand(pair[1], dtype)?])
    }

    /// The result of `op` in f64, or bool, and the dtype that it is to be cast to.
    fn binary_in_f64(
        &self,
        op: sys::tl_binary_op,
        pair: [&dyn sealed::Operand; 2],
    ) -> Result<(Tensor, DType)> {
        let [a, b] = pair.map(|operand| self.cast(&self.operand(operand, DType::F64)?, DType::F64));
        let wide = create!(self, tl_binary(op, &*a?, &*b?)).map(Tensor::new)?;
        let dtype = if wide.dtype() == DType::Bool { DType::Bool } else { dtype_of(pair) };
        Ok((wide, dtype))
    }

    /// For two tensors this inlines to just the C call.
    #[inline]
    pub(super) fn binary(
        &self,
        op: sys::tl_binary_op,
        a: impl Operand,
        b: impl Operand,
    ) -> Result<Tensor> {
        if let (Kind::Tensor(a), Kind::Tensor(b)) = (a.kind(), b.kind()) {
            return create!(self, tl_binary(op, a, b)).map(Tensor::new);
        }
        if needs_f64([&a, &b]) {
            let (wide, dtype) = self.binary_in_f64(op, [&a, &b])?;
            return self.cast(&wide, dtype);
        }
        let [a, b] = self.binary_operands([&a, &b])?;
        create!(self, tl_binary(op, &*a, &*b)).map(Tensor::new)
    }

    /// The same, into `dst`.
    #[inline]
    pub(super) fn binary_to(
        &self,
        op: sys::tl_binary_op,
        a: impl Operand,
        b: impl Operand,
        mut dst: Destination,
    ) -> Result<()> {
        if let (Kind::Tensor(a), Kind::Tensor(b)) = (a.kind(), b.kind()) {
            return call!(self, tl_binary(op, a, b, &mut dst));
        }
        if needs_f64([&a, &b]) {
            let (wide, dtype) = self.binary_in_f64(op, [&a, &b])?;
            return call!(self, tl_cast(&*wide, dtype, &mut dst));
        }
        let [a, b] = self.binary_operands([&a, &b])?;
        call!(self, tl_binary(op, &*a, &*b, &mut dst))
    }
}
