//! Where a loader is in its epochs, as a value that can be saved.

use crate::sys;

/// The batch that a [`Loader`](crate::Loader) gives next, and the settings that decide what is in
/// it. [`seek`](crate::Loader::seek) returns there, in this process or a later one.
#[derive(Clone, Copy, Debug)]
pub struct LoaderPosition(pub(crate) sys::tl_loader_position);

arguments! {
    |position: &LoaderPosition| -> *const sys::tl_loader_position { &position.0 }
    |position: &mut LoaderPosition| -> *mut sys::tl_loader_position { &mut position.0 }
}

impl LoaderPosition {
    /// The epoch that was last started, or 0 before any.
    pub fn epoch(&self) -> u64 {
        self.0.epoch
    }

    /// The number of the next batch in that epoch, from 0.
    pub fn batch(&self) -> u64 {
        self.0.batch
    }

    /// The C struct, whose numbers are all that there is to store.
    pub fn to_raw(self) -> sys::tl_loader_position {
        self.0
    }

    /// The position that [`to_raw`](Self::to_raw) described. Its `size` is ignored.
    pub fn from_raw(raw: sys::tl_loader_position) -> Self {
        Self(sys::tl_loader_position { size: size_of_val(&raw), ..raw })
    }

    fn numbers(&self) -> [[u64; 5]; 2] {
        let raw = &self.0;
        [
            [raw.epoch, raw.batch, raw.seed, raw.samples, raw.batch_size],
            [raw.world_size, raw.flags, raw.order, raw.shards, raw.rank],
        ]
    }
}

impl PartialEq for LoaderPosition {
    fn eq(&self, other: &Self) -> bool {
        self.numbers() == other.numbers()
    }
}

impl Eq for LoaderPosition {}
