//! A bundle's typed metadata.

use std::slice;

use crate::ffi::c_text;
use crate::{Bundle, Context, Result, sys};

/// A metadata value of a [`Bundle`], such as those of a GGUF file.
///
/// ```
/// # use tenlane::*;
/// # let ctx = Context::new()?;
/// let mut model = Bundle::new(&ctx)?;
/// model.set_typed_metadata(&ctx, "llama.block_count", &Metadata::Int(30))?;
/// assert_eq!(model.typed_metadata("llama.block_count"), Some(Metadata::Int(30)));
/// assert_eq!(model.metadata("llama.block_count"), Some("30"));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Metadata<'a> {
    /// An integer of any width, signed or not.
    Int(i64),
    /// An unsigned integer. A bundle gives this only for one above `i64::MAX`.
    Uint(u64),
    /// An f32 or an f64.
    Float(f64),
    /// A bool.
    Bool(bool),
    /// A string. It is usually UTF-8, but a tokenizer's may hold any bytes.
    String(&'a [u8]),
    /// An array of integers.
    Ints(&'a [i64]),
    /// An array of unsigned integers. A bundle gives this only if one is above `i64::MAX`.
    Uints(&'a [u64]),
    /// An array of floats.
    Floats(&'a [f64]),
    /// An array of bools.
    Bools(&'a [bool]),
    /// An array of strings.
    Strings(Vec<&'a [u8]>),
}

arguments! {
    |value: Described<'_>| -> *const sys::tl_metadata { value.0 }
}

/// A C value whose items, and their text, outlive the borrow.
pub(crate) struct Described<'a>(&'a sys::tl_metadata);

fn describe<T>(type_: u32, is_array: bool, items: &[T]) -> sys::tl_metadata {
    sys::tl_metadata {
        type_,
        is_array: is_array.into(),
        count: items.len(),
        items: items.as_ptr().cast(),
    }
}

/// # Safety
/// `raw` is a bundle's value, which is unchanged while it is borrowed, and `T` is the type of its
/// items.
unsafe fn items<T>(raw: &sys::tl_metadata) -> &[T] {
    // SAFETY: the caller's promise. A bundle's items are aligned and never null, even if there are
    // none.
    unsafe { slice::from_raw_parts(raw.items.cast(), raw.count) }
}

/// Typed metadata.
impl Bundle {
    /// The metadata under `key`. Text is a [`Metadata::String`].
    pub fn typed_metadata(&self, key: &str) -> Option<Metadata<'_>> {
        let raw = c!(tl_bundle_typed_metadata(self, &c_text(key).ok()?));
        // SAFETY: the value and all that it points at are valid until the bundle is changed, which
        // this borrow excludes. Each arm takes the items as the type that the value names.
        unsafe {
            let raw = raw.as_ref()?;
            let bytes = |string: &sys::tl_metadata_string| {
                slice::from_raw_parts(string.text.cast::<u8>(), string.length)
            };
            Some(match (raw.type_, raw.is_array != 0) {
                (sys::TL_METADATA_INT, false) => Metadata::Int(items(raw)[0]),
                (sys::TL_METADATA_UINT, false) => Metadata::Uint(items(raw)[0]),
                (sys::TL_METADATA_FLOAT, false) => Metadata::Float(items(raw)[0]),
                (sys::TL_METADATA_BOOL, false) => Metadata::Bool(items(raw)[0]),
                (sys::TL_METADATA_STRING, false) => Metadata::String(bytes(&items(raw)[0])),
                (sys::TL_METADATA_INT, true) => Metadata::Ints(items(raw)),
                (sys::TL_METADATA_UINT, true) => Metadata::Uints(items(raw)),
                (sys::TL_METADATA_FLOAT, true) => Metadata::Floats(items(raw)),
                (sys::TL_METADATA_BOOL, true) => Metadata::Bools(items(raw)),
                (sys::TL_METADATA_STRING, true) => {
                    Metadata::Strings(items(raw).iter().map(bytes).collect())
                }
                _ => return None,
            })
        }
    }

    /// Sets the metadata under `key` to a copy of `value`.
    pub fn set_typed_metadata(&mut self, ctx: &Context, key: &str, value: &Metadata) -> Result<()> {
        value.describe(|value| {
            call!(ctx, tl_bundle_set_typed_metadata(&mut self.handle, &c_text(key)?, value))
        })
    }
}

impl Metadata<'_> {
    /// Calls `with` on the value as C takes it.
    pub(crate) fn describe<T>(&self, with: impl FnOnce(Described<'_>) -> T) -> T {
        let string = |bytes: &&[u8]| sys::tl_metadata_string {
            text: bytes.as_ptr().cast(),
            length: bytes.len(),
        };
        let strings = match self {
            Self::String(one) => vec![string(one)],
            Self::Strings(all) => all.iter().map(string).collect(),
            _ => Vec::new(),
        };
        let raw = match self {
            Self::Int(one) => describe(sys::TL_METADATA_INT, false, slice::from_ref(one)),
            Self::Uint(one) => describe(sys::TL_METADATA_UINT, false, slice::from_ref(one)),
            Self::Float(one) => describe(sys::TL_METADATA_FLOAT, false, slice::from_ref(one)),
            Self::Bool(one) => describe(sys::TL_METADATA_BOOL, false, slice::from_ref(one)),
            Self::String(_) => describe(sys::TL_METADATA_STRING, false, &strings),
            Self::Ints(all) => describe(sys::TL_METADATA_INT, true, all),
            Self::Uints(all) => describe(sys::TL_METADATA_UINT, true, all),
            Self::Floats(all) => describe(sys::TL_METADATA_FLOAT, true, all),
            Self::Bools(all) => describe(sys::TL_METADATA_BOOL, true, all),
            Self::Strings(_) => describe(sys::TL_METADATA_STRING, true, &strings),
        };
        with(Described(&raw))
    }
}
