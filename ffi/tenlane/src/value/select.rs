//! The operations that select by value, as methods of a value.

use super::Scope;
use crate::{DType, Input, Result, Unique, Value, ValueOperand};

fn bound<'a>(scope: &Scope<'a>, unique: Unique) -> Unique<Value<'a>> {
    Unique {
        values: scope.value(unique.values),
        inverse: scope.value(unique.inverse),
        counts: scope.value(unique.counts),
    }
}

/// # Selecting by value
impl Value<'_> {
    #[doc = same_as!(masked_fill)]
    pub fn masked_fill(&self, mask: impl Input, value: impl ValueOperand) -> Result<Self> {
        let scope = self.scope_with(&[&mask, &value])?;
        let (mask, value) = (mask.resolve(&scope)?, value.resolve_operand(&scope)?);
        Ok(scope.value(scope.ctx.masked_fill(self, &mask, value)?))
    }

    methods! {
        masked_select[mask]();
        #[doc(alias = "argwhere")]
        nonzero();
        one_hot(classes: Option<usize>, dtype: DType);
        bincount[][weights](min_length: usize);
    }

    #[doc = same_as!(unique)]
    pub fn unique(&self) -> Result<Unique<Self>> {
        let scope = self.scope_with(&[])?;
        Ok(bound(&scope, scope.ctx.unique(self)?))
    }

    #[doc = same_as!(unique_along)]
    pub fn unique_along(&self, axis: i32) -> Result<Unique<Self>> {
        let scope = self.scope_with(&[])?;
        Ok(bound(&scope, scope.ctx.unique_along(self, axis)?))
    }

    #[doc = same_as!(searchsorted)]
    /// `self` is the sorted one.
    #[doc(alias = "bucketize")]
    pub fn searchsorted(&self, values: impl ValueOperand, right: bool) -> Result<Self> {
        let scope = self.scope_with(&[&values])?;
        Ok(scope.value(scope.ctx.searchsorted(self, values.resolve_operand(&scope)?, right)?))
    }

    #[doc = same_as!(repeat_interleave)]
    pub fn repeat_interleave(&self, repeats: impl ValueOperand, axis: i32) -> Result<Self> {
        let scope = self.scope_with(&[&repeats])?;
        let repeats = repeats.resolve_operand(&scope)?;
        Ok(scope.value(scope.ctx.repeat_interleave(self, repeats, axis)?))
    }
}
