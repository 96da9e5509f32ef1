//! Dtypes, and the Rust types that correspond to them.

use std::str::FromStr;

use crate::{Error, ErrorKind};

codes! {
    /// The type of a tensor's elements.
    DType {
        /// IEEE 754 binary32.
        F32 = TL_F32,
        /// IEEE 754 binary64.
        F64 = TL_F64,
        /// IEEE 754 binary16. Arithmetic on it is done in f32.
        F16 = TL_F16,
        /// bfloat16, the upper half of an f32. Arithmetic on it is done in f32.
        BF16 = TL_BF16,
        /// A signed 8-bit integer.
        I8 = TL_I8,
        /// A signed 16-bit integer.
        I16 = TL_I16,
        /// A signed 32-bit integer.
        I32 = TL_I32,
        /// A signed 64-bit integer.
        I64 = TL_I64,
        /// An unsigned 8-bit integer.
        U8 = TL_U8,
        /// One byte: zero is false and anything else is true.
        Bool = TL_BOOL,
    }
}

impl DType {
    /// The size of one element in bytes.
    pub fn size(self) -> usize {
        c!(tl_dtype_size(self))
    }

    /// Whether this is one of the four floating dtypes.
    pub fn is_floating(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::F16 | Self::BF16)
    }
}

display_by_name!(DType = tl_dtype_name);

/// Parses the names that `Display` gives, and those of PyTorch and NumPy, in either case.
///
/// ```
/// # use tenlane::DType;
/// assert_eq!("bf16".parse(), Ok(DType::BF16));
/// assert_eq!("torch.float32".parse(), Ok(DType::F32));
/// ```
impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.to_ascii_lowercase();
        Ok(match name.strip_prefix("torch.").unwrap_or(&name) {
            "f32" | "float32" => Self::F32,
            "f64" | "float64" | "double" => Self::F64,
            "f16" | "float16" | "half" => Self::F16,
            "bf16" | "bfloat16" => Self::BF16,
            "i8" | "int8" => Self::I8,
            "i16" | "int16" => Self::I16,
            "i32" | "int32" => Self::I32,
            "i64" | "int64" | "long" => Self::I64,
            "u8" | "uint8" => Self::U8,
            "bool" => Self::Bool,
            _ => {
                let known = "f32, f64, f16, bf16, i8, i16, i32, i64, u8 or bool";
                let message = format!("{text:?} is not a dtype: use {known}");
                return Err(Error::new(ErrorKind::DType, message));
            }
        })
    }
}

/// A Rust type that corresponds to a dtype: a [`Number`], or `bool`.
#[expect(private_bounds, reason = "sealed")]
pub trait Element: sealed::Element {
    /// The dtype.
    const DTYPE: DType;
}

/// An [`Element`] for which every bit pattern is valid, so that a tensor's memory can be borrowed
/// as a slice of it: `f32`, `f64`, `i8`, `i16`, `i32`, `i64`, `u8`, and with the `half` feature
/// `f16` and `bf16`.
pub trait Number: Element {}

mod sealed {
    pub(crate) trait Element: Copy + Send + Sync + 'static {
        /// A type of the same size for which every bit pattern is valid.
        type Stored: Copy;
        fn from_stored(stored: Self::Stored) -> Self;
    }
}

macro_rules! numbers {
    ($($type:ty: $dtype:ident),*) => {$(
        impl sealed::Element for $type {
            type Stored = Self;
            fn from_stored(stored: Self) -> Self {
                stored
            }
        }
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
        impl Number for $type {}
    )*};
}

numbers!(f32: F32, f64: F64, i8: I8, i16: I16, i32: I32, i64: I64, u8: U8);
#[cfg(feature = "half")]
numbers!(half::f16: F16, half::bf16: BF16);

impl sealed::Element for bool {
    type Stored = u8;
    fn from_stored(stored: u8) -> Self {
        stored != 0
    }
}

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

/// One number, with no dtype yet. Rust's numbers and `bool` convert to it. An integer that fits an
/// i64 stays exact.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// A floating-point number.
    Float(f64),
    /// An integer.
    Int(i64),
}

impl Scalar {
    pub(crate) fn to_f64(self) -> f64 {
        match self {
            Self::Float(value) => value,
            Self::Int(value) => value as f64,
        }
    }
}

macro_rules! scalars {
    ($variant:ident: $($type:ty),*) => {$(
        impl From<$type> for Scalar {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

scalars!(Float: f32, f64);
scalars!(Int: i8, i16, i32, i64, u8, u16, u32, bool);

impl From<usize> for Scalar {
    fn from(value: usize) -> Self {
        value.try_into().map_or(Self::Float(value as f64), Self::Int)
    }
}
