//! Uses every released item of the `tenlane` crate, so that rustc judges what is compatible.
//! `probes.rs` is generated, with a line for each item. `usage.rs` is written by hand.
#![allow(unused, unsafe_op_in_unsafe_fn, clippy::all)]

use tenlane::*;

/// Declares a trait and implements it for `$owner`. That compiles only if `$owner` has the
/// supertrait `$needs`, and if `$body`, which calls a released method, has this signature.
macro_rules! probe {
    (
        $owner:ty $(: [$($needs:tt)*])? $(=> [$($signature:tt)*] $body:block)?
        $(, generic [$($parameters:tt)*] as [$($arguments:tt)*] where [$($bounds:tt)*])?
    ) => {
        const _: () = {
            trait Released<$($($parameters)*)?>: $($($needs)*)? where $($($bounds)*)? {
                $($($signature)*;)?
            }
            impl<$($($parameters)*)?> Released<$($($arguments)*)?> for $owner
            where
                $($($bounds)*)?
            {
                $($($signature)* $body)?
            }
        };
    };
}

include!("probes.rs");
mod usage;
