//! Trainable modules, with PyTorch's initialisation and names. It needs the `train` feature.
//!
//! A module's `forward` watches its parameters on the tape of its input, if that is on one, so the
//! same code serves training and inference. Modules are `Send + Sync`.
//!
//! `new` has PyTorch's defaults, and `builder` has the other settings. Both draw the initial values
//! from the context's generator.

/// Declares the builder of a module: its sizes, and its settings with their defaults. A type after
/// `=>` is how a size is kept. Settings after `..` get no setter. Every builder also has a `dtype`.
macro_rules! builder {
    (@ $given:ty) => { $given };
    (@ $given:ty, $kept:ty) => { $kept };
    (
        $(#[$meta:meta])*
        $name:ident for $module:ident($($size:ident: $size_type:ty $(=> $kept:ty)?),*) {
            $($(#[$doc:meta])* $setting:ident: $type:ty = $default:expr,)*
            $(.. $($private:ident: $private_type:ty = $private_default:expr,)*)?
        }
    ) => {
        #[doc = concat!("The settings of a new [`", stringify!($module), "`].")]
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct $name {
            $($size: builder!(@ $size_type $(, $kept)?),)*
            $($setting: $type,)*
            $($($private: $private_type,)*)?
            dtype: $crate::DType,
        }

        impl $name {
            $(
                $(#[$doc])*
                pub fn $setting(self, $setting: $type) -> Self {
                    Self { $setting, ..self }
                }
            )*

            /// The dtype of the parameters. The default is f32.
            pub fn dtype(self, dtype: $crate::DType) -> Self {
                Self { dtype, ..self }
            }
        }

        impl $module {
            $(#[$meta])*
            pub fn new(ctx: &$crate::Context, $($size: $size_type),*) -> $crate::Result<Self> {
                Self::builder($($size),*).build(ctx)
            }

            /// A builder for a module with other settings than [`new`](Self::new)'s.
            pub fn builder($($size: $size_type),*) -> $name {
                $name {
                    $($size: $size.into(),)*
                    $($setting: $default,)*
                    $($($private: $private_default,)*)?
                    dtype: $crate::DType::F32,
                }
            }
        }
    };
}

/// Implements `Layer` for modules by their `forward`.
macro_rules! layers {
    ($($name:ident),*) => {$(
        impl $crate::Layer for $name {
            fn apply<'a>(&self, x: &$crate::Value<'a>) -> $crate::Result<$crate::Value<'a>> {
                self.forward(x)
            }
        }
    )*};
}

mod attention;
mod conv;
mod dropout;
mod embedding;
mod linear;
mod module;
mod norms;
mod parallel;
mod recurrent;
mod sharing;
mod state;

pub use module::{Buffer, Mode, Module, Visitor};
pub(crate) use sharing::{Move, OPTIMIZER_PREFIX, Sharing};
pub use state::Mismatch;
pub(crate) use state::named_elements;
pub use {attention::*, conv::*, dropout::*, embedding::*, linear::*, norms::*, recurrent::*};

use crate::{Context, DType, Error, ErrorKind, Parameter, Result};

fn invalid<T>(message: String) -> Result<T> {
    Err(Error::new(ErrorKind::Argument, message))
}

fn check_probability(module: &str, probability: f64) -> Result<()> {
    if (0.0..=1.0).contains(&probability) {
        return Ok(());
    }
    invalid(format!("{module}: the probability of dropout must be from 0 to 1, not {probability}"))
}

/// Uniform values within `1 / sqrt(fan_in)` of zero: PyTorch's initialisation of most parameters.
fn uniform(ctx: &Context, dtype: DType, shape: &[usize], fan_in: usize) -> Result<Parameter> {
    match fan_in {
        0 => ctx.zeros(dtype, shape),
        _ => {
            let bound = (fan_in as f64).sqrt().recip();
            ctx.random_uniform(dtype, shape, -bound, bound)
        }
    }
    .map(Parameter::new)
}
