//! Problem 2. Tests that run in parallel do not disturb each other. Each of these prints a hash of its
//! result's bits, and `ffi/same-bits.sh` compares those over many runs and test-thread counts.

use std::hash::{DefaultHasher, Hash, Hasher};

use tenlane::*;

fn random(ctx: &Context, shape: &[usize]) -> Result<Tensor> {
    ctx.random_uniform(DType::F32, shape, -0.5, 0.5)
}

fn matmul(ctx: &Context) -> Result<Tensor> {
    let (a, b) = (random(ctx, &[150, 310])?, random(ctx, &[310, 170])?);
    let product = ctx.matmul(&a, &b)?;
    let last_row = ctx.multiply(&ctx.unsqueeze(ctx.select(&a, 0, -1)?, 1)?, &b)?;
    assert_close!(ctx.select(&product, 0, -1)?, ctx.sum(&last_row, &[0], false)?, atol = 1e-4);
    Ok(product)
}

fn convolution(ctx: &Context) -> Result<Tensor> {
    let (x, weight) = (random(ctx, &[2, 16, 30, 30])?, random(ctx, &[24, 16, 3, 3])?);
    let y = Conv::new(ctx, &weight, None)?.forward(ctx, &x)?;
    let patch = ctx.slice(ctx.slice(ctx.select(&x, 0, 1)?, 1, -3..)?, 2, -3..)?;
    let corner = ctx.select(ctx.select(ctx.select(&y, 0, 1)?, 1, -1)?, 1, -1)?;
    assert_close!(
        corner,
        ctx.sum(&ctx.multiply(&weight, &patch)?, &[1, 2, 3], false)?,
        atol = 1e-4
    );
    Ok(y)
}

fn lstm(ctx: &Context) -> Result<Tensor> {
    let (x, ih, hh) =
        (random(ctx, &[12, 16, 48])?, random(ctx, &[384, 48])?, random(ctx, &[384, 96])?);
    let weights = RnnWeights::new(&ih, &hh, None, None);
    let y = Lstm::new(ctx, &[weights])?.forward(ctx, &x)?;
    let gates = ctx.matmul(&ctx.select(&x, 0, 0)?, &ctx.transpose(&ih, 0, 1)?)?;
    let [input, _, cell, output] = ctx.chunks(&gates, 1)?;
    let cell = ctx.multiply(&ctx.sigmoid(&input)?, &ctx.tanh(&cell)?)?;
    assert_close!(ctx.select(&y, 0, 0)?, ctx.multiply(&ctx.sigmoid(&output)?, &ctx.tanh(&cell)?)?);
    Ok(y)
}

fn check_bits(name: &str, compute: fn(&Context) -> Result<Tensor>, seed: u64) -> Result<()> {
    let bits = |threads| {
        let ctx = Runtime::new()?.context().threads(threads).seed(seed).build()?;
        ctx.to_bytes(&compute(&ctx)?)
    };
    let (alone, mut hasher) = (bits(1)?, DefaultHasher::new());
    assert!(alone == bits(2 + seed as usize % 2)?, "the thread count changed the bits");
    alone.hash(&mut hasher);
    println!("bits {name} {seed} {:016x}", hasher.finish());
    Ok(())
}

/// Enough tests to keep 16 test threads busy.
macro_rules! same_bits {
    ($($module:ident = $seed:literal),*) => {$(
        mod $module {
            same_bits!(@ $seed matmul convolution lstm);
        }
    )*};
    (@ $seed:literal $($name:ident)*) => {$(
        #[test]
        fn $name() -> tenlane::Result<()> {
            super::check_bits(stringify!($name), super::$name, $seed)
        }
    )*};
}

same_bits!(seed_1 = 1, seed_2 = 2, seed_3 = 3, seed_4 = 4, seed_5 = 5, seed_6 = 6);

#[test]
fn sixteen_threads_each_see_only_their_own_weights() {
    let (all_created, all_read) = (std::sync::Barrier::new(16), std::sync::Barrier::new(16));
    let see = |own: i32| {
        let ctx = crate::isolated();
        let held =
            ctx.as_ref().ok().map(|ctx| ctx.share("weights", &ctx.full(DType::I32, &[64], own)?));
        all_created.wait();
        let seen = ctx.and_then(|ctx| ctx.to_vec::<i32>(&ctx.open_shared("weights")?));
        all_read.wait();
        assert_eq!((held.map(|held| held.map(drop)), seen), (Some(Ok(())), Ok(vec![own; 64])));
    };
    std::thread::scope(|scope| (0..16).for_each(|own| drop(scope.spawn(move || see(own)))));
}
