//! The library's limits. Passing one gives [`ErrorKind::Limit`](crate::ErrorKind::Limit).

macro_rules! limits {
    ($($(#[$doc:meta])* $name:ident = $constant:ident,)*) => {
        $($(#[$doc])* pub const $name: usize = crate::sys::$constant as usize;)*
    };
}

limits! {
    /// The most axes in a tensor.
    MAX_RANK = TL_MAX_RANK,
    /// The most threads in a context.
    MAX_THREADS = TL_MAX_THREADS,
    /// One more than the highest CPU number in a list.
    MAX_CPUS = TL_MAX_CPUS,
    /// The most stacked layers in an LSTM or GRU.
    MAX_RNN_LAYERS = TL_MAX_RNN_LAYERS,
    /// The most bytes in a file's header, or in the index file of a sharded checkpoint.
    MAX_HEADER_BYTES = TL_MAX_HEADER_BYTES,
    /// The most levels of nesting in a file's JSON.
    MAX_JSON_DEPTH = TL_MAX_JSON_DEPTH,
    /// The most bytes in the name of a namespace.
    MAX_NAMESPACE = TL_MAX_NAMESPACE,
    /// The most bytes in a shared name.
    MAX_SHARED_NAME = TL_MAX_SHARED_NAME,
    /// The most parties of a barrier, producers or consumers of a queue, and workers of a loader.
    MAX_PARTICIPANTS = TL_MAX_PARTICIPANTS,
    /// The highest limit of a semaphore.
    MAX_PERMITS = TL_MAX_PERMITS,
    /// The most slots in a queue or loader.
    MAX_SLOTS = TL_MAX_SLOTS,
}
