//! Sparse gradients, and the optimisers' steps on them.

use tenlane::optim::{Adam, AdamW, RmsProp, Sgd, SparseAdam};
use tenlane::*;

use super::{assert_holds, parameter, seeded, vector};
use crate::group::on_ranks;
use crate::{PATIENCE, assert_fails, isolated, values};

test_workers!(train_own_row);

/// Of zeros, with one feature.
fn table(ctx: &Context, count: usize) -> Result<nn::Embedding> {
    let table = nn::Embedding::builder(count, 1).sparse(true).build(ctx)?;
    ctx.fill(0, &mut table.weight.view_mut())?;
    Ok(table)
}

/// Those of the sum of these rows.
fn gradients_of(ctx: &Context, table: &nn::Embedding, rows: &[i64]) -> Result<Gradients> {
    let tape = ctx.tape()?;
    tape.backward(&table.forward(&tape.input(ctx.tensor(&[rows.len()], rows)?)?)?.sum_all()?)
}

#[track_caller]
fn assert_sparse(gradients: &Gradients, table: &nn::Embedding, indices: &[i64], rows: &[f32]) {
    let found = gradients.sparse(&table.weight).unwrap();
    assert_eq!(found.0.as_slice::<i64>().unwrap(), indices);
    assert_holds(found.1, rows);
}

#[test]
fn sgd_with_clipping_follows_the_dense_model() -> Result<()> {
    let train = |sparse| {
        let ctx = seeded();
        let table = nn::Embedding::builder(9, 4).padding_index(2).sparse(sparse).build(&ctx)?;
        let model = (table, nn::Linear::new(&ctx, 4, 1)?);
        let mut optimizer = Sgd::new(&model, 0.5);
        for _ in 0..4 {
            let tape = ctx.tape()?;
            let look_up = || {
                model.0.forward(&tape.input(ctx.random_integer(DType::I32, &[2, 3], 0, 7)?)?)
            };
            let error = ((look_up()? + look_up()?)?.apply(&model.1)? - 3.0)?;
            let mut gradients = tape.backward(&(&error * &error)?.sum_all()?)?;
            assert_eq!(gradients.sparse(&model.0.weight).is_some(), sparse);
            assert!(gradients.clip_norm(&ctx, 1.0)? > 1.0);
            optimizer.step(&ctx, &gradients)?;
        }
        ctx.contiguous(&model.0.weight.view())
    };
    assert_close!(train(true)?, train(false)?);
    Ok(())
}

#[test]
fn adam_leaves_the_rows_that_were_not_looked_up() -> Result<()> {
    let ctx = isolated();
    let table = table(&ctx, 3)?;
    let mut optimizer = SparseAdam::new(&table, 1.0).betas(0.5, 0.75).eps(0.5);
    optimizer.step(&ctx, &gradients_of(&ctx, &table, &[0])?)?;
    optimizer.step(&ctx, &gradients_of(&ctx, &table, &[1])?)?;
    // Both moments start from zero, so each step is 0.5 / (0.5 + eps) times its bias correction.
    let second = -0.5 * (1.0f32 - 0.75 * 0.75).sqrt() / 0.75;
    assert_close!(table.weight.view(), ctx.tensor(&[3, 1], &[-0.5, second, 0.0])?);
    assert_eq!(values(&ctx, &optimizer.state_dict(&ctx)?.get("weight.exp_avg")?), [0.5, 0.5, 0.0]);
    Ok(())
}

#[test]
fn the_single_steps_coalesce() -> Result<()> {
    let ctx = isolated();
    let (mut x, at, rows) =
        (vector(&ctx, &[0.0; 3]), ctx.tensor(&[3], &[2, 0, 2])?, vector(&ctx, &[1.0, 2.0, 3.0]));
    ctx.sparse_sgd_step(&mut x, &at, &rows, 0.5)?;
    let mut state = AdamState::new(&ctx, &x)?;
    ctx.sparse_adam_step(&mut x, &at, &rows, &mut state, 0.25, &AdamOptions::new())?;
    assert_close!(x, vector(&ctx, &[-1.25, 0.0, -2.25]));
    Ok(())
}

#[test]
fn a_sum_stays_sparse_until_it_meets_a_dense_gradient() -> Result<()> {
    let ctx = isolated();
    let table = table(&ctx, 4)?;
    let mut total = gradients_of(&ctx, &table, &[3, 1, 3])?;
    total.accumulate(&ctx, gradients_of(&ctx, &table, &[3, 0])?)?;
    total.scale(&ctx, 2.0)?;
    total.clip_value(&ctx, 5.0)?;
    assert_sparse(&total, &table, &[0, 1, 3], &[2.0, 2.0, 5.0]);
    assert!(total.get(&table.weight).is_none() && total.take(&table.weight).is_none());
    assert_eq!(total.iter().count(), 0);

    let mut dense = gradients_of(&ctx, &table, &[2])?;
    dense.densify(&ctx, &table)?;
    total.accumulate(&ctx, dense)?;
    total.accumulate(&ctx, gradients_of(&ctx, &table, &[0])?)?;
    assert_holds(&total[&table.weight], &[3.0, 2.0, 1.0, 5.0]);

    let (at, rows) = (ctx.tensor(&[2], &[1, 1])?, ctx.full(DType::F32, &[2, 1], 4)?);
    total.insert_sparse(&ctx, &table.weight, &at, &rows)?;
    let flat = vector(&ctx, &[0.0; 2]);
    assert_fails(total.insert_sparse(&ctx, &table.weight, &at, &flat), ErrorKind::Shape, "no rows");
    assert_sparse(&total, &table, &[1], &[8.0]);
    Ok(())
}

