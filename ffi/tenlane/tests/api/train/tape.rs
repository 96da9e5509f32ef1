//! Which tensors get a gradient, and what can be done with the gradients.

use tenlane::*;

use super::{assert_holds, normal, parameter, vector};
use crate::{Scratch, assert_fails, isolated};

/// The gradients of `sum(x * a) + sum(b)`: `x` for `a`, and ones for `b`.
fn gradients_of(ctx: &Context, x: &[f32], a: &Parameter, b: &Parameter) -> Result<Gradients> {
    let tape = ctx.tape()?;
    tape.backward(&(tape.input(vector(ctx, x))? * a + b)?.sum_all()?)
}

#[test]
fn a_parameter_is_watched_on_either_side_and_once_for_all_its_uses() -> Result<()> {
    let ctx = isolated();
    let (w, unused) = (parameter(&ctx, &[2.0, 3.0]), parameter(&ctx, &[1.0]));
    let tape = ctx.tape()?;
    let x = tape.input(vector(&ctx, &[1.0, 10.0]))?;
    let loss = (&x * &w + (&w.clone() * &x)? + tape.parameter(&w)?.power(2)?)?.sum_all()?;
    assert!(!x.is_tracked() && loss.is_tracked() && unused.on(&x)?.is_tracked());
    let gradients = tape.backward(&loss)?;
    assert_holds(&gradients[&w], &[6.0, 26.0]);
    assert!(gradients.get(&x).is_none() && gradients.get(&unused).is_none());
    assert!(gradients.iter().map(|(parameter, _)| parameter).eq([&w]));
    Ok(())
}

#[test]
fn a_tape_spreads_from_any_operand_and_survives_detaching() -> Result<()> {
    let ctx = isolated();
    let (before, after) = (parameter(&ctx, &[2.0]), parameter(&ctx, &[3.0]));
    let (tape, constant) = (ctx.tape()?, ctx.value(vector(&ctx, &[5.0])));
    assert!(!(&constant * &before)?.is_tracked());
    let hidden = constant.clamp(&before, tape.input(vector(&ctx, &[7.0]))?)?;
    assert!(hidden.is_tracked() && !hidden.to_tensor()?.is_tracked());
    let gradients = tape.backward(&(hidden.detach()? * &after)?)?;
    assert!(gradients.get(&before).is_none());
    assert_holds(&gradients[&after], &[5.0]);
    Ok(())
}

#[test]
fn a_module_that_ran_on_no_tape_does_not_silently_go_untrained() -> Result<()> {
    let ctx = isolated();
    let (x, ids) = (normal(&ctx, &[3, 2]), ctx.tensor(&[3], &[0i64, 1, 0])?);
    let (linear, table) = (nn::Linear::new(&ctx, 2, 2)?, nn::Embedding::new(&ctx, 2, 2)?);
    let results = [
        ctx.value(&x).apply(&linear)?.tanh()?.transpose(0, 1)?.transpose(0, 1)?,
        ctx.value(&x).apply(&nn::LayerNorm::new(&ctx, &[2])?)?,
        ctx.value(&x).apply(&nn::BatchNorm::new(&ctx, 2)?)?,
        ctx.value(&x).apply(&nn::Gru::new(&ctx, 2, 2)?)?,
        ctx.value(&x).apply(&nn::MultiheadAttention::new(&ctx, 2, 1)?)?,
        ctx.value(&ids).apply(&table)?,
        (&parameter(&ctx, &[2.0]) * ctx.value(&x))?,
    ];
    for result in results {
        let (tape, loss) = (ctx.tape()?, result.cross_entropy(&ids)?);
        let penalty = tape.parameter(&linear.weight)?.power(2)?.sum_all()?;
        assert_fails(tape.backward(&loss), ErrorKind::Argument, "Tape::input");
        assert_fails(&loss + &penalty, ErrorKind::Argument, "Tape::input");
        assert_fails(tape.input(&x)? + &result, ErrorKind::Argument, "Tape::input");
        assert_fails(result.cross_entropy(tape.input(&ids)?), ErrorKind::Argument, "Tape::input");
    }
    Ok(())
}

#[test]
fn a_result_from_no_tape_can_be_a_constant_on_one() -> Result<()> {
    let ctx = isolated();
    let (online, target) = (parameter(&ctx, &[2.0]), parameter(&ctx, &[3.0]));
    let (tape, x) = (ctx.tape()?, vector(&ctx, &[1.0]));
    let inferred = (ctx.value(&x) * &target)?;
    let rounded = inferred.cast(DType::I32)?.cast(DType::F32)?;
    target.freeze();
    let frozen = (ctx.value(&x) * &target)?;
    for constant in [inferred.detach()?, tape.input(inferred)?, rounded, frozen] {
        let loss = (tape.input(&x)? * &online)?.mse_loss(constant)?;
        assert_holds(&tape.backward_and_retain(&loss, None)?[&online], &[-2.0]);
    }
    Ok(())
}

