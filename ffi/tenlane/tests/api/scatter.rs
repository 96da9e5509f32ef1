//! The scatters, and processes that use them on one shared table.

use tenlane::*;

use crate::{PATIENCE, assert_fails, floats, isolated, values};

test_workers!(update_own_rows);

#[test]
fn each_method_reaches_its_operation() -> Result<()> {
    let ctx = isolated();
    let x = ctx.value(floats(&ctx, &[3], &[1.0, 2.0, 3.0]));
    let (at, source) = (ctx.tensor(&[3], &[2, 0, 2])?, floats(&ctx, &[3], &[4.0, 5.0, 8.0]));
    let check =
        |y: Result<Value>, expected: [f64; 3]| assert_eq!(values(&ctx, &y.unwrap()), expected);
    check(x.index_copy(0, &at, &source), [5.0, 2.0, 8.0]);
    check(x.index_add(0, &at, &source), [6.0, 2.0, 15.0]);
    check(x.scatter(0, &at, &source), [5.0, 2.0, 8.0]);
    check(x.scatter(0, &at, -1), [-1.0, 2.0, -1.0]);
    check(x.index_put(&[&at], &source, true), [6.0, 2.0, 15.0]);
    check(x.index_put(&[&x.greater(1)?], 0.5, false), [1.0, 0.5, 0.5]);
    check((&x * 0.0)?.segment_softmax(0, &at), [0.5, 1.0, 0.5]);
    for (reduction, include_self, expected) in [
        (ScatterReduction::Sum, false, [5.0, 2.0, 12.0]),
        (ScatterReduction::Product, true, [5.0, 2.0, 96.0]),
        (ScatterReduction::Mean, true, [3.0, 2.0, 5.0]),
        (ScatterReduction::Min, false, [5.0, 2.0, 4.0]),
        (ScatterReduction::Max, true, [5.0, 2.0, 8.0]),
    ] {
        check(x.scatter_reduce(0, &at, &source, reduction, include_self), expected);
    }
    Ok(())
}

#[test]
fn a_number_is_written_into_a_destination_or_in_place() -> Result<()> {
    let ctx = isolated();
    let (mut x, mut y) = (ctx.tensor(&[3], &[1, 2, 3])?, ctx.zeros(DType::I32, &[3])?);
    let at = ctx.tensor(&[1], &[1])?;
    ctx.scatter_into(&x, 0, &at, 7, &mut y)?;
    assert_eq!(y.as_slice::<i32>()?, [1, 7, 3]);
    ctx.index_put_into(&x, &[&at], 7, true, &mut y)?;
    assert_eq!(y.as_slice::<i32>()?, [1, 9, 3]);
    ctx.scatter_assign(&mut x, 0, &at, 5)?;
    ctx.index_put_assign(&mut x, &[&at], 1, true)?;
    assert_fails(ctx.scatter_assign(&mut x, 0, &at, 0.5), ErrorKind::DType, "0.5");
    assert_eq!(x.as_slice::<i32>()?, [1, 6, 3]);
    Ok(())
}

const ROUNDS: usize = 300;

/// Even rows are one worker's and odd rows the other's, so they share cache lines.
fn update_own_rows(ctx: &Context, worker: &[u8]) -> Result<()> {
    let mut table = ctx.open_shared("table")?;
    let own = Vec::from_iter((i64::from(worker[0])..64).step_by(2));
    let (own, ones) = (ctx.tensor(&[32], &own)?, ctx.full(DType::F32, &[32, 5], 1)?);
    Barrier::open(ctx, "start")?.wait(ctx, PATIENCE)?;
    for _ in 0..ROUNDS {
        ctx.index_add_assign(&mut table, 0, &own, &ones)?;
        ctx.index_put_assign(&mut table, &[&own], 1, true)?;
        let rows = ctx.add(ctx.index_select(&table, 0, &own)?, 1)?;
        ctx.index_copy_assign(&mut table, 0, &own, &rows)?;
    }
    Ok(())
}

#[test]
fn processes_that_update_different_rows_lose_nothing() -> Result<()> {
    let ctx = isolated();
    let table = ctx.create_shared("table", DType::F32, &[64, 5])?;
    let _start = Barrier::create(&ctx, "start", 2)?;
    let workers = [0, 1].map(|worker| ctx.runtime().worker(update_own_rows).args([worker]).spawn());
    workers.into_iter().try_for_each(|worker| worker?.join().map(drop))?;
    assert_eq!(values(&ctx, &table), [3.0 * ROUNDS as f64; 64 * 5]);
    Ok(())
}
