//! A Rust function that C calls with Tenlane's handles.

use std::mem::ManuallyDrop;
use std::ptr;

use tenlane::sys::{tl_context, tl_tensor};
use tenlane::{Context, View};

/// A new tensor: `x` less the mean of each row. NULL on failure.
///
/// # Safety
/// Both handles are live, and no other thread uses `ctx` or writes `x` during the call.
#[no_mangle]
pub unsafe extern "C" fn center_rows(ctx: *mut tl_context, x: *const tl_tensor) -> *mut tl_tensor {
    // SAFETY: the caller's promise. Neither handle is destroyed here.
    let (ctx, x) = unsafe { (ManuallyDrop::new(Context::from_raw(ctx)), View::from_raw(x)) };
    let centered = ctx.mean(&x, &[1], true).and_then(|means| ctx.subtract(&x, &means));
    centered.map_or(ptr::null_mut(), |tensor| tensor.into_raw())
}
