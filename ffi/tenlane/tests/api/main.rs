//! The safe crate, used as a dependent would. The C suites test the arithmetic; these test that
//! each method reaches it with the right arguments, and what the crate adds of its own.

mod board;
mod bundles;
mod cancellation;
mod datasets;
mod delivery;
mod dlpack;
mod futures;
mod group;
mod interrupts;
mod layers;
mod loader;
#[cfg(feature = "onnx")]
mod models;
mod operations;
mod printing;
mod runtime;
mod scatter;
mod select;
mod shared;
mod signal;
mod soundness;
mod tensors;
#[cfg(feature = "train")]
mod train;
mod values;
mod workers;
mod writable;

use std::fmt::Debug;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tenlane::{Context, ErrorKind, Result, Runtime, Tensor, TensorRef};

/// Long enough for any wait that should succeed, on a loaded machine.
const PATIENCE: Duration = Duration::from_secs(120);

fn isolated() -> Context {
    Runtime::isolated().unwrap().context().build().unwrap()
}

fn floats(ctx: &Context, shape: &[usize], values: &[f32]) -> Tensor {
    ctx.tensor(shape, values).unwrap()
}

/// The elements of a tensor of any dtype.
fn values(ctx: &Context, x: &TensorRef) -> Vec<f64> {
    ctx.to_vec(&ctx.cast(x, tenlane::DType::F64).unwrap()).unwrap()
}

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.message().contains(words), "{error}");
}

/// An error that, as is the custom, shows its own text and not its source's.
#[derive(Debug)]
struct Layer(String, Option<Box<Layer>>);

impl std::fmt::Display for Layer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Layer {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.1.as_deref()?)
    }
}

/// `text`, caused by "cannot read", caused by "the disk is gone".
fn layered(text: &str) -> Layer {
    let over = |source, text: &str| Layer(text.into(), Some(Box::new(source)));
    over(over(Layer("the disk is gone".into(), None), "cannot read"), text)
}

/// A directory that goes with this value.
struct Scratch(PathBuf);

impl Scratch {
    fn new() -> Self {
        let unique = Runtime::isolated().unwrap().namespace().to_owned();
        let path = std::env::temp_dir().join(format!("tenlane-test-{unique}"));
        std::fs::create_dir(&path).unwrap();
        Self(path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        std::fs::remove_dir_all(&self.0).unwrap();
    }
}

/// A process that calls `exec` from a second thread, as an orphaned worker does, looks like a
/// zombie for a moment. It has ended only when no other thread is left.
fn is_running(id: impl std::fmt::Display) -> bool {
    match std::fs::read_to_string(format!("/proc/{id}/status")) {
        Ok(status) => !(status.contains("\nState:\tZ") && status.contains("\nThreads:\t1\n")),
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    }
}

fn assert_ends(id: &str) {
    let start = Instant::now();
    while is_running(id) {
        assert!(start.elapsed() < PATIENCE, "process {id} is still running");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Dies as a killed process does, with no destructor run.
fn die() -> ! {
    // SAFETY: the call has no preconditions.
    unsafe { libc::raise(libc::SIGKILL) };
    unreachable!()
}
