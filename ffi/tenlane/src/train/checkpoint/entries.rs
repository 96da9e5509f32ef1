//! The list of entries that C saves or restores, and how a part of a checkpoint adds to it.

use std::ffi::{CString, c_char};
use std::path::Path;
use std::ptr::{null, null_mut};

use crate::ffi::{Argument, c_path, c_text};
use crate::sys::{self, tl_checkpoint_entry, tl_loader_position};
use crate::{Bundle, Context, Parameter, Result, SaveOptions, TensorRef, ViewMut};

/// Something that a checkpoint holds, as any number of entries.
pub(crate) trait Part {
    /// Lists the entries to save. Given `saved`, it lists those to restore instead, and keeps aside
    /// whatever C does not write in place. It must not change the state.
    fn list<'e>(
        &'e mut self,
        ctx: &Context,
        name: &str,
        saved: Option<&Bundle>,
        entries: &mut Entries<'e>,
    ) -> Result<()>;

    /// Takes on what was kept aside. Other parts have changed by now, so it must need no memory.
    fn adopt(&mut self, _: &Context) -> Result<()> {
        Ok(())
    }
}

/// Two names with a dot between them, unless one is empty.
pub(crate) fn joined(outer: &str, inner: &str) -> String {
    let dot = if outer.is_empty() || inner.is_empty() { "" } else { "." };
    format!("{outer}{dot}{inner}")
}

/// All that `raw` points at is owned here, or borrowed for `'e`.
#[derive(Default)]
pub(crate) struct Entries<'e> {
    raw: Vec<tl_checkpoint_entry>,
    texts: Vec<CString>,
    views: Vec<ViewMut<'e>>,
}

impl<'e> Entries<'e> {
    fn keep(&mut self, text: &str) -> Result<*const c_char> {
        self.texts.push(c_text(text)?);
        Ok(self.texts[self.texts.len() - 1].as_ptr())
    }

    fn add(&mut self, name: &str, set: impl FnOnce(&mut tl_checkpoint_entry)) -> Result<()> {
        let mut entry = tl_checkpoint_entry {
            name: self.keep(name)?,
            tensor: null_mut(),
            generator: null_mut(),
            position: null_mut(),
            integer: null_mut(),
            real: null_mut(),
            setting: null(),
        };
        set(&mut entry);
        self.raw.push(entry);
        Ok(())
    }

    pub fn tensor(&mut self, name: &str, tensor: &'e mut TensorRef) -> Result<()> {
        self.add(name, |entry| entry.tensor = tensor.as_raw_mut())
    }

    pub fn parameter(&mut self, name: &str, parameter: &'e Parameter) -> Result<()> {
        let mut view = parameter.view_mut();
        self.add(name, |entry| entry.tensor = view.as_raw_mut())?;
        self.views.push(view);
        Ok(())
    }

    pub fn generator(&mut self, name: &str, ctx: &'e Context) -> Result<()> {
        self.add(name, |entry| entry.generator = ctx.as_raw())
    }

    pub fn position(&mut self, name: &str, position: &'e mut tl_loader_position) -> Result<()> {
        self.add(name, |entry| entry.position = position)
    }

    pub fn setting(&mut self, name: &str, text: &str) -> Result<()> {
        let text = self.keep(text)?;
        self.add(name, |entry| entry.setting = text)
    }

    pub(super) fn save(self, ctx: &Context, path: &Path, options: &SaveOptions) -> Result<()> {
        let (first, count, path) = (self.raw.as_ptr(), self.raw.len(), c_path(path)?);
        // SAFETY: every pointer in the list is valid, as the struct says.
        ctx.check(unsafe {
            sys::tl_checkpoint_save(ctx.as_raw(), first, count, path.as_ptr(), options.to_c())
        })
    }

    pub(super) fn apply(self, ctx: &Context, saved: &Bundle) -> Result<()> {
        let (first, count) = (self.raw.as_ptr(), self.raw.len());
        // SAFETY: every pointer in the list is valid, and each tensor is borrowed for writing.
        ctx.check(unsafe { sys::tl_checkpoint_apply(ctx.as_raw(), first, count, saved.as_raw()) })
    }
}
