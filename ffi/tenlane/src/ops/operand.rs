//! Operands that may be tensors or numbers, and the dtype that a number takes.

use self::sealed::Value;
use crate::{Context, DType, Error, ErrorKind, Result, Scalar, TensorRef, View, sys};

/// An operand of an elementwise operation: a reference to a tensor, or a number.
///
/// Tensors are broadcast together and must share a dtype. A number takes the dtype of the tensor
/// beside it. A floating dtype rounds it, and any other must hold it exactly. As in PyTorch, a
/// factor or divisor of f16 or bf16 is rounded only to f32.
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
    pub(crate) enum Value<'a> {
        Tensor(&'a crate::TensorRef),
        Number(crate::Scalar),
    }

    pub(crate) trait Operand {
        fn value(&self) -> Value<'_>;
    }
}

impl<T: AsRef<TensorRef> + ?Sized> Operand for &T {}
impl<T: AsRef<TensorRef> + ?Sized> sealed::Operand for &T {
    #[inline]
    fn value(&self) -> Value<'_> {
        Value::Tensor((**self).as_ref())
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Operand for $type {}
        impl sealed::Operand for $type {
            fn value(&self) -> Value<'_> {
                Value::Number((*self).into())
            }
        }
    )*};
}

numbers!(f32, f64, i8, i16, i32, i64, u8, u16, u32, usize, bool, Scalar);

impl Context {
    /// The operand as a tensor. A number takes `dtype`.
    pub(super) fn operand<'a>(
        &self,
        operand: &'a dyn sealed::Operand,
        dtype: DType,
    ) -> Result<View<'a>> {
        let number = match operand.value() {
            Value::Tensor(tensor) => return Ok(tensor.view()),
            Value::Number(number) => number,
        };
        let value = number.to_f64();
        let loses = match dtype {
            DType::Bool => value != 0.0 && value != 1.0,
            _ => !dtype.is_floating() && value.fract() != 0.0,
        };
        match self.full(dtype, &[], number) {
            Ok(tensor) if !loses => Ok(tensor.into_view()),
            Err(error) if error.kind() != ErrorKind::Argument => Err(error),
            _ => {
                let message = format!("the operand {value} is not a value of {dtype}; cast first");
                Err(Error::new(ErrorKind::DType, message))
            }
        }
    }

    /// Both operands as tensors. Two numbers become f32 or i64, as in PyTorch.
    pub(super) fn operands<'a>(&self, both: [&'a dyn sealed::Operand; 2]) -> Result<[View<'a>; 2]> {
        let dtype = match both.map(sealed::Operand::value) {
            [Value::Tensor(tensor), _] | [_, Value::Tensor(tensor)] => tensor.dtype(),
            [Value::Number(Scalar::Int(_)), Value::Number(Scalar::Int(_))] => DType::I64,
            _ => DType::F32,
        };
        Ok([self.operand(both[0], dtype)?, self.operand(both[1], dtype)?])
    }

    /// The operands of the binary operation `op`, of which one at least is a number.
    fn binary_operands<'a>(
        &self,
        op: sys::tl_binary_op,
        both: [&'a dyn sealed::Operand; 2],
    ) -> Result<[View<'a>; 2]> {
        use Value::{Number, Tensor};
        use sys::{TL_BINARY_DIVIDE, TL_BINARY_FLOOR_DIVIDE, TL_BINARY_MULTIPLY};
        match (op, both.map(sealed::Operand::value)) {
            (TL_BINARY_MULTIPLY, [Number(n), Tensor(x)] | [Tensor(x), Number(n)])
            | (TL_BINARY_DIVIDE | TL_BINARY_FLOOR_DIVIDE, [Tensor(x), Number(n)])
                if matches!(x.dtype(), DType::F16 | DType::BF16) =>
            {
                Ok([x.view(), self.full(DType::F32, &[], n)?.into_view()])
            }
            _ => self.operands(both),
        }
    }

    /// Calls `operation` on the operands of `op`. For two tensors this compiles to the call alone.
    #[inline]
    pub(super) fn on_operands<R>(
        &self,
        op: sys::tl_binary_op,
        a: impl Operand,
        b: impl Operand,
        operation: impl FnOnce(&TensorRef, &TensorRef) -> Result<R>,
    ) -> Result<R> {
        if let (Value::Tensor(a), Value::Tensor(b)) = (a.value(), b.value()) {
            return operation(a, b);
        }
        let [a, b] = self.binary_operands(op, [&a, &b])?;
        operation(&a, &b)
    }
}
