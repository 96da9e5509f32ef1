//! Runs a function in another process.
//!
//! Safe code never forks. A worker is a new process of the current executable. It calls a named
//! `fn`, passing a context in the parent's namespace and the bytes that the parent gave. The
//! program lists those functions with [`serve`] at the top of `main`, or with [`test_workers!`]
//! among its tests.
//!
//! A function that returns an error or panics counts as a death, even though it has dropped its
//! handles by then: in each board that it published to, each queue that it joined, and each barrier
//! or queue with an expected count that it opened, through its context.
//!
//! ```standalone_crate
//! use tenlane::{Context, Result, Runtime, worker};
//!
//! fn take_ticket(ctx: &Context, args: &[u8]) -> Result<String> {
//!     let tickets = ctx.open_shared("tickets")?;
//!     let ticket = ctx.atomic::<i64>(&tickets, 0).fetch_add(1)?;
//!     Ok(format!("{} took {ticket}", String::from_utf8_lossy(args)))
//! }
//!
//! fn main() -> Result<()> {
//!     worker::serve(take_ticket);
//!
//!     let ctx = Runtime::isolated()?.context().build()?;
//!     let _tickets = ctx.share("tickets", &ctx.tensor(&[], &[6i64])?)?;
//!     let worker = ctx.runtime().worker(take_ticket).args("first").spawn()?;
//!     assert_eq!(worker.join()?, b"first took 6");
//!     Ok(())
//! }
//! ```
//!
//! [`test_workers!`]: crate::test_workers

mod child;
mod interrupt;
mod leaving;
mod orphan;
mod parent;
mod wire;

use std::any::{TypeId, type_name};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

pub use child::serve;
pub use parent::{Worker, WorkerBuilder};

use crate::Loadable;

/// What a worker's function may return: `()`, or bytes or text for [`Worker::join`]. A function
/// that returns a [dataset](Loadable) is a constructor for
/// [`on_processes`](crate::LoaderBuilder::on_processes).
#[expect(private_bounds, reason = "sealed")]
pub trait Output: sealed::Output {}

mod sealed {
    pub(crate) enum Value {
        Reply(Vec<u8>),
        Dataset(crate::shared::Samples),
    }

    pub(crate) trait Output {
        fn into_value(self) -> Value;
    }
}

macro_rules! replies {
    ($($type:ty: $bytes:expr),*) => {$(
        impl Output for $type {}
        impl sealed::Output for $type {
            fn into_value(self) -> sealed::Value {
                sealed::Value::Reply($bytes(self))
            }
        }
    )*};
}

replies!((): |()| Vec::new(), Vec<u8>: Vec::from, String: String::into_bytes);

impl<D: Loadable> Output for D {}
impl<D: Loadable> sealed::Output for D {
    fn into_value(self) -> sealed::Value {
        sealed::Value::Dataset(self.into_samples())
    }
}

/// Lists the functions that the tests of this binary run in [workers](crate::worker).
///
/// A test binary's `main` belongs to the test harness, so this macro declares an ignored test as
/// the workers' entry point. It works under `cargo test` and `cargo nextest`. Each module may have
/// one list.
///
/// ```
/// fn count_threads(ctx: &tenlane::Context, _: &[u8]) -> tenlane::Result<String> {
///     Ok(ctx.threads().to_string())
/// }
///
/// tenlane::test_workers!(count_threads);
/// ```
#[macro_export]
macro_rules! test_workers {
    ($($function:path),+ $(,)?) => {
        #[test]
        #[ignore = "not a test: worker processes start here"]
        fn tenlane_worker_entry() {
            $($crate::worker::serve($function);)+
        }
    };
}

/// Identifies a function between parent and worker, which are the same binary. The name is not
/// unique: functions in sibling blocks share one, as do those of two versions of a crate.
#[derive(Clone, Copy, Debug)]
struct FunctionId {
    name: &'static str,
    hash: u64,
}

impl FunctionId {
    fn of<F: 'static>() -> Self {
        const { assert!(size_of::<F>() == 0, "a worker runs a named `fn`, not a pointer or closure") };
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(TypeId::of::<F>());
        Self { name: type_name::<F>(), hash }
    }

    fn is_closure(&self) -> bool {
        self.name.ends_with("{{closure}}")
    }
}
