//! The profiler's table of nodes.

use std::fmt;
use std::time::Duration;

use crate::ffi::rust_text;
use crate::{Context, sys};

/// The time that a context has spent in each node of the models that it ran, from
/// [`Context::profile_by_node`]. It prints as a table.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeProfile(Vec<NodeProfileEntry>);

/// The totals for one node in a [`NodeProfile`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct NodeProfileEntry {
    /// The node's name, or else that of its first output.
    pub node: String,
    /// Its operator, as in [`Model::operators`](crate::Model::operators).
    pub operator: String,
    /// The number of times that it ran.
    pub calls: u64,
    /// Their total wall-clock time, without that of the nodes in its subgraphs.
    pub time: Duration,
    /// As in [`ProfileEntry`](crate::ProfileEntry).
    pub flops: f64,
    /// As in [`ProfileEntry`](crate::ProfileEntry): the last one that it ran.
    pub kernel: Option<&'static str>,
}

impl NodeProfile {
    /// The nodes that have run, sorted by descending time.
    pub fn entries(&self) -> &[NodeProfileEntry] {
        &self.0
    }

    /// The total time of all nodes.
    pub fn total(&self) -> Duration {
        self.0.iter().map(|entry| entry.time).sum()
    }
}

impl fmt::Display for NodeProfile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.0.iter().map(|entry| entry.operator.len()).fold(8, usize::max);
        let total = self.total().as_secs_f64().max(1e-9);
        write!(f, "{:width$}     calls          ms   share  node", "operator")?;
        self.0.iter().try_for_each(|NodeProfileEntry { node, operator, calls, time, .. }| {
            let (milliseconds, share) =
                (time.as_secs_f64() * 1e3, 100.0 * time.as_secs_f64() / total);
            let node = node.escape_debug();
            write!(f, "\n{operator:width$} {calls:9} {milliseconds:11.3} {share:6.1}%  {node}")
        })
    }
}

arguments! {
    |entry: &mut sys::tl_node_profile_entry| -> *mut sys::tl_node_profile_entry { entry }
}

/// # Profiling models
impl Context {
    /// The profile so far, by node. It is empty unless [one was started](Self::start_profile).
    pub fn profile_by_node(&self) -> NodeProfile {
        let entry = |index: usize| {
            let mut raw = sys::tl_node_profile_entry::default();
            c!(tl_profile_get_by_node(self, index, &mut raw)).then(|| {
                // SAFETY: the names last until the next call on this context, and are copied first.
                let text = |text| unsafe { rust_text(text) }.unwrap_or_default().to_owned();
                NodeProfileEntry {
                    node: text(raw.node),
                    operator: text(raw.operator_name),
                    calls: raw.calls,
                    time: Duration::from_nanos(raw.nanoseconds),
                    flops: raw.flops,
                    // SAFETY: the string is static, or the pointer is null.
                    kernel: unsafe { rust_text(raw.kernel) },
                }
            })
        };
        NodeProfile((0..).map_while(entry).collect())
    }
}
