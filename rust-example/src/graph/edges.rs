//! A temporal graph of users and items, and the search for a node's latest edges.

use std::ops::Range;

use anyhow::ensure;
use tenlane::{Bundle, Context, DType, Result, Tensor, Value, View};

/// Edges from users to items, in the order of time.
pub struct Edges {
    /// Each edge's user, counted from 0.
    pub users: Vec<i64>,
    /// Each edge's item, counted from 0.
    pub items: Vec<i64>,
    /// Each edge's time, in any unit.
    pub times: Vec<f64>,
    /// `[edges, features]` of f32.
    pub features: Tensor,
}

/// Edges that are ready for training. The nodes are the users, and then the items.
pub struct Graph {
    /// All that [`Graph::from_bundle`] needs.
    pub bundle: Bundle,
    /// Each edge's first node.
    pub users: View<'static>,
    /// Each edge's second node.
    pub items: View<'static>,
    /// In units of the usual time between edges.
    pub times: View<'static>,
    /// With a mean of 0 and a variance of 1 over the training edges.
    pub features: View<'static>,
    /// The nodes that are items.
    pub item_nodes: Range<i64>,
    /// `node * edge count + edge` for both ends of each edge, sorted: each node's history in turn.
    keys: View<'static>,
    /// The node at the other end, for each key.
    partners: View<'static>,
    /// The position of each node's first key.
    starts: View<'static>,
}

/// Some of the latest edges of each of `n` nodes. Each value's shape starts with `[n, count]`.
pub struct Recent<'a> {
    /// False where the node has too few edges. The other values mean nothing there.
    pub exists: Value<'a>,
    pub partners: Value<'a>,
    pub edges: Value<'a>,
    pub ages: Value<'a>,
    /// The features of all the graph's edges.
    table: Value<'a>,
}

impl<'a> Recent<'a> {
    pub fn features(&self) -> Result<Value<'a>> {
        self.table.embedding(&self.edges)
    }

    /// Those of some of the nodes.
    pub fn slice(&self, nodes: Range<usize>) -> Result<Self> {
        let slice = |x: &Value<'a>| x.slice(0, nodes.clone());
        Ok(Self {
            exists: slice(&self.exists)?,
            partners: slice(&self.partners)?,
            edges: slice(&self.edges)?,
            ages: slice(&self.ages)?,
            table: self.table.clone(),
        })
    }
}

/// The edges for training, validation and test: the first 70%, the next 15% and the last 15%.
fn split(count: usize) -> [Range<usize>; 3] {
    let [validation, test] = [70, 85].map(|percent| count * percent / 100);
    [0..validation, validation..test, test..count]
}

impl Graph {
    /// With fewer, the test edges could not tell learning from luck.
    pub const MIN_EDGES: usize = 100;

    /// Scales the times and features, by the training edges alone, and indexes the histories.
    pub fn new(ctx: &Context, edges: Edges) -> anyhow::Result<Self> {
        let Edges { users, items, times, mut features } = edges;
        let (count, least) = (times.len(), Self::MIN_EDGES);
        ensure!(count >= least, "it has {count} edges, and training needs at least {least}");
        ensure!(times.is_sorted(), "its edges are not in the order of time");
        ensure!(items.iter().any(|&item| item != items[0]), "all its edges have the same item");
        let [training, ..] = split(count);

        let gaps = times[training.clone()].windows(2).map(|pair| pair[1] - pair[0]);
        let mut gaps = Vec::from_iter(gaps.filter(|&gap| gap > 0.0));
        ensure!(!gaps.is_empty(), "the first 70% of its edges all have the same time");
        gaps.sort_by(f64::total_cmp);
        let (first, last, unit) = (times[0], times[count - 1], gaps[gaps.len() / 2]);
        let span = ((last - first) / unit) as f32;
        ensure!(span.is_finite(), "its times, from {first:e} to {last:e}, are too far apart");
        let times = ((ctx.value(ctx.tensor(&[count], &times)?) - first)? / unit)?;

        let known = ctx.value(&features).slice(0, training)?;
        let mean = known.mean(&[0], false)?.to_tensor()?;
        let deviation = known.standard_deviation(&[0], false, 0.0)?;
        let deviation = deviation.where_(deviation.greater(0)?, 1)?.to_tensor()?;
        drop(known);
        ctx.subtract_assign(&mut features, &mean)?;
        ctx.divide_assign(&mut features, &deviation)?;

        let users = ctx.value(ctx.tensor_from_vec(&[count], users)?);
        let items = (ctx.value(ctx.tensor_from_vec(&[count], items)?) + (users.max_all()? + 1))?;
        let numbers = ctx.arange(DType::I64, 0, count as i64, 1)?;
        let keys = ((Value::stack(&[&users, &items], 0)? * count)? + &numbers)?;
        let (keys, order) = keys.flatten(0)?.sort(0, false)?;
        let partners = Value::concatenate(&[&items, &users], 0)?.index_select(0, &order)?;
        let nodes = ctx.arange(DType::I64, 0, items.max_all()?.item::<i64>()? + 1, 1)?;
        let starts = keys.searchsorted((ctx.value(nodes) * count)?, false)?;

        let mut bundle = Bundle::from_tensors(ctx, &[("features", &features)])?;
        let names = ["users", "items", "times", "keys", "partners", "starts"];
        for (name, x) in names.into_iter().zip([users, items, times, keys, partners, starts]) {
            bundle.add(ctx, name, &x)?;
        }
        Ok(Self::from_bundle(ctx, bundle)?)
    }

