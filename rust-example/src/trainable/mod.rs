//! Models made of modules, which can be trained. Their parameters have PyTorch's names, so what
//! they save loads there, and as the prepared [`models`](crate::models).

pub mod bert;
pub mod digits;
