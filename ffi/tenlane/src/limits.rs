//! The library's limits. Exceeding one gives [`ErrorKind::Limit`](crate::ErrorKind::Limit).

macro_rules! limits {
    ($($(#[$doc:meta])* $name:ident = $constant:ident,)*) => {
        $($(#[$doc])* pub const $name: usize = crate::sys::$constant as usize;)*
    };
}

limits! {
    /// The maximum number of axes (dimensions) of a tensor.
    MAX_RANK = TL_MAX_RANK,
    /// The maximum thread count of a context.
    MAX_THREADS = TL_MAX_THREADS,
    /// One more than the highest CPU number in a list.
    MAX_CPUS = TL_MAX_CPUS,
    /// The maximum number of stacked layers in an LSTM or GRU.
    MAX_RNN_LAYERS = TL_MAX_RNN_LAYERS,
    /// The maximum number of operands of an einsum.
    MAX_EINSUM_OPERANDS = TL_MAX_EINSUM_OPERANDS,
    /// The maximum size of a file's header, or of the index file of a sharded checkpoint.
    MAX_HEADER_BYTES = TL_MAX_HEADER_BYTES,
    /// The maximum nesting depth of a file's JSON.
    MAX_JSON_DEPTH = TL_MAX_JSON_DEPTH,
    /// The maximum number of nodes in an ONNX model, with its subgraphs, functions and their
    /// expansions.
    MAX_MODEL_NODES = TL_MAX_MODEL_NODES,
    /// The maximum depth to which its subgraphs and function calls nest.
    MAX_MODEL_DEPTH = TL_MAX_MODEL_DEPTH,
    /// The maximum length in bytes of a shared-memory namespace.
    MAX_NAMESPACE = TL_MAX_NAMESPACE,
    /// The maximum length in bytes of a shared-memory name.
    MAX_SHARED_NAME = TL_MAX_SHARED_NAME,
    /// The maximum number of parties of a barrier, ranks of a group, producers or consumers of a
    /// queue, and workers of a loader.
    MAX_PARTICIPANTS = TL_MAX_PARTICIPANTS,
    /// The maximum room for the metadata of a board's version.
    MAX_METADATA_BYTES = TL_MAX_METADATA_BYTES,
    /// The maximum limit of a semaphore.
    MAX_PERMITS = TL_MAX_PERMITS,
    /// The maximum number of slots in a queue or loader.
    MAX_SLOTS = TL_MAX_SLOTS,
    /// The maximum number of shards of a stream on each rank.
    MAX_SHARDS = TL_MAX_SHARDS,
}
