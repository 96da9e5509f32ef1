//! Data-parallel training over a group.

use std::time::Duration;

use tenlane::*;

use crate::group::on_ranks;
use crate::{PATIENCE, assert_fails, floats, isolated, values};

#[test]
fn ranks_with_half_a_batch_each_follow_one_with_all_of_it() -> Result<()> {
    let train = |ctx: &Context, group: &Group| {
        let model = nn::Linear::new(ctx, 2, 1)?;
        group.broadcast_module(ctx, 0, &model, PATIENCE)?;
        let x = floats(ctx, &[4, 2], &[1.0, 2.0, -1.0, 0.5, 0.0, 3.0, 2.0, -2.0]);
        let rows = 4 / group.size();
        let x = ctx.slice(&x, 0, group.rank() * rows..(group.rank() + 1) * rows)?;
        let mut optimizer = optim::Sgd::new(&model, 0.05);
        for _ in 0..5 {
            let tape = ctx.tape()?;
            let error = (model.forward(&tape.input(&x)?)? - 1.0)?;
            let mut gradients = tape.backward(&(&error * &error)?.mean_all()?)?;
            group.average_gradients(ctx, &model, &mut gradients, PATIENCE)?;
            optimizer.step(ctx, &gradients)?;
        }
        Ok(model.parameters().iter().flat_map(|x| values(ctx, &x.view())).collect::<Vec<_>>())
    };
    let (alone, together) = (on_ranks(1, train)?, on_ranks(2, train)?);
    assert_eq!(together[0], together[1]);
    assert!(alone[0].iter().zip(&together[0]).all(|(a, b)| (a - b).abs() < 1e-6));
    Ok(())
}

#[test]
fn a_gradient_is_absent_only_if_no_rank_has_it() -> Result<()> {
    on_ranks(2, |ctx, group| {
        let model = [0; 3].map(|_| Parameter::new(floats(ctx, &[], &[0.0])));
        let other = Parameter::new(floats(ctx, &[], &[0.0]));
        let mut gradients = Gradients::new();
        gradients.insert(&other, floats(ctx, &[], &[9.0]))?;
        gradients.insert(&model[group.rank()], floats(ctx, &[], &[1.0 + group.rank() as f32]))?;
        group.sum_gradients(ctx, &model, &mut gradients, PATIENCE)?;
        let found: Vec<_> = gradients.iter().map(|(x, sum)| (x, values(ctx, sum)[0])).collect();
        assert_eq!(found, [(&model[0], 1.0), (&model[1], 2.0), (&other, 9.0)]);
        Ok(())
    })
    .map(drop)
}

#[test]
fn ranks_that_freeze_different_parameters_are_refused() -> Result<()> {
    on_ranks(2, |ctx, group| {
        let model = [0; 2].map(|_| Parameter::new(floats(ctx, &[], &[0.0])));
        let (learning, mut gradients) = (&model[group.rank()], Gradients::new());
        model[1 - group.rank()].freeze();
        gradients.insert(learning, floats(ctx, &[], &[1.0]))?;
        let error = group.sum_gradients(ctx, &model, &mut gradients, PATIENCE).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Argument);
        assert_eq!(values(ctx, gradients.get(learning).unwrap()), [1.0]);
        Ok(())
    })
    .map(drop)
}

#[test]
fn a_timeout_keeps_the_gradients() -> Result<()> {
    let ctx = isolated();
    let group = Group::create(&ctx, "group", 0, 2)?;
    let model = [0; 2].map(|_| Parameter::new(floats(&ctx, &[], &[0.0])));
    let mut gradients = Gradients::new();
    gradients.insert(&model[1], floats(&ctx, &[], &[3.0]))?;
    let late = group.average_gradients(&ctx, &model, &mut gradients, Duration::ZERO);
    assert_fails(late, ErrorKind::Timeout, "rank 1");
    assert!(gradients.get(&model[0]).is_none());
    assert_eq!(values(&ctx, &gradients[&model[1]]), [3.0]);
    Ok(())
}

#[test]
fn buffers_and_tied_parameters_are_broadcast() -> Result<()> {
    on_ranks(2, |ctx, group| {
        let own = || floats(ctx, &[], &[group.rank() as f32]);
        let tied = Parameter::new(own());
        let model = (tied.clone(), nn::Buffer::new(own()), tied);
        group.broadcast_module(ctx, 1, &model, PATIENCE)?;
        assert_eq!([values(ctx, &model.0.view()), values(ctx, &model.1.view())], [[1.0]; 2]);
        Ok(())
    })
    .map(drop)
}
