//! Gather and scatter: reading and accumulating at positions given by an index tensor.

use crate::{Context, TensorRef};

/// # Indexing
///
/// Indices may have any integer dtype. One that is negative or past the end is an error.
impl Context {
    operations! {
        /// `torch.index_select`: the positions `indices` of `axis`, in their order.
        fn index_select, index_select_into(x: &TensorRef, axis: i32, indices: &TensorRef)
            = tl_index_select(x, axis, indices);
        /// `F.embedding`: rows of a `[V, D]` table. `indices` of shape `[...]` give `[..., D]`.
        fn embedding, embedding_into(table: &TensorRef, indices: &TensorRef)
            = tl_embedding(table, indices);
        /// `torch.gather`. Along axis 0, `result[i][j] = x[indices[i][j]][j]`, and so on.
        #[doc(alias = "take_along_dim")]
        fn gather, gather_into(x: &TensorRef, axis: i32, indices: &TensorRef)
            = tl_gather(x, axis, indices);
        /// `torch.scatter_add`: `x` with, along axis 0, `result[indices[i][j]][j] += source[i][j]`.
        #[doc(alias = "index_add")]
        fn scatter_add, scatter_add_into, scatter_add_assign(
            x: &TensorRef, axis: i32, indices: &TensorRef, source: &TensorRef
        ) = tl_scatter_add(x, axis, indices, source);
    }
}
