//! The operations, as methods of [`Context`](crate::Context). The files follow the C headers.

use crate::{TensorRef, sys};

/// The documentation of another form of the method `$name`.
macro_rules! see {
    ($name:ident, $form:literal) => {
        concat!("[`", stringify!($name), "`](Self::", stringify!($name), "), ", $form, ".")
    };
}

/// Declares operations whose C function ends with a `result`:
///
/// ```text
/// /// What it computes.
/// fn name, name_into, name_assign(x: &TensorRef, axes: &[i32]) = tl_name(x, ..axes);
/// ```
///
/// The call is written as for [`c!`], without the context and the result. The third name is
/// optional, and declares the in-place form, which overwrites the first parameter.
macro_rules! operations {
    ($($(#[$doc:meta])* fn $($name:ident),+ ($($parameter:tt)*) = $function:ident $call:tt;)*) => {
        $(operations!(@ [$(#[$doc])*] [$($name)+] ($($parameter)*) $function $call);)*
    };
    (@ [$($doc:tt)*] [$name:ident $into:ident] ($($parameter:ident: $type:ty),* $(,)?)
        $function:ident ($($call:tt)*)) => {
        $($doc)*
        #[allow(clippy::too_many_arguments)]
        pub fn $name(&self, $($parameter: $type),*) -> $crate::Result<$crate::Tensor> {
            create!(self, $function($($call)*)).map($crate::Tensor::new)
        }

        #[doc = see!($name, "into `dst`")]
        #[allow(clippy::too_many_arguments)]
        pub fn $into(
            &self,
            $($parameter: $type,)*
            dst: &mut $crate::TensorRef,
        ) -> $crate::Result<()> {
            call!(self, $function($($call)*, &mut $crate::ops::Destination::new(dst)))
        }
    };
    (@ $doc:tt [$name:ident $into:ident $assign:ident]
        ($x:ident: $x_type:ty $(, $parameter:ident: $type:ty)* $(,)?)
        $function:ident ($($call:tt)*)) => {
        operations!(@ $doc [$name $into] ($x: $x_type $(, $parameter: $type)*)
            $function ($($call)*));

        #[doc = see!($name, "in place")]
        #[allow(clippy::too_many_arguments)]
        pub fn $assign(
            &self,
            $x: &mut $crate::TensorRef,
            $($parameter: $type),*
        ) -> $crate::Result<()> {
            let mut dst = $crate::ops::Destination::new($x);
            let $x = &*$x;
            call!(self, $function($($call)*, &mut dst))
        }
    };
}

mod attention;
mod close;
mod copy;
mod create;
mod einsum;
mod elementwise;
mod fft;
mod grid_sample;
mod index;
#[cfg(feature = "train")]
mod loss;
mod matmul;
mod movement;
mod normalize;
mod operand;
mod pooling;
mod quantized;
mod random;
mod reduce;
mod resize;
#[cfg(feature = "train")]
mod rmsprop;
mod select;
mod sort;
#[cfg(feature = "train")]
mod sparse;
mod update;
mod volume;

#[cfg(feature = "train")]
pub use {loss::*, rmsprop::*};

// Every module is listed, so that an operation's options need no line here.
#[allow(unused_imports)]
pub use {
    attention::*, close::*, copy::*, create::*, einsum::*, elementwise::*, fft::*, grid_sample::*,
    index::*, matmul::*, movement::*, normalize::*, operand::*, pooling::*, quantized::*,
    random::*, reduce::*, resize::*, select::*, sort::*, update::*, volume::*,
};

/// A `result` that already exists. It holds no borrow, so that it can also be an input: use it
/// only while the borrow that it was made from lasts.
pub(crate) struct Destination(*mut sys::tl_tensor);

impl Destination {
    pub(crate) fn new(dst: &mut TensorRef) -> Self {
        Self(dst.as_raw_mut())
    }
}

arguments! {
    |dst: &mut Destination| -> *mut *mut sys::tl_tensor { &mut dst.0 }
    |dst: Option<&mut Destination>| -> *mut *mut sys::tl_tensor {
        dst.map_or(std::ptr::null_mut(), |dst| &mut dst.0)
    }
}
