//! Link prediction on a temporal graph, in the manner of TGN (Rossi et al., 2020), with the processes
//! of DistTGL (Zhou et al., 2023).
//!
//! [`Edges`] come from [`read_jodie`] or [`planted`], and become a [`Graph`]. A [`Team`] shares that
//! with trainer processes, which each run the [`Model`] on their part of a batch. A daemon process
//! reads and writes the node memory for them.

mod daemon;
mod edges;
mod export;
mod jodie;
mod metric;
mod model;
mod planted;
mod team;
mod trainer;

pub use daemon::serve_memory;
pub use edges::{Edges, Graph};
pub use export::export;
pub use jodie::read_jodie;
pub use metric::average_precision;
pub use model::Model;
pub use planted::planted;
pub use team::{Scores, Settings, Team};
pub use trainer::train;
