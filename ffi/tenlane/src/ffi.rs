//! How the crate calls C. The C library checks every value, so a call is sound when its pointers
//! are valid: [`c!`] therefore takes references, and makes the pointers itself.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{self, NonNull};
use std::{fmt, slice};

use crate::{Error, ErrorKind, Result};

/// Calls a C function. Each argument is an [`Argument`], or `..slice` for a pointer and a length.
///
/// It is for functions that use their arguments only until they return, and that take each length
/// right after its pointer. All others get an `unsafe` block of their own.
macro_rules! c {
    ($function:ident($($arguments:tt)*)) => { c!(@ $function [] $($arguments)*) };
    (@ $function:ident [$($done:expr,)*]) => {
        // SAFETY: each pointer is null or comes from a reference that outlives the call, is mutable
        // only if the reference is, and has its own length beside it.
        unsafe { $crate::sys::$function($($done),*) }
    };
    (@ $function:ident [$($done:expr,)*] ..$slice:ident $(, $($rest:tt)*)?) => {
        c!(@ $function [$($done,)* $crate::ffi::Item::list(&$slice[..]).as_ptr(), $slice.len(),]
            $($($rest)*)?)
    };
    (@ $function:ident [$($done:expr,)*] $next:expr $(, $($rest:tt)*)?) => {
        c!(@ $function [$($done,)* $crate::ffi::Argument::to_c($next),] $($($rest)*)?)
    };
}

/// Calls a C function that takes a context first, and turns its status into a `Result`.
macro_rules! call {
    ($ctx:expr, $function:ident($($arguments:tt)*)) => {{
        let ctx: &$crate::Context = $ctx;
        ctx.check(c!($function(ctx, $($arguments)*)))
    }};
}

/// As [`call!`], for a function whose last parameter receives a new handle.
macro_rules! create {
    ($ctx:expr, $function:ident()) => { create!(@ $ctx, $function()) };
    ($ctx:expr, $function:ident($($arguments:tt)+)) => {
        create!(@ $ctx, $function($($arguments)+,))
    };
    (@ $ctx:expr, $function:ident($($arguments:tt)*)) => {{
        let mut out = None;
        call!($ctx, $function($($arguments)* &mut out)).map(|()| $crate::ffi::made(out))
    }};
}

/// Implements `Destroy` for each C type, with the function that destroys it.
macro_rules! handles {
    ($($name:ident => $destroy:ident),* $(,)?) => {$(
        impl $crate::ffi::Destroy for $crate::sys::$name {
            const DESTROY: unsafe extern "C" fn(*mut Self) = $crate::sys::$destroy;
        }
    )*};
}