#[test]
fn a_tape_spreads_from_indices_and_masks_too() -> Result<()> {
    let ctx = isolated();
    let (w, tape, table) = (parameter(&ctx, &[1.0]), ctx.tape()?, ctx.value(vector(&ctx, &[5.0])));
    let ids = tape.input(ctx.tensor(&[1], &[0])?)?;
    for x in [table.index_select(0, &ids), table.gather(0, &ids), table.where_(ids.not()?, 0)] {
        assert!((x * &w)?.is_tracked());
    }
    Ok(())
}

#[test]
fn a_tracked_value_can_be_printed_compared_and_stored() -> Result<()> {
    let (ctx, scratch) = (isolated(), Scratch::new());
    let (tape, plain) = (ctx.tape()?, vector(&ctx, &[1.0, 2.5]));
    let x = tape.watch(&plain)?;
    assert_eq!(format!("{x} {}", x.sum_all()?), "[1.  2.5] 3.5");
    assert_close!(x, x);
    assert!(ctx.allclose(&x, &plain, Tolerance::of(DType::F32))?.is_close());
    ctx.save_npy(&x, scratch.0.join("x"))?;
    let (bundle, shared) = (Bundle::from_tensors(&ctx, &[("x", &x)])?, ctx.share("x", &x)?);
    for copy in [&*ctx.load_npy(scratch.0.join("x"))?, &bundle.get("x")?, &shared] {
        assert!(!copy.is_tracked());
        assert_close!(copy, plain);
    }
    Ok(())
}

#[test]
fn a_frozen_parameter_has_no_gradient_but_passes_them_on() -> Result<()> {
    let ctx = isolated();
    let (w, tape) = (parameter(&ctx, &[4.0]), ctx.tape()?);
    w.freeze();
    let x = tape.watch(vector(&ctx, &[1.0]))?;
    let gradients = tape.backward(&(&x * &w)?)?;
    assert!(gradients.get(&w).is_none());
    assert_holds(&gradients[&x], &[4.0]);
    Ok(())
}

#[test]
fn each_watch_of_the_same_elements_has_its_own_gradient() -> Result<()> {
    let ctx = isolated();
    let (w, tape) = (parameter(&ctx, &[1.0]), ctx.tape()?);
    let (a, b) = (tape.watch(w.view())?, tape.watch(w.view())?);
    let gradients = tape.backward(&(2.0 * &a + (3.0 * &b)? + &w)?)?;
    for (gradient, expected) in
        [(&gradients[&a], 2.0), (&gradients[&b], 3.0), (&gradients[&w], 1.0)]
    {
        assert_holds(gradient, &[expected]);
    }
    Ok(())
}

#[test]
fn the_values_of_a_finished_tape_are_constants_on_the_next() -> Result<()> {
    let ctx = isolated();
    let (w, mut state) = (parameter(&ctx, &[2.0]), ctx.value(vector(&ctx, &[1.0])));
    for expected in [1.0, 2.0, 4.0] {
        let tape = ctx.tape()?;
        state = (&state * tape.parameter(&w)?)?;
        assert_holds(&tape.backward(&state)?[&w], &[expected]);
        assert!(!state.is_tracked());
        assert_fails(tape.backward(&state), ErrorKind::Argument, "already run");
        assert_fails(tape.input(&state), ErrorKind::Argument, "already run");
    }
    Ok(())
}

#[test]
fn a_parameter_refuses_a_value_of_a_finished_tape() -> Result<()> {
    let ctx = isolated();
    let (w, first) = (parameter(&ctx, &[2.0]), ctx.tape()?);
    let state = (first.input(vector(&ctx, &[3.0]))? * &w)?;
    first.backward(&state)?;
    assert_fails(&state * &w, ErrorKind::Argument, "finished tape");
    drop(first);
    assert_fails(state.relu()?.unsqueeze(0)? * &w, ErrorKind::Argument, "finished tape");
    assert_eq!((ctx.value(&state) * &w)?.item::<f32>()?, 12.0);
    let second = ctx.tape()?;
    assert_holds(&second.backward(&(second.input(&state)? * &w)?)?[&w], &[6.0]);
    w.freeze();
    assert_eq!((state * &w)?.item::<f32>()?, 12.0);
    Ok(())
}

#[test]
fn gradients_that_found_no_memory_are_given_once_by_the_next_call() -> Result<()> {
    const COUNT: usize = 100_000;
    let ctx =
        Runtime::builder().memory_limit(10 * COUNT).build()?.context().cache_limit(0).build()?;
    for retains in [false, true] {
        let tape = ctx.tape()?;
        let x = tape.watch(ctx.zeros(DType::F32, &[COUNT])?)?;
        let (loss, ballast) = (x.sum_all()?, ctx.zeros(DType::F32, &[COUNT])?);
        let run =
            |loss| if retains { tape.backward_and_retain(loss, None) } else { tape.backward(loss) };
        assert_fails(run(&loss), ErrorKind::Memory, "gradients: ");
        assert_fails(run(&x), ErrorKind::Argument, "called again");
        drop(ballast);
        assert!(run(&loss)?[&x].as_slice::<f32>()?.iter().all(|&gradient| gradient == 1.0));
        assert_eq!(tape.input(&x).is_ok(), retains);
    }
    Ok(())
}

