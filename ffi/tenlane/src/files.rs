//! Reading and writing safetensors and NumPy files, and reading GGUF files.

use std::path::Path;

use crate::ffi::c_path;
use crate::{Bundle, Context, Result, Tensor, TensorRef, View, sys};

options! {
    /// The settings of [`Context::save_bundle_with`] and [`Context::save_npy_with`].
    SaveOptions(tl_save_options) {}
    flags {
        /// Whether to fail instead of replacing an existing file.
        exclusive = TL_SAVE_EXCLUSIVE,
    }
}

arguments! {
    |options: &sys::tl_load_options| -> *const sys::tl_load_options { options }
}

fn load_options(flags: u32) -> sys::tl_load_options {
    sys::tl_load_options { flags: flags.into(), ..Default::default() }
}

/// # Files
///
/// Saving is atomic: whatever happens, the path holds its old contents or all the new ones.
impl Context {
    /// Reads a safetensors file, or every shard that an index file such as
    /// `model.safetensors.index.json` names, or a GGUF file with any other shards of its model. A
    /// tensor that Tenlane cannot represent is skipped: see [`Bundle::skipped`].
    #[doc(alias = "load_file")]
    pub fn load_bundle(&self, path: impl AsRef<Path>) -> Result<Bundle> {
        Bundle::wrap(self, create!(self, tl_bundle_load(&c_path(path)?, &load_options(0)))?)
    }

    /// As [`load_bundle`](Self::load_bundle), but reads only the headers, and keeps the files open.
    /// Each [`Bundle::get`] or [`Bundle::get_blocks`] then reads its tensor into new memory, which
    /// is freed when the view is dropped. A model can thus be packed with one source tensor in
    /// memory at a time. Reading is an error once the file has been modified; replacing or removing
    /// it is safe.
    pub fn load_bundle_lazily(&self, path: impl AsRef<Path>) -> Result<Bundle> {
        let options = load_options(sys::TL_LOAD_LAZY);
        Bundle::wrap(self, create!(self, tl_bundle_load(&c_path(path)?, &options))?)
    }

    /// As [`load_bundle`](Self::load_bundle), but memory-maps the file, so that its pages are read
    /// on demand and shared between processes.
    ///
    /// # Safety
    /// Nothing may change or truncate the file while anything made from the bundle is alive.
    /// Replacing it, as saving does, is safe.
    pub unsafe fn map_bundle(&self, path: impl AsRef<Path>) -> Result<Bundle> {
        let options = load_options(sys::TL_LOAD_MAP);
        Bundle::wrap(self, create!(self, tl_bundle_load(&c_path(path)?, &options))?)
    }

    /// Writes a safetensors file. That cannot hold quantised tensors or metadata that is not text,
    /// so a bundle with either is refused.
    #[doc(alias = "save_file")]
    pub fn save_bundle(&self, bundle: &Bundle, path: impl AsRef<Path>) -> Result<()> {
        self.save_bundle_with(bundle, path, &SaveOptions::new())
    }

    /// [`save_bundle`](Self::save_bundle), with options.
    pub fn save_bundle_with(
        &self,
        bundle: &Bundle,
        path: impl AsRef<Path>,
        options: &SaveOptions,
    ) -> Result<()> {
        call!(self, tl_bundle_save(bundle, &c_path(path)?, options))
    }

    /// Reads a NumPy `.npy` file. One in Fortran order gives column-major strides.
    pub fn load_npy(&self, path: impl AsRef<Path>) -> Result<Tensor> {
        create!(self, tl_npy_load(&c_path(path)?, &load_options(0))).map(Tensor::new)
    }

    /// As [`load_npy`](Self::load_npy), but memory-maps the file.
    ///
    /// # Safety
    /// As for [`map_bundle`](Self::map_bundle).
    pub unsafe fn map_npy(&self, path: impl AsRef<Path>) -> Result<View<'static>> {
        let options = load_options(sys::TL_LOAD_MAP);
        Ok(View::new(create!(self, tl_npy_load(&c_path(path)?, &options))?, false))
    }

    /// Writes a NumPy `.npy` file. NumPy has no bf16, so that is an error.
    pub fn save_npy(&self, x: &TensorRef, path: impl AsRef<Path>) -> Result<()> {
        self.save_npy_with(x, path, &SaveOptions::new())
    }

    /// [`save_npy`](Self::save_npy), with options.
    pub fn save_npy_with(
        &self,
        x: &TensorRef,
        path: impl AsRef<Path>,
        options: &SaveOptions,
    ) -> Result<()> {
        call!(self, tl_npy_save(x, &c_path(path)?, options))
    }
}