    /// Copies nothing, so the bundle can be a shared one.
    pub fn from_bundle(ctx: &Context, bundle: Bundle) -> Result<Self> {
        let (users, items) = (bundle.get("users")?, bundle.get("items")?);
        let after = |nodes| Result::<i64>::Ok(ctx.value(nodes).max_all()?.item::<i64>()? + 1);
        Ok(Self {
            item_nodes: after(users.clone())?..after(items.clone())?,
            users,
            items,
            times: bundle.get("times")?,
            features: bundle.get("features")?,
            keys: bundle.get("keys")?,
            partners: bundle.get("partners")?,
            starts: bundle.get("starts")?,
            bundle,
        })
    }

    /// The number of nodes.
    pub fn node_count(&self) -> usize {
        self.item_nodes.end as usize
    }

    /// The number of edges.
    pub fn edge_count(&self) -> usize {
        self.times.count()
    }

    /// The number of features of an edge.
    pub fn feature_count(&self) -> usize {
        self.features.shape()[1]
    }

    /// The edges for training, validation and test, in the order of time.
    pub fn split(&self) -> [Range<usize>; 3] {
        split(self.edge_count())
    }

    /// A random item for each edge, to be told from its real one.
    pub fn draw_negatives(&self, ctx: &Context) -> Result<Tensor> {
        let Range { start, end } = self.item_nodes;
        ctx.random_integer(DType::I64, &[self.edge_count()], start, end)
    }

    /// The last `count` edges of each of `nodes` that are strictly earlier than its time in `now`,
    /// which may also be one time for all.
    pub(super) fn recent<'a>(
        &'a self,
        nodes: &Value<'a>,
        now: &Value<'a>,
        count: usize,
    ) -> Result<Recent<'a>> {
        let ctx = nodes.context();
        let (keys, times) = (ctx.value(&self.keys), ctx.value(&self.times));
        let (first_key, now) = ((nodes.unsqueeze(1)? * self.edge_count())?, now.unsqueeze(1)?);
        let start = ctx.value(&self.starts).index_select(0, nodes)?.unsqueeze(1)?;
        let end = keys.searchsorted((&first_key + times.searchsorted(&now, false))?, false)?;
        let places = (end + &ctx.arange(DType::I64, -(count as i64), 0, 1)?)?;
        let exists = places.greater_equal(&start)?;
        let places = places.where_(&exists, 0)?;
        let take = |table: &Value<'a>, at: &Value<'a>| {
            table.index_select(0, at.flatten(0)?)?.reshape(at.shape())
        };
        let edges = take(&keys, &places)?.remainder(self.edge_count())?;
        Ok(Recent {
            exists,
            partners: take(&ctx.value(&self.partners), &places)?,
            ages: (now - take(&times, &edges))?.cast(DType::F32)?,
            edges,
            table: ctx.value(&self.features),
        })
    }
}
