//! Tenlane's C API, as bindgen declares it. The `tenlane` crate is the safe way to call it.
//!
//! The build script compiles the C sources and links them statically. A dependent's build script
//! finds the headers in `DEP_TENLANE_INCLUDE`.
//!
//! Structs that start with `size` grow from release to release. Build them from `Default`, which
//! sets `size` and leaves every other field at its default.
#![no_std]
#![allow(non_camel_case_types, clippy::exhaustive_structs)]

macro_rules! default_sets_size {
    ($($name:ident)*) => {$(
        impl Default for $name {
            fn default() -> Self {
                // SAFETY: the fields are numbers, pointers and optional functions.
                Self { size: size_of::<Self>(), ..unsafe { core::mem::zeroed() } }
            }
        }
    )*};
}

impl Default for tl_error {
    fn default() -> Self {
        Self { status: TL_OK, os_error: 0, message: [0; 504] }
    }
}

#[cfg(not(feature = "bindgen"))]
include!("bindings.rs");
#[cfg(feature = "bindgen")]
include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
