//! What the methods and operators of a value take as arguments.

use super::Scope;
use crate::ops::Resolved;
use crate::{Result, Scalar, SharedTensor, Tensor, TensorRef, Value, View, ViewMut};

/// Declares methods of `Value` that call the `Context` method of the same name, or of the name
/// after `=`:
///
/// ```text
/// name[inputs][optional inputs](settings: types);
/// ```
macro_rules! methods {
    ($(
        $(#[$meta:meta])*
        $name:ident $(= $operation:ident)? $([$($input:ident),*] $([$($optional:ident),*])?)?
            ($($setting:ident: $type:ty),* $(,)?);
    )*) => {$(
        methods!(@ [$(#[$meta])*] $name [$($operation)? $name] [$($($input)*)?]
            [$($($($optional)*)?)?] ($($setting: $type),*));
    )*};
    (@ [$($meta:tt)*] $name:ident [$operation:ident $($default:ident)?] [$($input:ident)*]
        [$($optional:ident)*] ($($setting:ident: $type:ty),*)) => {
        #[doc = same_as!($operation)]
        $($meta)*
        #[allow(clippy::too_many_arguments)]
        pub fn $name(
            &self,
            $($input: impl $crate::Input,)*
            $($optional: impl $crate::OptionalInput,)*
            $($setting: $type),*
        ) -> $crate::Result<Self> {
            let scope = self.scope_with(&[$(&$input,)* $(&$optional,)*])?;
            let result = scope.ctx.$operation(
                self,
                $(&*$input.resolve(&scope)?,)*
                $($optional.resolve_optional(&scope)?.as_deref(),)*
                $($setting),*
            )?;
            Ok(scope.into_value(result))
        }
    };
}

/// The documentation of a method that does what the `Context` method `$name` does.
macro_rules! same_as {
    ($name:ident) => {
        concat!("[`Context::", stringify!($name), "`](crate::Context::", stringify!($name), ").")
    };
}

/// A tensor argument of a [`Value`]'s method: a value, any tensor, a parameter or buffer of the
/// `train` feature, or a reference to one. A parameter is watched on the tape of the other
/// arguments.
#[expect(private_bounds, reason = "sealed")]
#[diagnostic::on_unimplemented(note = "pass a `Value`, a tensor or a `Parameter`")]
pub trait Input: sealed::Input {}

/// An [`Input`] that may be absent: the input itself, `None`, an `Option<&Value>`, or a reference
/// to an `Option` of any input.
#[expect(private_bounds, reason = "sealed")]
#[diagnostic::on_unimplemented(note = "pass `None`, a tensor without `Some`, or an `&Option`")]
pub trait OptionalInput: sealed::OptionalInput {}

/// The other operand of an elementwise operation on a [`Value`]: an [`Input`], a `Result<Value>`,
/// or a number, which follows the rules of [`Operand`](crate::Operand).
#[expect(private_bounds, reason = "sealed")]
pub trait ValueOperand: sealed::ValueOperand {}

pub(crate) mod sealed {
    use super::{Resolved, Result, Scope, TensorRef, View};

    /// What decides an operation's tape.
    pub(crate) trait Source {
        /// Its elements, if they could be tracked already, and its scope if it is a value.
        #[cfg_attr(not(feature = "train"), allow(dead_code))]
        fn origin(&self) -> Option<(&TensorRef, Option<&Scope<'_>>)> {
            None
        }

        /// Whether it is a parameter that is not frozen.
        #[cfg(feature = "train")]
        fn is_trainable(&self) -> bool {
            false
        }
    }

    pub(crate) trait Input: Source {
        fn resolve(&self, scope: &Scope<'_>) -> Result<View<'_>>;
    }

    pub(crate) trait OptionalInput: Source {
        fn resolve_optional(&self, scope: &Scope<'_>) -> Result<Option<View<'_>>>;
    }

    pub(crate) trait ValueOperand: Source {
        fn resolve_operand(&self, scope: &Scope<'_>) -> Result<Resolved<'_>>;
    }
}

use sealed::Source;

impl Source for Value<'_> {
    fn origin(&self) -> Option<(&TensorRef, Option<&Scope<'_>>)> {
        Some((self, Some(&self.scope)))
    }
}

impl<T: Source + ?Sized> Source for &T {
    fn origin(&self) -> Option<(&TensorRef, Option<&Scope<'_>>)> {
        (**self).origin()
    }

    #[cfg(feature = "train")]
    fn is_trainable(&self) -> bool {
        (**self).is_trainable()
    }
}

impl<T: Source> Source for Option<T> {
    fn origin(&self) -> Option<(&TensorRef, Option<&Scope<'_>>)> {
        self.as_ref()?.origin()
    }

    #[cfg(feature = "train")]
    fn is_trainable(&self) -> bool {
        self.as_ref().is_some_and(T::is_trainable)
    }
}

impl Source for Result<Value<'_>> {
    fn origin(&self) -> Option<(&TensorRef, Option<&Scope<'_>>)> {
        self.as_ref().ok()?.origin()
    }
}

macro_rules! tensors {
    (on no tape: $($type:ty),*) => {$(
        impl Source for $type {
            fn origin(&self) -> Option<(&TensorRef, Option<&Scope<'_>>)> {
                Some((self, None))
            }
        }
        tensors!($type);
    )*};
    ($type:ty) => {
        impl Input for $type {}
        impl sealed::Input for $type {
            fn resolve(&self, _: &Scope<'_>) -> Result<View<'_>> {
                Ok(TensorRef::view(self))
            }
        }
    };
}

tensors!(on no tape: TensorRef, Tensor, View<'_>, ViewMut<'_>, SharedTensor);
tensors!(Value<'_>);

impl<T: Input + ?Sized> Input for &T {}
impl<T: Input + ?Sized> sealed::Input for &T {
    fn resolve(&self, scope: &Scope<'_>) -> Result<View<'_>> {
        (**self).resolve(scope)
    }
}

impl<T: Input> OptionalInput for T {}
impl<T: Input> sealed::OptionalInput for T {
    fn resolve_optional(&self, scope: &Scope<'_>) -> Result<Option<View<'_>>> {
        self.resolve(scope).map(Some)
    }
}

impl<T: Input> OptionalInput for &Option<T> {}
impl<T: Input> sealed::OptionalInput for &Option<T> {
    fn resolve_optional(&self, scope: &Scope<'_>) -> Result<Option<View<'_>>> {
        self.as_ref().map(|input| input.resolve(scope)).transpose()
    }
}

// Rust infers the type of a bare `None` only while this is the one `Option` by value.
impl OptionalInput for Option<&Value<'_>> {}
impl sealed::OptionalInput for Option<&Value<'_>> {
    fn resolve_optional(&self, _: &Scope<'_>) -> Result<Option<View<'_>>> {
        Ok(self.map(|value| TensorRef::view(value)))
    }
}

impl<T: Input> ValueOperand for T {}
impl<T: Input> sealed::ValueOperand for T {
    fn resolve_operand(&self, scope: &Scope<'_>) -> Result<Resolved<'_>> {
        self.resolve(scope).map(Resolved::Tensor)
    }
}

impl ValueOperand for Result<Value<'_>> {}
impl sealed::ValueOperand for Result<Value<'_>> {
    fn resolve_operand(&self, scope: &Scope<'_>) -> Result<Resolved<'_>> {
        self.as_ref().map_err(Clone::clone)?.resolve_operand(scope)
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Source for $type {}
        impl ValueOperand for $type {}
        impl sealed::ValueOperand for $type {
            fn resolve_operand(&self, _: &Scope<'_>) -> Result<Resolved<'_>> {
                Ok(Resolved::Number((*self).into()))
            }
        }
    )*};
}

numbers!(f32, f64, i8, i16, i32, i64, u8, u16, u32, usize, bool, Scalar);
