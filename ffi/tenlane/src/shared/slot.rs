//! Slots: sets of named tensors in shared memory that one holder at a time uses in place.

use std::ffi::CString;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::{fmt, ptr, thread};

use crate::ffi::{Owned, c_text, narrow, rust_text, wide};
use crate::{Context, DType, Error, ErrorKind, Number, Result, View, ViewMut, sys};

handles!(tl_slot => tl_slot_destroy);

/// Describes one tensor of a queue's message, a dataset's sample or a segment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field {
    /// The tensor's name.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// The size of each axis. That of a padded or packed field's first axis is 0 here.
    pub shape: Vec<usize>,
    collation: Collation,
}

/// How a loader puts the samples of a field together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Collation {
    Stacked,
    /// With the bits of this `f64`.
    Padded(u64),
    Packed,
}

impl Field {
    /// Describes a tensor.
    pub fn new(name: impl Into<String>, dtype: DType, shape: &[usize]) -> Self {
        Self { name: name.into(), dtype, shape: shape.into(), collation: Collation::Stacked }
    }

    /// For a dataset: a tensor of shape `[length, ..step]`, where each sample
    /// [sets its length](Slot::set_length). A batch is `[samples, longest, ..step]`, with
    /// `pad_value` after each shorter sample, and has their [`lengths`](crate::Batch::lengths).
    #[doc(alias = "pad_sequence")]
    pub fn padded(name: impl Into<String>, dtype: DType, step: &[usize], pad_value: f64) -> Self {
        Self {
            collation: Collation::Padded(pad_value.to_bits()),
            ..Self::packed(name, dtype, step)
        }
    }

    /// The same with no padding. A batch is `[total, ..step]`, with its samples end to end at their
    /// [`offsets`](crate::Batch::offsets).
    pub fn packed(name: impl Into<String>, dtype: DType, step: &[usize]) -> Self {
        Self { collation: Collation::Packed, ..Self::new(name, dtype, &[&[0], step].concat()) }
    }

    pub(super) fn pad_value(&self) -> f64 {
        if let Collation::Padded(bits) = self.collation { f64::from_bits(bits) } else { 0.0 }
    }

    fn raw_size(&self, axis: usize) -> i64 {
        match (axis, self.collation) {
            (0, Collation::Padded(_)) => sys::TL_PADDED.into(),
            (0, Collation::Packed) => sys::TL_PACKED.into(),
            _ => self.shape.get(axis).copied().map_or(0, wide),
        }
    }

    /// `None` for a dtype that this release lacks.
    ///
    /// # Safety
    /// The name is null or a live C string.
    pub(super) unsafe fn from_raw(raw: &sys::tl_field) -> Option<Self> {
        // SAFETY: the caller's promise.
        let name = unsafe { rust_text(raw.name) }.unwrap_or_default().into();
        let sizes = raw.shape.iter().take(raw.rank as usize);
        let shape = sizes.map(|&size| size.max(0) as usize).collect();
        let collation = match raw.shape[0].try_into() {
            Ok(sys::TL_PADDED) => Collation::Padded(0),
            Ok(sys::TL_PACKED) => Collation::Packed,
            _ => Collation::Stacked,
        };
        Some(Self { name, dtype: DType::from_raw(raw.dtype)?, shape, collation })
    }
}

/// Fields as C takes them, with the names that they point at.
pub(super) struct RawFields {
    fields: Vec<sys::tl_field>,
    _names: Vec<CString>,
}

arguments! {
    |raw: &RawFields| -> *const sys::tl_field { raw.fields.as_ptr() }
}

impl RawFields {
    pub(super) fn new(fields: &[Field]) -> Result<Self> {
        let names = fields.iter().map(|field| c_text(&field.name)).collect::<Result<Vec<_>>>()?;
        let raw = |(field, name): (&Field, &CString)| sys::tl_field {
            name: name.as_ptr(),
            dtype: field.dtype as u32,
            rank: narrow(field.shape.len()),
            shape: std::array::from_fn(|axis| field.raw_size(axis)),
        };
        Ok(Self { fields: fields.iter().zip(&names).map(raw).collect(), _names: names })
    }
}

