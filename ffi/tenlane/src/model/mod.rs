//! ONNX models: loading, describing and sharing them.

mod port;
mod profile;
mod run;

use std::ffi::CString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use port::{Dimension, Port};
pub use profile::{NodeProfile, NodeProfileEntry};
pub use run::{ModelOutputs, ModelRun};

use crate::ffi::{Owned, c_path, c_text, rust_text};
use crate::{Bundle, Context, Result, SharedName, sys};

handles!(tl_model => tl_model_destroy);

/// An ONNX model, optimised and packed for this CPU. It is immutable: any number of threads may run
/// it at once, each on its own [`Context`]. A clone shares the weights.
///
/// ```
/// # use tenlane::*;
/// # let ctx = Context::new()?;
/// # let path = std::env::temp_dir().join(Runtime::isolated()?.namespace());
/// # std::fs::write(&path, b"\x08\x08:)\n\x0c\n\x01x\x12\x01y\"\x04Relu\
/// #   Z\x14\n\x01x\x12\x0f\n\r\x08\x01\x12\t\n\x03\x12\x01n\n\x02\x08\x02b\x03\n\x01yB\x02\x10\x11")?;
/// let model = Model::load(&ctx, &path)?;
/// assert_eq!(model.inputs()[0].to_string(), "x: f32 [n, 2]");
/// let outputs = model.run(&ctx, &[("x", &ctx.tensor(&[1, 2], &[-1.0f32, 3.0])?)])?;
/// assert_eq!(outputs.get("y")?.as_slice::<f32>()?, [0.0, 3.0]);
/// # std::fs::remove_file(path)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Model(Arc<Loaded>);

struct Loaded {
    handle: Owned<sys::tl_model>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

arguments! {
    |model: &Model| -> *const sys::tl_model { model.as_raw() }
}

/// How often a model uses one operator, from [`Model::operators`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OperatorCount<'a> {
    /// Its name, after its domain unless that is the standard one: `com.microsoft.Gelu`.
    pub name: &'a str,
    /// Its nodes in the file, with subgraphs, once functions are expanded.
    pub loaded: u64,
    /// Its nodes after the optimisation passes, which make those of the domain `tenlane`.
    pub optimized: u64,
}

/// Options for loading a [`Model`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ModelOptions {
    flags: Flags,
    skipped_passes: Vec<String>,
    data_folder: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Flags {
    flags: u64,
}

impl ModelOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        flags {}
        flags {
            /// Leaves out every pass but `mend_atan2`, which is no optimisation.
            no_passes = TL_MODEL_NO_PASSES,
            /// Makes a constant, which can be folded and packed, of each input that has a default.
            /// Otherwise that happens only if those defaults are the model's weights.
            freeze_defaults = TL_MODEL_FREEZE_DEFAULTS,
            /// Keeps each input that has a default, even if those are the weights.
            keep_defaults = TL_MODEL_KEEP_DEFAULTS,
        }
    }

    /// Leaves out one more optimisation pass.
    pub fn skip_pass(mut self, name: &str) -> Self {
        self.skipped_passes.push(name.to_owned());
        self
    }

    /// The folder that holds external data. The default is the file's own, and a model that is
    /// loaded from bytes then has none.
    pub fn data_folder(mut self, folder: impl AsRef<Path>) -> Self {
        self.data_folder = Some(folder.as_ref().to_owned());
        self
    }

    fn to_c(&self) -> Result<RawOptions> {
        let skipped_passes = c_text(self.skipped_passes.join(","))?;
        let data_folder = self.data_folder.as_ref().map(c_path).transpose()?;
        let raw = sys::tl_model_options {
            flags: self.flags.flags,
            skip_passes: skipped_passes.as_ptr(),
            data_folder: data_folder.as_ref().map_or(std::ptr::null(), |folder| folder.as_ptr()),
            ..Default::default()
        };
        Ok(RawOptions { raw, _texts: (skipped_passes, data_folder) })
    }
}

/// The C options, with the strings that they point at.
struct RawOptions {
    raw: sys::tl_model_options,
    _texts: (CString, Option<CString>),
}

arguments! {
    |options: &RawOptions| -> *const sys::tl_model_options { &options.raw }
}

impl Model {
    fn wrap(handle: Owned<sys::tl_model>) -> Self {
        // SAFETY: each index is below the count, and a port lasts as long as the model.
        let port = |raw: *const sys::tl_model_port| unsafe { Port::from_raw(&*raw) };
        let inputs = 0..c!(tl_model_input_count(&handle));
        let inputs = inputs.map(|index| port(c!(tl_model_input_at(&handle, index)))).collect();
        let outputs = 0..c!(tl_model_output_count(&handle));
        let outputs = outputs.map(|index| port(c!(tl_model_output_at(&handle, index)))).collect();
        Self(Arc::new(Loaded { handle, inputs, outputs }))
    }

