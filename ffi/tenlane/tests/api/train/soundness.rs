//! Safe programs that change or free what a tape has seen.

use std::{mem, thread};

use tenlane::*;

use super::{assert_holds, parameter, vector};
use crate::{PATIENCE, assert_fails, isolated};

#[test]
fn a_tape_outlives_the_slice_that_it_read() -> Result<()> {
    let ctx = isolated();
    let (tape, w, mut data) = (ctx.tape()?, parameter(&ctx, &[1.0, 1.0]), vec![3.0f32, 4.0]);
    let loss = (tape.parameter(&w)? * ctx.borrow(&[2], &data)?)?.sum_all()?;
    drop(tape.watch(ctx.borrow(&[2], &data)?)?.exp()?);
    data.fill(f32::NAN);
    drop(data);
    let gradients = tape.backward(&loss)?;
    assert_holds(&gradients[&w], &[3.0, 4.0]);
    assert_eq!(format!("{gradients:?}"), "[tensor([3., 4.], dtype=f32)]");
    Ok(())
}

#[test]
fn a_tape_outlives_the_message_that_it_read() -> Result<()> {
    let ctx = isolated();
    let queue = Queue::create(&ctx, "queue", &[Field::new("x", DType::F32, &[1])], 1)?;
    let send = |value: f32| {
        let mut slot = queue.reserve(&ctx, PATIENCE)?;
        slot.slice_mut("x")?[0] = value;
        slot.commit(&ctx)
    };
    let (tape, w) = (ctx.tape()?, parameter(&ctx, &[1.0]));
    send(3.0)?;
    let message = queue.pop(&ctx, PATIENCE)?;
    let loss = (tape.parameter(&w)? * tape.watch(message.get("x")?)? * &message.get("x")?)?;
    drop(message);
    send(100.0)?;
    assert_holds(&tape.backward(&loss)?[&w], &[9.0]);
    Ok(())
}

#[test]
fn a_saved_tensor_cannot_be_written_until_the_tape_is_done_with_it() -> Result<()> {
    let ctx = isolated();
    let (w, mut x) = (parameter(&ctx, &[1.0]), vector(&ctx, &[3.0]));
    for runs_backward in [true, false] {
        let tape = ctx.tape()?;
        let loss = (tape.parameter(&w)? * &x)?;
        assert_fails(x.as_mut_slice::<f32>(), ErrorKind::ReadOnly, "gradient of multiply");
        assert_fails(ctx.fill(0, &mut ctx.select(&mut x, 0, 0)?), ErrorKind::ReadOnly, "multiply");
        let elsewhere = thread::scope(|scope| scope.spawn(|| isolated().fill(0, &mut x)).join());
        assert_fails(elsewhere.unwrap(), ErrorKind::ReadOnly, "multiply");
        match runs_backward {
            true => assert_holds(&tape.backward(&loss)?[&w], &[3.0]),
            false => drop(tape),
        }
        x.as_mut_slice::<f32>()?[0] = 3.0;
    }
    Ok(())
}

#[test]
fn a_saved_parameter_can_be_neither_stepped_nor_loaded() -> Result<()> {
    let ctx = isolated();
    let (model, tape) = ([parameter(&ctx, &[1.0]), parameter(&ctx, &[2.0])], ctx.tape()?);
    let zero = vector(&ctx, &[0.0]);
    let state = Bundle::from_tensors(&ctx, &[("0", &zero), ("1", &zero)])?;
    let loss = tape.parameter(&model[1])?.power(2)?;
    let step = ctx.sgd_step(&mut model[1].view_mut(), &zero, None, 0.1, &SgdOptions::new());
    assert_fails(step, ErrorKind::ReadOnly, "power");
    assert_fails(model.load_state_dict(&ctx, &state), ErrorKind::ReadOnly, "power");
    assert_eq!(ctx.item::<f32>(&model[0].view())?, 1.0);
    assert_holds(&tape.backward(&loss)?[&model[1]], &[4.0]);
    model.load_state_dict(&ctx, &state)
}

#[test]
fn no_alias_of_a_parameter_gives_a_slice() -> Result<()> {
    let ctx = isolated();
    let (w, tape) = (parameter(&ctx, &[1.0, 2.0]), ctx.tape()?);
    let watched = tape.parameter(&w)?;
    let custom = watched.with_backward([&watched], &[], |_, _| Ok([None]))?;
    let untracked = w.on(&ctx.value(w.view()))?;
    let views = [watched.reshape(&[2, 1])?, watched.detach()?, custom, untracked, watched];
    for alias in views.into_iter().chain([ctx.value(w.view()), tape.input(w.view())?]) {
        assert_fails(alias.as_slice::<f32>(), ErrorKind::Argument, "others may write");
    }
    assert_fails(w.view_mut().as_mut_slice::<f32>(), ErrorKind::Argument, "others may write");
    Ok(())
}

#[test]
fn only_a_parameter_in_shared_memory_may_change_under_the_tape() -> Result<()> {
    let ctx = isolated();
    let mut shared = ctx.share("w", &vector(&ctx, &[2.0]))?;
    let (w, tape) = (Parameter::from_shared(&ctx, &shared)?, ctx.tape()?);
    let (loss, other) = (tape.parameter(&w)?.power(2)?, ctx.tape()?);
    let x = other.watch(w.view())?;
    let square = x.power(2)?;
    ctx.fill(5, &mut shared)?;
    assert_holds(&other.backward(&square)?[&x], &[4.0]);
    assert_holds(&tape.backward(&loss)?[&w], &[10.0]);
    Ok(())
}

#[test]
fn gradients_never_share_elements() -> Result<()> {
    let ctx = isolated();
    let (tape, seed) = (ctx.tape()?, vector(&ctx, &[1.0]));
    let (a, b) = (tape.watch(vector(&ctx, &[0.0]))?, tape.watch(vector(&ctx, &[0.0]))?);
    let mut gradients = tape.backward_with(&(&a + &b)?, &seed)?;
    gradients.take(&a).unwrap().as_mut_slice::<f32>()?[0] = 9.0;
    assert_holds(&gradients[&b], &[1.0]);
    assert_holds(&seed, &[1.0]);
    Ok(())
}

#[test]
fn a_tracked_tensor_outlives_its_tape_and_context_on_another_thread() -> Result<()> {
    for is_leaked in [false, true] {
        let ctx = isolated();
        let tape = ctx.tape()?;
        let mut tracked: Tensor = ctx.exp(&tape.watch(vector(&ctx, &[0.0]))?)?;
        assert_fails(tracked.as_mut_slice::<f32>(), ErrorKind::ReadOnly, "read-only");
        let other = isolated();
        if is_leaked {
            mem::forget(tape)
        } else {
            drop(tape)
        }
        drop(ctx);
        let sum = thread::spawn(move || other.add(&tracked, 1)).join().unwrap();
        match is_leaked {
            true => assert_fails(sum, ErrorKind::Argument, "context"),
            false => assert_holds(&sum?, &[2.0]),
        }
    }
    Ok(())
}
