//! The embedding module.

use super::invalid;
use crate::{Context, DType, Parameter, Result, Value};

/// `torch.nn.Embedding`: from integer indices, `[...]`, to rows of a table, `[..., features]`.
#[derive(Debug)]
pub struct Embedding {
    /// `[count, features]`.
    pub weight: Parameter,
    padding_index: Option<usize>,
    sparse: bool,
}

crate::impl_module!(Embedding { weight, padding_index: _, sparse: _ });
layers!(Embedding);

builder! {
    /// A table of `count` rows of standard normal values.
    EmbeddingBuilder for Embedding(count: usize, features: usize) {
        /// Whether the table's gradient is [sparse](crate::Gradients::sparse), so that a step costs
        /// nothing for the rows that were not looked up. The default is false.
        sparse: bool = false,
        ..
        padding_index: Option<usize> = None,
    }
}

impl EmbeddingBuilder {
    /// The row that starts as zeros, and gets no gradient from being looked up.
    #[doc(alias = "padding_idx")]
    pub fn padding_index(self, index: usize) -> Self {
        Self { padding_index: Some(index), ..self }
    }

    /// Creates the module.
    pub fn build(&self, ctx: &Context) -> Result<Embedding> {
        let Self { count, padding_index, .. } = *self;
        if let Some(index) = padding_index.filter(|&index| index >= count) {
            return invalid(format!("Embedding: the padding index {index} is not below {count}"));
        }
        let mut table = ctx.random_normal(self.dtype, &[count, self.features], 0.0, 1.0)?;
        if let Some(index) = padding_index {
            ctx.fill(0, &mut ctx.select(&mut table, 0, index)?)?;
        }
        Ok(Embedding { weight: Parameter::new(table), padding_index, sparse: self.sparse })
    }
}

impl Embedding {
    /// Looks the rows up. To train the table, `indices` must be on the tape: see
    /// [`Tape::input`](crate::Tape::input) and [`Value::new_value`].
    pub fn forward<'a>(&self, indices: &Value<'a>) -> Result<Value<'a>> {
        if self.sparse {
            return self.weight.on(indices)?.sparse_embedding(indices, self.padding_index);
        }
        let rows = self.weight.on(indices)?.embedding(indices)?;
        match self.padding_index {
            Some(index) if rows.is_tracked() => {
                let is_padding = indices.cast(DType::I64)?.equal(index)?.unsqueeze(-1)?;
                rows.masked_fill(&is_padding, rows.detach()?)
            }
            _ => Ok(rows),
        }
    }
}
