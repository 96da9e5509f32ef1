//! `+ - * /` and negation of values.

use std::ops::{Add, Div, Mul, Neg, Sub};

#[cfg(feature = "train")]
use crate::Parameter;
use crate::{Result, Tensor, TensorRef, Value, ValueOperand, View};

use super::input::sealed::ValueOperand as _;

macro_rules! operators {
    ($($trait:ident::$method:ident = $operation:ident),*) => {$(
        operators!(@ $trait $method $operation: Value<'a>, &Value<'a>);
        operators!(@ $trait $method $operation after a result: &Tensor, &View<'_>, &TensorRef);
        #[cfg(feature = "train")]
        operators!(@ $trait $method $operation after a result: &Parameter);
    )*};
    (@ $trait:ident $method:ident $operation:ident: $($value:ty),*) => {$(
        impl<'a, R: ValueOperand> $trait<R> for $value {
            type Output = Result<Value<'a>>;
            fn $method(self, other: R) -> Self::Output {
                Value::$operation(&self, other)
            }
        }

        // With a second type of each kind, Rust could not infer the type of `(2.0 * x)?`.
        operators!(@ $trait $method $operation before $value: f64, i32);
        operators!(@ $trait $method $operation before $value: &Tensor, &View<'_>, &TensorRef);
        #[cfg(feature = "train")]
        operators!(@ $trait $method $operation before $value: &Parameter);
        operators!(@ $trait $method $operation after a result: $value);
    )*};
    (@ $trait:ident $method:ident $operation:ident before $value:ty: $($left:ty),*) => {$(
        impl<'a> $trait<$value> for $left {
            type Output = Result<Value<'a>>;
            fn $method(self, value: $value) -> Self::Output {
                let scope = value.scope_with(&[&self])?;
                let result = scope.ctx.$operation(self.resolve_operand(&scope)?, &value.view)?;
                Ok(scope.into_value(result))
            }
        }
    )*};
    (@ $trait:ident $method:ident $operation:ident after a result: $($right:ty),*) => {$(
        impl<'a> $trait<$right> for Result<Value<'a>> {
            type Output = Self;
            fn $method(self, other: $right) -> Self {
                Value::$operation(&self?, other)
            }
        }
    )*};
}

operators!(Add::add = add, Sub::sub = subtract, Mul::mul = multiply, Div::div = divide);

impl Neg for Value<'_> {
    type Output = Result<Self>;
    fn neg(self) -> Self::Output {
        self.negate()
    }
}

impl<'a> Neg for &Value<'a> {
    type Output = Result<Value<'a>>;
    fn neg(self) -> Self::Output {
        self.negate()
    }
}
