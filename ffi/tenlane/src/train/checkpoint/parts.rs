//! The kinds of part that a checkpoint holds. An optimiser's is in `optim/checkpoint.rs`.

use std::any::type_name;
use std::fmt::Display;
use std::mem;
use std::str::FromStr;

use super::{Entries, Part, joined};
use crate::{
    Bundle, Context, Element, Error, ErrorKind, LoaderPosition, Parameter, Result, Tensor,
    TensorRef,
};

/// Implements [`Part`] for types that C restores by itself.
macro_rules! plain_parts {
    ($($type:ty: |$part:ident, $name:ident, $entries:ident| $list:expr;)*) => {$(
        impl Part for $type {
            fn list<'e>(
                &'e mut self,
                _: &Context,
                $name: &str,
                _: Option<&Bundle>,
                $entries: &mut Entries<'e>,
            ) -> Result<()> {
                let $part = self;
                $list
            }
        }
    )*};
}

pub(super) struct Setting(pub String);

plain_parts! {
    Setting: |setting, name, entries| entries.setting(name, &setting.0);
    &Context: |ctx, name, entries| entries.generator(name, ctx);
    &mut LoaderPosition: |position, name, entries| entries.position(name, &mut position.0);
    &mut TensorRef: |tensor, name, entries| entries.tensor(name, tensor);
    Vec<(String, Parameter)>: |module, name, entries| {
        module.iter().try_for_each(|(inner, x)| entries.parameter(&joined(name, inner), x))
    };
}

/// It is saved as a setting is. A restore lists the saved text, so C only finds it missing.
pub(super) struct Variable<'a, T> {
    pub value: &'a mut T,
    pub restored: Option<T>,
}

impl<T: Display + FromStr> Part for Variable<'_, T> {
    fn list<'e>(
        &'e mut self,
        _: &Context,
        name: &str,
        saved: Option<&Bundle>,
        entries: &mut Entries<'e>,
    ) -> Result<()> {
        let own = self.value.to_string();
        let text = saved.and_then(|saved| saved.metadata(name)).unwrap_or(&own);
        // A save parses too, since a file that cannot be restored must not replace one that can.
        self.restored = Some(text.parse().map_err(|_| {
            let cause = format!("{name:?} is {text:?}, which is no {}", type_name::<T>());
            Error::new(ErrorKind::Format, format!("checkpoint: {cause}"))
        })?);
        entries.setting(name, text)
    }

    fn adopt(&mut self, _: &Context) -> Result<()> {
        if let Some(restored) = self.restored.take() {
            *self.value = restored;
        }
        Ok(())
    }
}

pub(super) struct List<'a, T> {
    pub list: &'a mut Vec<T>,
    pub restored: Vec<T>,
    pub tensor: Option<Tensor>,
}

impl<T: Element> Part for List<'_, T> {
    fn list<'e>(
        &'e mut self,
        ctx: &Context,
        name: &str,
        saved: Option<&Bundle>,
        entries: &mut Entries<'e>,
    ) -> Result<()> {
        // If the saved tensor is missing or is no such list, C says so.
        if let Some(saved) = saved.filter(|saved| saved.dtype(name) == Some(T::DTYPE)) {
            self.restored = ctx.to_vec(&saved.get(name)?)?;
        }
        let items = if saved.is_some() { &self.restored } else { &*self.list };
        entries.tensor(name, self.tensor.insert(ctx.tensor(&[items.len()], items)?))
    }

    fn adopt(&mut self, _: &Context) -> Result<()> {
        *self.list = mem::take(&mut self.restored);
        Ok(())
    }
}