/// The named tensors of a message, batch or sample. They are in shared memory, but the slot's
/// holder has exclusive access, so they can be borrowed as slices. They cannot outlive the slot.
// Being unsized, the type cannot be swapped out from under the handle that holds the memory.
#[repr(transparent)]
pub struct Slot([Entry]);

pub(super) struct Entry {
    /// This and the tensor are lent out only for as long as the `Slot` is borrowed.
    name: &'static str,
    tensor: ViewMut<'static>,
    slot: RawSlot,
}

/// The C handle that an entry is of.
#[derive(Clone, Copy)]
struct RawSlot(*mut sys::tl_slot);

// SAFETY: any thread may use a C slot, and this is used only through a `&mut Slot`.
unsafe impl Send for RawSlot {}
// SAFETY: as above.
unsafe impl Sync for RawSlot {}

impl Slot {
    /// The tensors of `slot`. They do not hold a reference count on it, so a view that is out of
    /// use but not yet dropped cannot make a commit fail.
    ///
    /// # Safety
    /// `slot` is live and the caller's alone for as long as the entries are used.
    #[inline]
    pub(super) unsafe fn entries(ctx: &Context, slot: *mut sys::tl_slot) -> Result<Vec<Entry>> {
        // SAFETY: the slot is live.
        let count = unsafe { sys::tl_slot_field_count(slot) };
        // Collecting into a `Result` is markedly slower for a small message.
        let mut entries = Vec::with_capacity(count);
        for index in 0..count {
            // SAFETY: the caller's promise.
            entries.push(unsafe { Self::entry(ctx, slot, index) }?);
        }
        Ok(entries)
    }

    /// # Safety
    /// As for [`entries`](Self::entries).
    #[inline]
    unsafe fn entry(ctx: &Context, slot: *mut sys::tl_slot, index: usize) -> Result<Entry> {
        // SAFETY: the slot is live, and so are its fields and the memory of its tensors.
        unsafe {
            let uncounted = ctx.insist(|ctx| {
                let mut raw = ptr::null_mut();
                ctx.check(sys::tl_slot_borrow(ctx.as_raw(), slot, index, &mut raw))?;
                Ok(Owned::from_raw(raw))
            })?;
            let name = rust_text((*sys::tl_slot_field(slot, index)).name).unwrap_or_default();
            Ok(Entry { name, tensor: ViewMut::new(uncounted, false), slot: RawSlot(slot) })
        }
    }

    fn new(entries: &[Entry]) -> &Self {
        // SAFETY: the type is a transparent wrapper of the slice.
        unsafe { &*(ptr::from_ref(entries) as *const Self) }
    }

    pub(super) fn new_mut(entries: &mut [Entry]) -> &mut Self {
        // SAFETY: the type is a transparent wrapper of the slice.
        unsafe { &mut *(ptr::from_mut(entries) as *mut Self) }
    }

    fn find(&self, name: &str) -> Result<usize> {
        self.names().position(|field| field == name).ok_or_else(|| {
            let names: Vec<_> = self.names().collect();
            Error::new(ErrorKind::NotFound, format!("no field is named {name:?}, only {names:?}"))
        })
    }

