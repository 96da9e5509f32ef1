//! A synthetic graph whose links take both a memory and the latest neighbours to predict.
//!
//! Each item has a topic and a community, and each user a community. In a session a user picks a
//! topic, and visits a few items of that topic in the user's community. An edge's features are noise,
//! plus a pattern for the topic, plus at times one for the community.
//!
//! - A session is over long before the memory is next written, so only neighbours show its topic.
//! - Communities show only in the first part of each season, and in none of the test edges, so only
//!   the memory keeps them.

use tenlane::{Context, DType, Result};

use super::Edges;

const FEATURES: usize = 172;
const TOPICS: usize = 4;
const COMMUNITIES: usize = 4;
const KINDS: usize = TOPICS * COMMUNITIES;
/// The default 157,475 edges give 9,999 nodes, of which a tenth are items.
const EDGES_PER_NODE: f64 = 15.749;
const SESSION_EDGES: usize = 6;
/// The longest pause in a session. The whole graph has one edge in a unit of time.
const PAUSE: f64 = 20.0;
const SEASONS: f64 = 4.0;
/// The part of a season in which communities show.
const SHOWN: f64 = 0.3;
const NOISE: f64 = 0.5;

/// Draws `count` edges with the context's generator.
pub fn planted(ctx: &Context, count: usize) -> Result<Edges> {
    let nodes = ((count as f64 / EDGES_PER_NODE) as usize).max(2 * KINDS);
    let items_of_a_kind = (nodes / 10).div_ceil(KINDS);
    let user_count = nodes - items_of_a_kind * KINDS;
    let uniform = |rows, columns| {
        ctx.to_vec::<f64>(&ctx.random_uniform(DType::F64, &[rows, columns], 0.0, 1.0)?)
    };
    let pick = |draw: f64, count: usize| (draw * count as f64) as usize;

    let (sessions, visits) = (uniform(count.div_ceil(SESSION_EDGES), 3)?, uniform(count, 2)?);
    let mut edges = Vec::with_capacity(count);
    for (session, visits) in sessions.chunks(3).zip(visits.chunks(2 * SESSION_EDGES)) {
        // Squaring makes some users far more active than others. The last has the first session,
        // which fixes the number of nodes.
        let user = pick(session[0].powi(2), user_count);
        let user = if edges.is_empty() { user_count - 1 } else { user };
        let kind = user % COMMUNITIES * TOPICS + pick(session[1], TOPICS);
        let mut time = session[2] * count as f64;
        for visit in visits.chunks(2) {
            time += PAUSE * visit[0];
            edges.push((time, user, pick(visit[1], items_of_a_kind) * KINDS + kind));
        }
    }
    edges.sort_by(|a, b| a.0.total_cmp(&b.0));

    let mut features = ctx.random_normal(DType::F32, &[count, FEATURES], 0.0, NOISE)?;
    for (row, &(time, user, item)) in
        features.as_mut_slice::<f32>()?.chunks_mut(FEATURES).zip(&edges)
    {
        let season = SEASONS * time / count as f64;
        let is_shown = season < SEASONS && season.fract() < SHOWN;
        let community = is_shown.then_some(TOPICS + user % COMMUNITIES);
        for first in community.into_iter().chain([item % TOPICS]) {
            row[first..].iter_mut().step_by(TOPICS + COMMUNITIES).for_each(|x| *x += 1.0);
        }
    }
    Ok(Edges {
        users: edges.iter().map(|edge| edge.1 as i64).collect(),
        items: edges.iter().map(|edge| edge.2 as i64).collect(),
        times: edges.iter().map(|edge| edge.0).collect(),
        features,
    })
}