    /// Loads an ONNX file. A model that cannot be run gives
    /// [`Unsupported`](crate::ErrorKind::Unsupported), with one message that lists every missing
    /// operator and dtype.
    pub fn load(ctx: &Context, path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(ctx, path, &ModelOptions::new())
    }

    /// [`load`](Self::load), with options.
    pub fn load_with(
        ctx: &Context,
        path: impl AsRef<Path>,
        options: &ModelOptions,
    ) -> Result<Self> {
        let (path, options) = (c_path(path)?, options.to_c()?);
        create!(ctx, tl_model_load(&path, &options)).map(Self::wrap)
    }

    /// Loads the bytes of an ONNX file, such as those of `include_bytes!`.
    pub fn from_bytes(ctx: &Context, bytes: &[u8]) -> Result<Self> {
        Self::from_bytes_with(ctx, bytes, &ModelOptions::new())
    }

    /// [`from_bytes`](Self::from_bytes), with options.
    pub fn from_bytes_with(ctx: &Context, bytes: &[u8], options: &ModelOptions) -> Result<Self> {
        let (options, data, mut out) =
            (options.to_c()?, bytes.as_ptr().cast(), std::ptr::null_mut());
        // SAFETY: the bytes and the options outlive the call, and the model keeps neither.
        ctx.check(unsafe {
            sys::tl_model_load_bytes(ctx.as_raw(), data, bytes.len(), &options.raw, &mut out)
        })?;
        // SAFETY: the call succeeded, so this is a new handle.
        Ok(Self::wrap(unsafe { Owned::from_raw(out) }))
    }

    /// The inputs, in the file's order.
    pub fn inputs(&self) -> &[Port] {
        &self.0.inputs
    }

    /// The outputs, in the file's order.
    pub fn outputs(&self) -> &[Port] {
        &self.0.outputs
    }

    /// The metadata under `key`.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        let text = c!(tl_model_metadata(self, &c_text(key).ok()?));
        // SAFETY: the text is null, or lasts as long as the model.
        unsafe { rust_text(text) }
    }

    /// The keys of the metadata.
    pub fn metadata_keys(&self) -> impl Iterator<Item = &str> {
        (0..).map_while(move |index: usize| {
            let key = c!(tl_model_metadata_key(self, index));
            // SAFETY: the text is null, or lasts as long as the model.
            unsafe { rust_text(key) }
        })
    }

    /// The operators that it uses, in order of first use.
    pub fn operators(&self) -> impl Iterator<Item = OperatorCount<'_>> {
        (0..).map_while(move |index: usize| {
            let raw = c!(tl_model_operator_at(self, index));
            // SAFETY: the entry is null, or lasts with its name as long as the model.
            let (raw, name) = unsafe { raw.as_ref().map(|raw| (raw, rust_text(raw.name))) }?;
            Some(OperatorCount { name: name?, loaded: raw.loaded, optimized: raw.optimized })
        })
    }

    /// Copies the model, packed, into one new segment, and returns that as [`open`](Self::open)
    /// would. Keep it for as long as others should find the name, and drop this one.
    pub fn share<'n>(&self, ctx: &Context, name: impl Into<SharedName<'n>>) -> Result<Self> {
        let name = name.into();
        create!(ctx, tl_model_share(&name.text()?, self, &name)).map(Self::wrap)
    }

    /// Opens a shared model with no copy of its weights. One that was packed by another release, or
    /// for another instruction set, gives [`Version`](crate::ErrorKind::Version).
    pub fn open<'n>(ctx: &Context, name: impl Into<SharedName<'n>>) -> Result<Self> {
        let name = name.into();
        create!(ctx, tl_model_open(&name.text()?, &name)).map(Self::wrap)
    }

    /// The model as a bundle, with no copy of its weights. It can be shared, but not saved.
    pub fn packed(&self, ctx: &Context) -> Result<Bundle> {
        Bundle::wrap(ctx, create!(ctx, tl_model_packed(self))?)
    }

    /// The model of a bundle from [`packed`](Self::packed), with no copy.
    pub fn from_packed(ctx: &Context, packed: &Bundle) -> Result<Self> {
        create!(ctx, tl_model_from_packed(packed)).map(Self::wrap)
    }

    /// The C handle. The model still owns it.
    pub fn as_raw(&self) -> *const sys::tl_model {
        self.0.handle.0.as_ptr()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts = |ports: &[Port]| ports.iter().map(Port::to_string).collect::<Vec<_>>();
        f.debug_struct("Model")
            .field("inputs", &texts(self.inputs()))
            .field("outputs", &texts(self.outputs()))
            .finish_non_exhaustive()
    }
}