#[test]
fn gradients_do_not_keep_a_watched_tensor_alive() -> Result<()> {
    const COUNT: usize = 100_000;
    let ctx =
        Runtime::builder().memory_limit(10 * COUNT).build()?.context().cache_limit(0).build()?;
    let tape = ctx.tape()?;
    let gradients = tape.backward(&tape.watch(ctx.zeros(DType::F32, &[COUNT])?)?.sum_all()?)?;
    assert_fails(ctx.zeros(DType::F32, &[COUNT]), ErrorKind::Memory, "limit");
    drop(tape);
    assert!(gradients.get(&ctx.value(ctx.zeros(DType::F32, &[COUNT])?)).is_none());
    Ok(())
}

#[test]
fn a_retained_tape_gives_each_row_of_a_jacobian() -> Result<()> {
    let ctx = isolated();
    let tape = ctx.tape()?;
    let x = tape.watch(vector(&ctx, &[2.0, 3.0]))?;
    let y = (&x * x.sum_all())?;
    assert_fails(tape.backward(&y), ErrorKind::Shape, "seed");
    assert_holds(&tape.backward_and_retain(&y, Some(&vector(&ctx, &[1.0, 0.0])))?[&x], &[7.0, 2.0]);
    assert_holds(&tape.backward_with(&y, &vector(&ctx, &[0.0, 1.0]))?[&x], &[3.0, 8.0]);
    Ok(())
}

#[test]
fn losing_or_mixing_tapes_is_an_error() -> Result<()> {
    let (ctx, elsewhere) = (isolated(), isolated());
    let (w, tape, other) = (parameter(&ctx, &[1.0]), ctx.tape()?, ctx.tape()?);
    let x = tape.watch(vector(&ctx, &[3.0]))?;
    assert_fails(&x + other.input(w.view()), ErrorKind::Argument, "two different tapes");
    assert_fails(other.backward(&x), ErrorKind::Argument, "not on this tape");
    assert_fails(elsewhere.value(w.view()) * &x, ErrorKind::Argument, "context");
    let tracked: Tensor = ctx.add(&x, 1)?;
    assert_fails(ctx.value(&tracked) * &w, ErrorKind::Argument, "Tape::input");
    assert_holds(&tape.backward(&(tape.input(tracked)? * &w)?)?[&w], &[4.0]);
    Ok(())
}

#[test]
fn gradients_from_several_threads_accumulate() -> Result<()> {
    let ctx = isolated();
    let [a, b, c] = [(); 3].map(|()| parameter(&ctx, &[0.0, 0.0]));
    let parts = std::thread::scope(|scope| {
        [([1.0, 2.0], &b), ([3.0, 6.0], &c)]
            .map(|(x, bias)| (x, bias, &a))
            .map(|(x, bias, a)| scope.spawn(move || gradients_of(&isolated(), &x, a, bias)))
            .map(|thread| thread.join().unwrap())
    });
    let mut total = Gradients::new();
    for part in parts {
        total.accumulate(&ctx, part?)?;
    }
    total.scale(&ctx, 0.5)?;
    assert_holds(&total[&a], &[2.0, 4.0]);
    assert_holds(&total[&b], &[0.5, 0.5]);
    assert_holds(&total[&c], &[0.5, 0.5]);
    Ok(())
}

#[test]
fn gradients_are_clipped_together_and_can_be_edited() -> Result<()> {
    let ctx = isolated();
    let [a, b] = [(); 2].map(|()| parameter(&ctx, &[0.0, 0.0]));
    let mut gradients = gradients_of(&ctx, &[-7.0, 7.0], &a, &b)?;
    assert_eq!(gradients.clip_norm(&ctx, 5.0)?, 10.0);
    assert_close!(gradients[&a], vector(&ctx, &[-3.5, 3.5]));
    gradients.clip_value(&ctx, 1.0)?;
    assert_holds(&gradients[&a], &[-1.0, 1.0]);
    assert_close!(gradients[&b], vector(&ctx, &[0.5, 0.5]));
    assert_fails(gradients.clip_value(&ctx, -1.0), ErrorKind::Argument, "-1");

    gradients.retain(&a);
    assert!(gradients.get(&b).is_none());
    ctx.negate_assign(gradients.get_mut(&a).unwrap())?;
    let moved = gradients.take(&a).unwrap();
    gradients.insert(&b, moved)?;
    assert!(gradients.get(&a).is_none());
    assert_holds(&gradients[&b], &[1.0, -1.0]);
    assert_fails(gradients.insert(&a, vector(&ctx, &[1.0])), ErrorKind::Shape, "[2]");
    Ok(())
}