/// Declares an enum for a set of C constants.
macro_rules! codes {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $code:ident,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[repr(u32)]
        pub enum $name {
            $($(#[$doc])* $variant = $crate::sys::$code,)*
        }

        impl $name {
            /// The variant for a constant of the C API.
            pub fn from_raw(code: u32) -> Option<Self> {
                match code {
                    $($crate::sys::$code => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }

        arguments!(|code: $name| -> u32 { code as u32 });
        settings!(|code: $name| -> u32 { code as u32 });
    };
}

/// Implements `Display` for an enum, with the C function that names its constants.
macro_rules! display_by_name {
    ($($name:ident = $function:ident),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                // SAFETY: the function takes any number, and its string is static.
                let name = unsafe { $crate::ffi::rust_text($crate::sys::$function(*self as u32)) };
                f.pad(name.unwrap_or_default())
            }
        }
    )*};
}

/// Declares a builder for a C options struct, with [`setters!`].
macro_rules! options {
    ($(#[$meta:meta])* $name:ident($raw:ident) $($setters:tt)*) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default)]
        #[must_use]
        pub struct $name($crate::sys::$raw);

        impl $name {
            /// The defaults.
            pub fn new() -> Self {
                Self::default()
            }

            setters!(0 $($setters)*);
        }

        arguments! {
            |options: &$name| -> *const $crate::sys::$raw { &options.0 }
        }
    };
}

/// Declares a setter for each of these fields and flags of the C options struct in `self.$raw`.
/// A function after `=>` adjusts the value before it is stored.
macro_rules! setters {
    (
        $raw:tt { $($(#[$field_doc:meta])* $field:ident: $type:ty $(=> $adjust:expr)?,)* }
        $(flags { $($(#[$flag_doc:meta])* $flag:ident = $bit:ident,)* })?
    ) => {
        $(
            $(#[$field_doc])*
            pub fn $field(mut self, $field: $type) -> Self {
                self.$raw.$field = $crate::ffi::Setting::to_field($field);
                $(self.$raw.$field = $adjust(self.$raw.$field);)?
                self
            }
        )*
        $($(
            $(#[$flag_doc])*
            pub fn $flag(mut self, $flag: bool) -> Self {
                $crate::ffi::set_flag(&mut self.$raw.flags, $crate::sys::$bit, $flag);
                self
            }
        )*)?
    };
}

/// A Rust value for a field of type `C` in an options struct.
pub(crate) trait Setting<C> {
    fn to_field(self) -> C;
}

macro_rules! settings {
    ($(|$value:ident: $type:ty| -> $c:ty $body:block)*) => {$(
        impl $crate::ffi::Setting<$c> for $type {
            fn to_field(self) -> $c {
                let $value = self;
                $body
            }
        }
    )*};
}

settings! {
    |value: f64| -> f64 { value }
    |value: u64| -> u64 { value }
    |count: usize| -> i64 { wide(count) }
    |count: usize| -> u32 { narrow(count) }
    |both: usize| -> [i64; 2] { [wide(both); 2] }
    |pair: [usize; 2]| -> [i64; 2] { pair.map(wide) }
}

/// A C object that any thread may destroy, and that threads may share through `const` pointers.
pub trait Destroy {
    const DESTROY: unsafe extern "C" fn(*mut Self);
}

/// An owned C handle, which is destroyed on drop.
#[repr(transparent)]
pub struct Owned<T: Destroy>(pub(crate) NonNull<T>);

// SAFETY: `Destroy` requires this of the C type.
unsafe impl<T: Destroy> Send for Owned<T> {}
// SAFETY: as above. A shared reference becomes a `const` pointer, unless through `Concurrent`.
unsafe impl<T: Destroy> Sync for Owned<T> {}

impl<T: Destroy> Owned<T> {
    pub(crate) fn into_raw(self) -> *mut T {
        std::mem::ManuallyDrop::new(self).0.as_ptr()
    }

    /// # Safety
    /// `raw` is a live handle that nothing else destroys.
    pub(crate) unsafe fn from_raw(raw: *mut T) -> Self {
        Self(NonNull::new(raw).expect("the handle is null"))
    }
}

impl<T: Destroy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this value is the handle's only owner.
        unsafe { T::DESTROY(self.0.as_ptr()) }
    }
}

impl<T: Destroy> fmt::Debug for Owned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The handle that a successful call stored in its `out` parameter.
pub fn made<T: Destroy>(out: Option<Owned<T>>) -> Owned<T> {
    out.expect("a call that succeeds gives its handle")
}

/// A Rust value that converts to a C argument. Raw pointers do not implement it.
pub trait Argument {
    type C;
    fn to_c(self) -> Self::C;
}

macro_rules! arguments {
    ($($(<$parameter:ident: $bound:ident>)? |$value:ident: $type:ty| -> $c:ty $body:block)*) => {$(
        impl$(<$parameter: $bound>)? $crate::ffi::Argument for $type {
            type C = $c;
            fn to_c(self) -> $c {
                let $value = self;
                $body
            }
        }
    )*};
}

macro_rules! plain_arguments {
    ($($type:ty),*) => {$(arguments! {
        |value: $type| -> $type { value }
        |out: &mut $type| -> *mut $type { out }
    })*};
}

plain_arguments!(bool, i32, i64, u32, u64, usize, f64);

arguments! {
    <T: Destroy> |handle: &Owned<T>| -> *const T { handle.0.as_ptr() }
    <T: Destroy> |handle: &mut Owned<T>| -> *mut T { handle.0.as_ptr() }
    // `None` is a null pointer, and what C stores there is owned from then on.
    <T: Destroy> |out: &mut Option<Owned<T>>| -> *mut *mut T { ptr::from_mut(out).cast() }
    <T: Destroy> |out: Option<&mut Option<Owned<T>>>| -> *mut *mut T {
        out.map_or(ptr::null_mut(), Argument::to_c)
    }
    |text: &CString| -> *const c_char { text.as_ptr() }
}

/// An element of an array that is passed to C.
pub trait Item: Sized {
    type C: Clone;
    fn list(items: &[Self]) -> Cow<'_, [Self::C]>;
}

macro_rules! plain_items {
    ($($type:ty),*) => {$(
        impl Item for $type {
            type C = Self;
            fn list(items: &[Self]) -> Cow<'_, [Self]> {
                items.into()
            }
        }
    )*};
}

plain_items!(i32, u32, i64);

impl Item for usize {
    type C = i64;
    /// A size past `i64::MAX` arrives as a negative one, which C refuses or reads as `INFER`.
    fn list(sizes: &[Self]) -> Cow<'_, [i64]> {
        // SAFETY: both types have 64 bits, and every bit pattern is valid for both.
        unsafe { slice::from_raw_parts(sizes.as_ptr().cast(), sizes.len()) }.into()
    }
}

/// A handle that threads may share even where C takes it by a pointer that is not `const`.
pub struct Concurrent<'a, T: Destroy>(pub &'a Owned<T>);

arguments! {
    <T: Destroy> |handle: Concurrent<'_, T>| -> *mut T { handle.0.0.as_ptr() }
}

pub fn set_flag<T>(flags: &mut T, bit: u32, on: bool)
where
    T: From<u32> + std::ops::BitOrAssign + std::ops::BitXorAssign,
{
    *flags |= bit.into();
    if !on {
        *flags ^= bit.into();
    }
}

/// For a setting that must be positive. C would read a zero as the default, so zero becomes -1,
/// which C rejects.
pub fn not_zero<T: From<i8> + PartialEq>(value: T) -> T {
    if value == 0.into() { (-1).into() } else { value }
}

pub fn neither_zero<const N: usize>(sizes: [i64; N]) -> [i64; N] {
    sizes.map(not_zero)
}

/// A count for a 64-bit parameter. It saturates, so C still rejects one that is too large.
pub fn wide(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

/// A count for a 32-bit parameter. It saturates, so C still rejects one that is too large.
pub fn narrow(count: usize) -> u32 {
    count.min(i32::MAX as usize) as u32
}

pub fn c_text(text: impl AsRef<[u8]>) -> Result<CString> {
    CString::new(text.as_ref()).map_err(|_| {
        let text = String::from_utf8_lossy(text.as_ref());
        Error::new(ErrorKind::Argument, format!("{text:?} contains a NUL character"))
    })
}

pub fn c_path(path: impl AsRef<Path>) -> Result<CString> {
    c_text(path.as_ref().as_os_str().as_bytes())
}

/// A string from the C library, or `None` if it is null or not UTF-8.
///
/// # Safety
/// `text` is null, or is NUL-terminated and unchanged for `'a`.
pub unsafe fn rust_text<'a>(text: *const c_char) -> Option<&'a str> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })?.to_str().ok()
}

/// The string in a C struct's `char` array.
pub fn array_text(array: &[c_char]) -> String {
    let bytes = array.iter().map(|&byte| byte.to_ne_bytes()[0]).take_while(|&byte| byte != 0);
    String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
}
