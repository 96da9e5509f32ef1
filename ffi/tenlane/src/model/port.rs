//! A model's inputs and outputs, as it declares them.

use std::fmt;

use crate::ffi::rust_text;
use crate::{DType, sys};

/// An input or an output of a [`Model`](crate::Model). It prints as `ids: i64 [batch, 128]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// Its dtype, if the model declares one.
    pub dtype: Option<DType>,
    /// Its axes, if the model declares them.
    pub shape: Option<Vec<Dimension>>,
    /// Whether it is a sequence of tensors.
    pub is_sequence: bool,
    /// Whether it may be absent.
    pub is_optional: bool,
    /// Whether it is an input that has a default value, so that a run may leave it out.
    pub has_default: bool,
}

/// The size of one axis of a [`Port`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dimension {
    /// This size.
    Fixed(usize),
    /// Any size, with a name. Axes that share one need not agree.
    Named(String),
    /// Any size.
    Any,
}

impl Port {
    /// # Safety
    /// `raw` is a port of a live model.
    pub(super) unsafe fn from_raw(raw: &sys::tl_model_port) -> Self {
        // SAFETY: each text is null, or lasts as long as the model.
        let text = |text| unsafe { rust_text(text) }.map(str::to_owned);
        let has = |flag| raw.flags & flag != 0;
        let dimension = |axis: usize| match usize::try_from(raw.shape[axis]) {
            Ok(size) => Dimension::Fixed(size),
            Err(_) => text(raw.dimensions[axis]).map_or(Dimension::Any, Dimension::Named),
        };
        Self {
            name: text(raw.name).unwrap_or_default(),
            dtype: DType::from_raw(raw.dtype),
            shape: (!has(sys::TL_PORT_ANY_RANK)).then(|| (0..raw.rank).map(dimension).collect()),
            is_sequence: has(sys::TL_PORT_SEQUENCE),
            is_optional: has(sys::TL_PORT_OPTIONAL),
            has_default: has(sys::TL_PORT_HAS_DEFAULT),
        }
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Named(name) => write!(f, "{}", name.escape_debug()),
            Self::Any => f.write_str("?"),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let optional = if self.is_optional { "optional " } else { "" };
        let sequence = if self.is_sequence { "sequence of " } else { "" };
        let dtype = self.dtype.map_or("any dtype".to_owned(), |dtype| dtype.to_string());
        write!(f, "{}: {optional}{sequence}{dtype}", self.name.escape_debug())?;
        if let Some(shape) = &self.shape {
            let sizes: Vec<_> = shape.iter().map(Dimension::to_string).collect();
            write!(f, " [{}]", sizes.join(", "))?;
        }
        f.write_str(if self.has_default { ", with a default" } else { "" })
    }
}
