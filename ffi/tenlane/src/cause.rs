//! Converts users' errors and panics to text, which is how they cross to another thread or process.

use std::any::TypeId;
use std::error::Error;
use std::fmt::Display;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, iter, mem, ptr};

use crate::BoxError;

/// The error and each of its sources, except those whose text it already shows.
pub(crate) fn chain(error: &dyn Error) -> String {
    /// Bounds the loop, since a `source` chain can be a cycle.
    const MAX_SOURCES: usize = 64;
    let sources = iter::successors(error.source(), |&source| source.source());
    sources.take(MAX_SOURCES).fold(error.to_string(), |text, source| {
        let cause = source.to_string();
        if text.ends_with(&cause) { text } else { format!("{text}: {cause}") }
    })
}

/// Whether `T` is `U`, ignoring lifetimes. `Any` can tell that only for a `'static` type.
fn is_type<T, U: 'static>() -> bool {
    trait Named {
        fn id(&self) -> TypeId
        where
            Self: 'static;
    }
    impl<T> Named for PhantomData<T> {
        fn id(&self) -> TypeId
        where
            Self: 'static,
        {
            TypeId::of::<T>()
        }
    }
    // SAFETY: the marker has no data that could dangle, and an id does not depend on lifetimes.
    let marker = unsafe { mem::transmute::<&dyn Named, &(dyn Named + 'static)>(&PhantomData::<T>) };
    marker.id() == TypeId::of::<U>()
}

/// Formats an error with its causes. The standard library's errors do not display their sources, so
/// those are walked. `anyhow` and similar crates display theirs with `{:#}`.
pub(crate) fn describe<E: Display>(error: E) -> String {
    /// # Safety
    /// The caller relies on no lifetime in `U`.
    unsafe fn view<E, U: 'static>(error: &E) -> Option<&U> {
        // SAFETY: the types differ at most in lifetimes.
        is_type::<E, U>().then(|| unsafe { &*ptr::from_ref(error).cast() })
    }
    // SAFETY: the error is only read, and only while it is borrowed here.
    let standard = unsafe {
        (view::<E, BoxError>(&error).map(|boxed| &**boxed as &dyn Error))
            .or_else(|| view::<E, &BoxError>(&error).map(|boxed| &***boxed as _))
            .or_else(|| view::<E, Box<dyn Error>>(&error).map(|boxed| &**boxed))
            .or_else(|| view::<E, Box<dyn Error + Send>>(&error).map(|boxed| &**boxed as _))
            .or_else(|| view::<E, io::Error>(&error).map(|error| error as _))
    };
    standard.map_or_else(|| format!("{error:#}"), chain)
}

/// Runs a user's code, and converts a panic to an error.
pub(crate) fn caught<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied());
        let cause = format!("panicked: {}", text.unwrap_or("with a value that is not text"));
        // The payload's destructor is user code too, and may panic. That second payload is leaked,
        // since its destructor could panic again.
        mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
        Err(cause)
    })
}

/// The text for a slot's error message. NULs are escaped, and a text that is too long loses its
/// middle, since the root cause is at the end.
pub(crate) fn as_note(text: &str) -> String {
    const NOTE_BYTES: usize = 400;
    const GAP: &str = " ... ";
    let text = text.replace('\0', "\\0");
    if text.len() <= NOTE_BYTES {
        return text;
    }
    let half = (NOTE_BYTES - GAP.len()) / 2;
    let is_boundary = |&at: &usize| text.is_char_boundary(at);
    let head = (0..=half).rfind(is_boundary).unwrap_or(0);
    let tail = (text.len() - half..text.len()).find(is_boundary).unwrap_or(text.len());
    [&text[..head], GAP, &text[tail..]].concat()
}