    /// The names of the fields.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|entry| entry.name)
    }

    /// A field, for reading.
    pub fn get(&self, name: &str) -> Result<View<'_>> {
        Ok(self.0[self.find(name)?].tensor.view())
    }

    /// A field, for writing.
    pub fn get_mut(&mut self, name: &str) -> Result<ViewMut<'_>> {
        Ok(self.0[self.find(name)?].tensor.view_mut())
    }

    /// Several different fields, for writing at the same time.
    pub fn get_disjoint_mut<const N: usize>(
        &mut self,
        names: [&str; N],
    ) -> Result<[ViewMut<'_>; N]> {
        let indices = names.iter().map(|name| self.find(name)).collect::<Result<Vec<_>>>()?;
        let mut all: Vec<_> =
            self.0.iter_mut().map(|entry| Some(entry.tensor.view_mut())).collect();
        let taken: Vec<_> = indices.into_iter().filter_map(|index| all[index].take()).collect();
        let repeated =
            |_| Error::new(ErrorKind::Argument, format!("{names:?} names a field twice"));
        taken.try_into().map_err(repeated)
    }

    /// For a sample that is being loaded: gives a [padded](Field::padded) or
    /// [packed](Field::packed) field that many zeroed steps, once. Until then it has none.
    pub fn set_length(&mut self, ctx: &Context, name: &str, length: usize) -> Result<()> {
        let (index, name) = (self.find(name)?, c_text(name)?);
        let slot = self.0[index].slot.0;
        // SAFETY: the slot is live and ours while `self` is borrowed, so no view of the old entry
        // is in use. C keeps the new steps until the sample's callback has returned.
        self.0[index] = unsafe {
            ctx.check(sys::tl_slot_set_length(ctx.as_raw(), slot, name.as_ptr(), wide(length)))?;
            Self::entry(ctx, slot, index)?
        };
        Ok(())
    }

    /// A field's elements. `T` must be its dtype.
    pub fn slice<T: Number>(&self, name: &str) -> Result<&[T]> {
        self.0[self.find(name)?].tensor.as_slice()
    }

    /// A field's elements, for writing. `T` must be its dtype.
    pub fn slice_mut<T: Number>(&mut self, name: &str) -> Result<&mut [T]> {
        self.0[self.find(name)?].tensor.as_mut_slice()
    }
}

impl fmt::Debug for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.0.iter().map(|entry| (entry.name, &entry.tensor))).finish()
    }
}

/// A slot and its tensors, which are released together.
pub(super) struct HeldSlot {
    entries: Vec<Entry>,
    /// Destroyed by `drop`.
    pub(super) handle: ManuallyDrop<Owned<sys::tl_slot>>,
    pub(super) on_drop: OnDrop,
}

/// What dropping a slot does to the message in it, if it was popped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnDrop {
    Finish,
    FinishUnlessPanicking,
    Reject,
}

impl HeldSlot {
    #[inline]
    pub(super) fn new(ctx: &Context, handle: Owned<sys::tl_slot>) -> Result<Self> {
        let handle = ManuallyDrop::new(handle);
        // A failure here must not finish a message that no one has seen.
        let mut held = Self { entries: Vec::new(), handle, on_drop: OnDrop::Reject };
        // SAFETY: the entries are kept beside the handle, and are reached only through it.
        held.entries = unsafe { Slot::entries(ctx, held.handle.0.as_ptr()) }?;
        held.on_drop = OnDrop::Finish;
        Ok(held)
    }
}

impl Drop for HeldSlot {
    fn drop(&mut self) {
        self.entries.clear();
        let failed = match self.on_drop {
            OnDrop::Finish => false,
            OnDrop::FinishUnlessPanicking => thread::panicking(),
            OnDrop::Reject => true,
        };
        let destroy = if failed { sys::tl_slot_reject } else { sys::tl_slot_destroy };
        // SAFETY: this value owns the handle, and nothing uses it or its entries again.
        unsafe { destroy(self.handle.0.as_ptr()) }
    }
}

impl Deref for HeldSlot {
    type Target = Slot;
    fn deref(&self) -> &Slot {
        Slot::new(&self.entries)
    }
}

impl DerefMut for HeldSlot {
    fn deref_mut(&mut self) -> &mut Slot {
        Slot::new_mut(&mut self.entries)
    }
}

/// Declares a wrapper of a [`HeldSlot`] that dereferences to its [`Slot`].
macro_rules! held_slot {
    ($(#[$meta:meta])* $name:ident) => {
        $(#[$meta])*
        pub struct $name($crate::shared::slot::HeldSlot);

        impl std::ops::Deref for $name {
            type Target = $crate::Slot;
            fn deref(&self) -> &$crate::Slot {
                &self.0
            }
        }

        impl std::ops::DerefMut for $name {
            fn deref_mut(&mut self) -> &mut $crate::Slot {
                &mut self.0
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($name)).field(&&*self.0).finish()
            }
        }
    };
}

pub(super) use held_slot;
