//! Atomic operations on the elements of shared tensors.

use std::marker::PhantomData;

use super::{Timeout, nanoseconds};
use crate::ffi::wide;
use crate::{Context, Number, Result, SharedTensor, TensorRef};

/// One element of a [`SharedTensor`], from [`Context::atomic`]. Its operations are sequentially
/// consistent, across processes too. Those that change it return what it held before.
///
/// ```
/// # use tenlane::*;
/// # let ctx = Runtime::isolated()?.context().build()?;
/// let counters = ctx.share("counters", &ctx.tensor(&[2], &[0i64, 6])?)?;
/// let next = ctx.atomic::<i64>(&counters, 1);
/// assert_eq!(next.fetch_add(1)?, 6);
/// assert_eq!(next.compare_exchange(6, 0)?, Err(7));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Atomic<'a, T> {
    ctx: &'a Context,
    tensor: &'a SharedTensor,
    index: i64,
    value: PhantomData<T>,
}

/// A type that has atomic operations: `i32`, `i64`, `f32` or `f64`.
#[expect(private_bounds, reason = "sealed")]
pub trait AtomicValue: Number + sealed::Value {}

mod sealed {
    pub(crate) trait Value {
        fn to_i64(self) -> i64;
        fn to_f64(self) -> f64;
        fn from_i64(value: i64) -> Self;
        fn from_f64(value: f64) -> Self;
    }
}

macro_rules! values {
    ($($type:ty),*) => {$(
        impl AtomicValue for $type {}
        impl sealed::Value for $type {
            fn to_i64(self) -> i64 {
                self as i64
            }
            fn to_f64(self) -> f64 {
                self as f64
            }
            fn from_i64(value: i64) -> Self {
                value as Self
            }
            fn from_f64(value: f64) -> Self {
                value as Self
            }
        }
    )*};
}

values!(i32, i64, f32, f64);

arguments! {
    // No reference points into shared memory, so writing it needs no exclusive borrow.
    |x: &SharedTensor| -> *mut crate::sys::tl_tensor { x.as_raw().cast_mut() }
}

/// # Atomics
impl Context {
    /// The element at row-major position `index`. `T` must be the tensor's dtype.
    pub fn atomic<'a, T: AtomicValue>(
        &'a self,
        tensor: &'a SharedTensor,
        index: usize,
    ) -> Atomic<'a, T> {
        Atomic { ctx: self, tensor, index: wide(index), value: PhantomData }
    }

    /// Adds `src`, broadcast, to `dst`. Each element is added atomically, so racing callers lose
    /// nothing; the tensor as a whole is not.
    pub fn atomic_accumulate(&self, src: &TensorRef, dst: &SharedTensor) -> Result<()> {
        call!(self, tl_atomic_accumulate(src, dst))
    }
}

/// Calls the integer or the floating-point C function, whichever suits `T`, and evaluates to the
/// value that it stores in `$out`. Widening the operands and narrowing that value are exact.
macro_rules! call_typed {
    ($atomic:ident, $int:ident | $float:ident [$($operand:ident),*] $out:ident ($($tail:tt)*)) => {{
        let Atomic { ctx, tensor, index, .. } = *$atomic;
        tensor.check_dtype::<T>("atomic")?;
        if T::DTYPE.is_floating() {
            let mut $out = 0.0;
            call!(ctx, $float(tensor, index, $($operand.to_f64(),)* $($tail)*))?;
            T::from_f64($out)
        } else {
            let mut $out = 0;
            call!(ctx, $int(tensor, index, $($operand.to_i64(),)* $($tail)*))?;
            T::from_i64($out)
        }
    }};
}

macro_rules! read_modify_writes {
    ($($(#[$doc:meta])* fn $name:ident = $int:ident | $float:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self, value: T) -> Result<T> {
            Ok(call_typed!(self, $int | $float [value] previous (&mut previous)))
        }
    )*};
}

impl<T: AtomicValue> Atomic<'_, T> {
    /// Reads the element.
    pub fn load(&self) -> Result<T> {
        Ok(call_typed!(self, tl_atomic_load_int | tl_atomic_load [] value (&mut value)))
    }

    /// Writes the element.
    pub fn store(&self, value: T) -> Result<()> {
        self.tensor.check_dtype::<T>("atomic")?;
        if T::DTYPE.is_floating() {
            call!(self.ctx, tl_atomic_store(self.tensor, self.index, value.to_f64()))
        } else {
            call!(self.ctx, tl_atomic_store_int(self.tensor, self.index, value.to_i64()))
        }
    }

    read_modify_writes! {
        /// Replaces the element.
        fn exchange = tl_atomic_exchange_int | tl_atomic_exchange;
        /// Adds to the element. Integers wrap on overflow.
        fn fetch_add = tl_atomic_fetch_add_int | tl_atomic_fetch_add;
        /// Stores the minimum of the element and `value`. NaN propagates.
        fn fetch_min = tl_atomic_fetch_min_int | tl_atomic_fetch_min;
        /// Stores the maximum of the element and `value`. NaN propagates.
        fn fetch_max = tl_atomic_fetch_max_int | tl_atomic_fetch_max;
    }

    /// Replaces the element by `desired` if it equals `expected`. The inner result is `Ok` if it
    /// did, as in the standard library. `0.0` and `-0.0` differ, and all NaNs are equal.
    pub fn compare_exchange(&self, expected: T, desired: T) -> Result<Result<T, T>> {
        let mut exchanged = false;
        let previous = call_typed!(self, tl_atomic_compare_exchange_int | tl_atomic_compare_exchange
            [expected, desired] previous (&mut previous, &mut exchanged));
        Ok(if exchanged { Ok(previous) } else { Err(previous) })
    }

    /// Sleeps until the element differs from `expected`, and returns it. The change is seen at once
    /// if the writer calls [`wake`](Self::wake), and otherwise after a tenth of a second at most.
    pub fn wait(&self, expected: T, timeout: impl Timeout) -> Result<T> {
        let timeout = nanoseconds(timeout);
        Ok(
            call_typed!(self, tl_atomic_wait_int | tl_atomic_wait [expected] value (timeout, &mut value)),
        )
    }

    /// Wakes all who wait on the element, in every process.
    pub fn wake(&self) -> Result<()> {
        call!(self.ctx, tl_atomic_wake(self.tensor, self.index))
    }
}
