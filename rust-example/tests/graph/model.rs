//! What a score may depend on, and the measure of the scores.

use anyhow::Result;
use rust_example::graph::{Edges, Graph, Model, Settings, Team, average_precision, planted};
use tenlane::{Context, Runtime};

tenlane::test_workers!(rust_example::graph::serve_memory, rust_example::graph::train);

const EDGES: usize = 400;
/// With this, the last batch has fewer edges than there are trainers.
const BATCH: usize = 57;

/// The logits of each edge and its negative sample, in one pass that learns from the training edges.
fn logits(
    trainers: u8,
    change: impl FnOnce(&Context, &mut Edges) -> Result<()>,
) -> Result<Vec<[f32; 2]>> {
    let ctx = &Runtime::isolated()?.context().seed(1).build()?;
    let mut edges = planted(ctx, EDGES)?;
    change(ctx, &mut edges)?;
    let mut graph = Graph::new(ctx, edges)?;
    let (model, negatives) = (Model::new(ctx, graph.feature_count())?, graph.draw_negatives(ctx)?);
    let settings = Settings { trainers, threads: 1, batch: BATCH, profile: false };
    let mut team = Team::start(ctx, &mut graph, &model, &settings)?;
    let mut logits = Vec::new();
    for first in (0..EDGES).step_by(BATCH) {
        let learn = first + BATCH <= graph.split()[0].end;
        let (_, scores) = team.step(ctx, first..EDGES.min(first + BATCH), &negatives, learn)?;
        logits.extend(scores.positive.into_iter().zip(scores.negative).map(<[f32; 2]>::from));
    }
    team.finish(ctx)?;
    Ok(logits)
}

#[test]
fn a_score_depends_on_no_later_edge_nor_on_features_at_its_time() -> Result<()> {
    // These edges have one time, and lie on both sides of the start of a batch.
    let tied = 6 * BATCH - 10..6 * BATCH + 10;
    let with_ties = |is_changed| {
        logits(2, |ctx, edges| {
            let time = edges.times[tied.start];
            edges.times[tied.clone()].fill(time);
            if is_changed {
                ctx.negate_assign(&mut ctx.slice(&mut edges.features, 0, tied.start..)?)?;
                edges.items[tied.end..].reverse();
                edges.times[tied.end..].iter_mut().for_each(|time| *time *= 2.0);
            }
            Ok(())
        })
    };
    let (plain, changed) = (with_ties(false)?, with_ties(true)?);
    assert_eq!(plain[..tied.end], changed[..tied.end]);
    assert!((tied.end..EDGES).all(|edge| plain[edge] != changed[edge]));
    Ok(())
}

#[test]
fn edges_that_are_tied_across_batches_see_the_same_memory() -> Result<()> {
    // Two batches that come after the training have the same links, all at one time. Those take in
    // every node, so that the first batch writes the whole memory.
    let (first, second) = (5 * BATCH..6 * BATCH, 6 * BATCH..7 * BATCH);
    let logits = logits(2, |_, edges| {
        let time = edges.times[first.start];
        edges.times[first.start..second.end].fill(time);
        for nodes in [&mut edges.users, &mut edges.items] {
            let count = nodes.iter().max().unwrap() + 1;
            nodes[first.clone()].iter_mut().zip(0..).for_each(|(node, i)| *node = i % count);
            nodes.copy_within(first.clone(), second.start);
        }
        Ok(())
    })?;
    for ([a, _], [b, _]) in logits[first].iter().zip(&logits[second]) {
        assert!((a - b).abs() < 1e-6, "{a} and {b}");
    }
    Ok(())
}

#[test]
fn three_trainers_learn_what_one_does() -> Result<()> {
    let (one, three) = (logits(1, |_, _| Ok(()))?, logits(3, |_, _| Ok(()))?);
    assert_eq!((one.len(), three.len()), (EDGES, EDGES));
    for (a, b) in one.as_flattened().iter().zip(three.as_flattened()) {
        assert!((a - b).abs() < 1e-3, "{a} and {b}");
    }
    Ok(())
}

#[test]
fn average_precision_is_scikit_learns() {
    // The first is the example in its manual.
    assert!((average_precision(&[0.35, 0.8], &[0.1, 0.4]) - 5.0 / 6.0).abs() < 1e-12);
    assert_eq!(average_precision(&[2.0, 3.0], &[0.0, 1.0]), 1.0);
    assert_eq!(average_precision(&[0.0; 5], &[-0.0; 5]), 0.5);
    assert_eq!(average_precision(&[2.0, 1.0, 1.0], &[2.0, 1.0, 1.0, 0.0]), 0.5);
}
