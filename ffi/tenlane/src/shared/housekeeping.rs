//! Listing segments, and removing the stale ones that killed processes left.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Field;
use crate::ffi::{Owned, c_text, rust_text};
use crate::{BlockFormat, Context, Result, sys};

handles!(tl_listing => tl_listing_destroy);

codes! {
    /// What a segment holds.
    SegmentKind {
        /// A [`SharedTensor`](crate::SharedTensor).
        Tensor = TL_SEGMENT_TENSOR,
        /// A shared [`Bundle`](crate::Bundle).
        Bundle = TL_SEGMENT_BUNDLE,
        /// A [`Mutex`](crate::Mutex).
        Mutex = TL_SEGMENT_MUTEX,
        /// A [`Semaphore`](crate::Semaphore).
        Semaphore = TL_SEGMENT_SEMAPHORE,
        /// A [`Barrier`](crate::Barrier).
        Barrier = TL_SEGMENT_BARRIER,
        /// A [`Queue`](crate::Queue).
        Queue = TL_SEGMENT_QUEUE,
        /// A [`Loader`](crate::Loader).
        Loader = TL_SEGMENT_LOADER,
        /// A [`Board`](crate::Board).
        Board = TL_SEGMENT_BOARD,
        /// A [`WritableBundle`](crate::WritableBundle).
        WritableBundle = TL_SEGMENT_WRITABLE_BUNDLE,
        /// A [`Group`](crate::Group).
        Group = TL_SEGMENT_GROUP,
    }
}

codes! {
    /// Why a segment is still there.
    SegmentState {
        /// It has a holder, or is of an unknown format version and so is left alone.
        Live = TL_SEGMENT_LIVE,
        /// Its last holder died. Sweeping, or using its name, removes it.
        Stale = TL_SEGMENT_STALE,
        /// It stays until it is unlinked.
        Persistent = TL_SEGMENT_PERSISTENT,
    }
}

display_by_name!(SegmentKind = tl_segment_kind_name, SegmentState = tl_segment_state_name);

/// Which namespaces to list or sweep. Only this user's segments are ever included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Namespaces {
    /// Those of the runtime's namespace.
    Own,
    /// Those of every namespace.
    All,
}

arguments! {
    |namespaces: Namespaces| -> u64 {
        if namespaces == Namespaces::All { sys::TL_ALL_NAMESPACES.into() } else { 0 }
    }
}

/// A snapshot of a segment's description.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SegmentInfo {
    /// The name, as it was given. It may hold any character, so escape it before printing.
    pub name: String,
    /// The namespace, likewise.
    pub namespace: String,
    /// The file's name in the shared directory.
    pub file: String,
    /// What it holds, or `None` if it is damaged or of an unknown format version.
    pub kind: Option<SegmentKind>,
    /// Why it is still there.
    pub state: SegmentState,
    /// The version of the segment format that it was written in.
    pub format_version: u32,
    /// The id of the process that created it, in that process's own pid namespace.
    pub creator: u32,
    /// When it was created.
    pub created_at: SystemTime,
    /// The size of the file.
    pub bytes: u64,
    /// A semaphore's limit, or the number of parties, ranks, readers or slots.
    pub capacity: u64,
    /// Its tensors: for a loader, those of one sample. A shared tensor has one, with no name.
    pub fields: Vec<Field>,
    /// Each field's block format. Where there is one, the field describes blocks.
    pub block_formats: Vec<Option<BlockFormat>>,
}

/// # Housekeeping
///
/// Listing or inspecting a segment does not make the caller its holder.
impl Context {
    /// Lists segments, sorted by file name.
    pub fn list_shared(&self, namespaces: Namespaces) -> Result<Vec<SegmentInfo>> {
        create!(self, tl_shared_list(namespaces)).map(segments)
    }

    /// Describes one segment, stale or not.
    pub fn inspect_shared(&self, name: &str) -> Result<SegmentInfo> {
        Ok(segments(create!(self, tl_shared_inspect(&c_text(name)?))?).remove(0))
    }

    /// Removes stale segments, and lists them.
    pub fn sweep_shared(&self, namespaces: Namespaces) -> Result<Vec<SegmentInfo>> {
        create!(self, tl_shared_sweep(namespaces)).map(segments)
    }
}

fn segments(listing: Owned<sys::tl_listing>) -> Vec<SegmentInfo> {
    // SAFETY: each index is in range, and all that a segment points at lives as the listing does.
    let segment = |index| unsafe {
        let raw = &*sys::tl_listing_get(listing.0.as_ptr(), index);
        let text = |text| rust_text(text).unwrap_or_default().to_owned();
        let age = Duration::from_secs(raw.created_at.try_into().unwrap_or(0));
        let field = |index| Field::from_raw(&*raw.fields.add(index));
        let format = |index| match raw.block_formats.is_null() {
            true => None,
            false => BlockFormat::from_raw(*raw.block_formats.add(index)),
        };
        SegmentInfo {
            name: text(raw.name),
            namespace: text(raw.shared_namespace),
            file: text(raw.file),
            kind: SegmentKind::from_raw(raw.kind),
            state: SegmentState::from_raw(raw.state).unwrap_or(SegmentState::Live),
            format_version: raw.format_version,
            creator: raw.creator,
            created_at: UNIX_EPOCH.checked_add(age).unwrap_or(UNIX_EPOCH),
            bytes: raw.bytes,
            capacity: raw.capacity,
            fields: (0..raw.field_count).filter_map(field).collect(),
            block_formats: (0..raw.field_count).map(format).collect(),
        }
    };
    (0..c!(tl_listing_count(&listing))).map(segment).collect()
}
