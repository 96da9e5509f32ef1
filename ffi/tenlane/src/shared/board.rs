//! A board: versions of a bundle that writers publish and readers use in place.

use std::ops::Deref;
use std::time::Duration;

use super::futures::Watcher;
use super::{SharedName, Timeout, nanoseconds};
use crate::ffi::{Concurrent, Owned, narrow};
use crate::{Bundle, Context, Result, sys};

handles!(tl_board => tl_board_destroy);

/// Holds the latest version of a set of tensors, such as a policy's weights. No reader sees two
/// versions mixed, and no killed or stopped process blocks another.
///
/// ```
/// # use tenlane::*;
/// # let ctx = Runtime::isolated()?.context().build()?;
/// let policy = |bias: f32| Bundle::from_tensors(&ctx, &[("bias", &ctx.tensor(&[1], &[bias])?)]);
/// let board = Board::create(&ctx, "policy", &policy(0.0)?, 2, 1)?;
/// let old = board.latest(&ctx)?;
/// board.publish(&ctx, &policy(1.0)?)?;
///
/// let new = board.newer_than(&ctx, old.number(), FOREVER)?;
/// assert_eq!(old.get("bias")?.as_slice::<f32>()?, [0.0]);
/// assert_eq!(new.get("bias")?.as_slice::<f32>()?, [1.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct Board {
    /// Its thread uses the handle, so it is dropped first.
    pub(super) watcher: Watcher,
    pub(super) handle: Owned<sys::tl_board>,
}

impl Board {
    /// Creates a board whose version 1 is a copy of `first`, which fixes the names, dtypes and
    /// shapes of every version. Each has its own metadata, of up to
    /// [`metadata_bytes`](SharedName::metadata_bytes).
    ///
    /// Up to `readers` versions can be held, and `writers` published, at once. A reader that takes
    /// a new version before it drops the old one counts twice.
    pub fn create<'n>(
        ctx: &Context,
        name: impl Into<SharedName<'n>>,
        first: &Bundle,
        readers: usize,
        writers: usize,
    ) -> Result<Self> {
        let (name, readers, writers) = (name.into(), narrow(readers), narrow(writers));
        create!(ctx, tl_board_create(&name.text()?, first, readers, writers, &name)).map(Self::new)
    }

    fn new(handle: Owned<sys::tl_board>) -> Self {
        Self { watcher: Watcher::default(), handle }
    }

    open_by_name!(tl_board_open, Self::new);

    /// Makes the handle a publisher without publishing, so that readers learn of its death, or of
    /// its worker's failure, from now on. A writer calls it right after creating or opening.
    pub fn join(&self, ctx: &Context) -> Result<()> {
        call!(ctx, tl_board_join(Concurrent(&self.handle)))
    }

    /// Publishes a copy of `bundle` with its metadata, and returns its number. It never waits.
    pub fn publish(&self, ctx: &Context, bundle: &Bundle) -> Result<u64> {
        let mut number = 0;
        call!(ctx, tl_board_publish(Concurrent(&self.handle), bundle, &mut number)).map(|()| number)
    }

    /// Makes the latest version the last. It can still be read, but publishing and waiting for a
    /// newer one fail with [`Closed`](crate::ErrorKind::Closed).
    pub fn close(&self, ctx: &Context) -> Result<()> {
        call!(ctx, tl_board_close(Concurrent(&self.handle)))
    }

    /// The latest version, with no copy. It never waits.
    pub fn latest(&self, ctx: &Context) -> Result<Version> {
        self.newer_than(ctx, 0, Duration::ZERO)
    }

    /// Waits until the latest version's number is above `after`, and returns it with no copy.
    ///
    /// From the death of the last publisher until someone publishes or joins, a wait fails with
    /// [`PeerDied`](crate::ErrorKind::PeerDied). Creating the board does neither.
    pub fn newer_than(&self, ctx: &Context, after: u64, timeout: impl Timeout) -> Result<Version> {
        let (timeout, mut number) = (nanoseconds(timeout), 0);
        let pinned =
            create!(ctx, tl_board_read(Concurrent(&self.handle), after, timeout, &mut number))?;
        Ok(Version { number, bundle: Bundle::wrap(ctx, pinned)? })
    }

    /// The number of the latest version.
    pub fn latest_number(&self) -> u64 {
        c!(tl_board_version(&self.handle))
    }
}

/// One version of a [`Board`]'s bundle. It is pinned, and so cannot change, for as long as this or
/// any tensor from it lives.
#[derive(Debug)]
pub struct Version {
    number: u64,
    bundle: Bundle,
}

impl Version {
    /// The version's number. The first is 1.
    pub fn number(&self) -> u64 {
        self.number
    }
}

impl Deref for Version {
    type Target = Bundle;
    fn deref(&self) -> &Bundle {
        &self.bundle
    }
}