#[test]
fn a_step_that_would_change_every_row_is_refused_whole() -> Result<()> {
    let ctx = isolated();
    let model = (parameter(&ctx, &[1.0]), table(&ctx, 2)?);
    let mut gradients = gradients_of(&ctx, &model.1, &[1])?;
    gradients.insert(&model.0, vector(&ctx, &[1.0]))?;
    assert_fails(
        AdamW::new(&model, 1.0).step(&ctx, &gradients),
        ErrorKind::Argument,
        "weight_decay",
    );
    assert_fails(
        RmsProp::new(&model, 1.0).step(&ctx, &gradients),
        ErrorKind::Unsupported,
        "sparse",
    );
    let mut sgd = Sgd::new(&model, 1.0).momentum(0.9);
    assert_fails(sgd.step(&ctx, &gradients), ErrorKind::Argument, "momentum");
    assert_eq!(values(&ctx, &model.0.view()), [1.0]);
    sgd.group(&model.1, 2.0).momentum(0.0).step(&ctx, &gradients)?;
    assert_eq!(values(&ctx, &model.1.weight.view()), [0.0, -2.0]);
    Ok(())
}

#[test]
fn the_mean_over_ranks_is_sparse_unless_one_is_dense() -> Result<()> {
    on_ranks(3, |ctx, group| {
        let model = [table(ctx, 4)?, table(ctx, 4)?, table(ctx, 4)?];
        let mut gradients = Gradients::new();
        if let Some(rows) = [&[3, 1, 3][..], &[3]].get(group.rank()) {
            for (table, rows) in model.iter().zip([*rows, rows, &[]]) {
                gradients.accumulate(ctx, gradients_of(ctx, table, rows)?)?;
            }
            gradients.scale(ctx, 3.0)?;
        }
        if group.rank() == 1 {
            gradients.densify(ctx, &model[1])?;
        }
        group.average_gradients(ctx, &model, &mut gradients, PATIENCE)?;
        assert_sparse(&gradients, &model[0], &[1, 3], &[1.0, 3.0]);
        assert_holds(&gradients[&model[1].weight], &[0.0, 1.0, 0.0, 3.0]);
        assert_sparse(&gradients, &model[2], &[], &[]);
        group.sum_gradients(ctx, &model[0], &mut gradients, PATIENCE)?;
        assert_sparse(&gradients, &model[0], &[1, 3], &[3.0, 9.0]);
        Ok(())
    })
    .map(drop)
}

#[test]
fn ranks_step_a_table_as_one_process_does_in_far_less_memory_than_it_has() -> Result<()> {
    const BATCHES: [[i64; 2]; 3] = [[0, 1], [2, 2], [1, 3]];
    let train = |ctx: &Context, group: &Group| {
        let table = table(ctx, ROWS)?;
        let mut optimizer = SparseAdam::new(&table, 1.0);
        let small = Runtime::builder().memory_limit(ROWS).build()?.context().build()?;
        for batch in BATCHES {
            let own = batch.chunks(2 / group.size()).nth(group.rank()).unwrap();
            let mut gradients = gradients_of(&small, &table, own)?;
            group.sum_gradients(&small, &table, &mut gradients, PATIENCE)?;
            assert!(gradients.sparse(&table.weight).is_some());
            optimizer.step(ctx, &gradients)?;
        }
        Ok(values(ctx, &ctx.slice(table.weight.view(), 0, ..5)?))
    };
    assert_eq!(on_ranks(2, train)?, vec![on_ranks(1, train)?.remove(0); 2]);
    Ok(())
}

const ROWS: usize = 200_000;
const STEPS: usize = 100;

/// With no memory in its moments, each step of Adam is its learning rate.
fn shared_run(ctx: &Context) -> Result<(nn::Embedding, Adam)> {
    let table = table(ctx, ROWS)?;
    let optimizer = Adam::new(&table, 1.0).betas(0.0, 0.0);
    Ok((table, optimizer))
}

fn train_own_row(ctx: &Context, row: &[u8]) -> Result<()> {
    let (table, mut optimizer) = shared_run(ctx)?;
    optimizer.open_shared(ctx, "run", &table)?;
    let small = Runtime::builder().memory_limit(ROWS / 2).build()?.context().build()?;
    Barrier::open(ctx, "start")?.wait(ctx, PATIENCE)?;
    (0..STEPS)
        .try_for_each(|_| optimizer.step(&small, &gradients_of(&small, &table, &[row[0].into()])?))
}

#[test]
fn processes_train_a_shared_table_in_far_less_memory_than_it_has() -> Result<()> {
    let ctx = isolated();
    let (table, mut optimizer) = shared_run(&ctx)?;
    optimizer.share(&ctx, "run", &table)?;
    let _start = Barrier::create(&ctx, "start", 2)?;
    let workers = [0, 2].map(|row| ctx.runtime().worker(train_own_row).args([row]).spawn());
    workers.into_iter().try_for_each(|worker| worker?.join().map(drop))?;
    let moved = -(STEPS as f64);
    assert_eq!(values(&ctx, &ctx.slice(table.weight.view(), 0, ..4)?), [moved, 0.0, moved, 0.0]);
    assert_eq!(optimizer.steps(), 2 * STEPS as u64);
    Ok(())
}
