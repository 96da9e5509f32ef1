//! Each kind of module, as `tests/reference/training/modules.py` has it.

use tenlane::{Bundle, Context, Layer, Module, Result, Runtime, nn};

use crate::exchanged;

/// Saves the initial state. Then loads PyTorch's, runs with it, and saves it again.
fn exchange(ctx: &Context, name: &str, module: Result<impl Module + Layer>) -> Result<()> {
    let module = module?;
    module.save(ctx, exchanged(name, "initial"))?;
    module.load(ctx, exchanged(name, "theirs"))?;
    module.eval();
    let y = ctx.value(ctx.load_bundle(exchanged(name, "inputs"))?.get("x")?).apply(&module)?;
    ctx.save_bundle(&Bundle::from_tensors(ctx, &[("y", &y)])?, exchanged(name, "results"))?;
    module.save(ctx, exchanged(name, "ours"))
}

#[test]
#[ignore = "needs PyTorch"]
fn exchange_each_modules_state_with_pytorch() -> Result<()> {
    let ctx = &Runtime::new()?.context().seed(0).build()?;
    exchange(ctx, "Linear", nn::Linear::new(ctx, 48, 600))?;
    exchange(ctx, "Linear-unbiased", nn::Linear::builder(48, 64).bias(false).build(ctx))?;

    let conv = |outputs, window: &[usize]| nn::Conv::builder(48, outputs, window);
    exchange(ctx, "Conv-1d", conv(600, &[3]).dilation(2).build(ctx))?;
    exchange(ctx, "Conv-grouped", conv(600, &[3, 2]).stride(2).padding(1).groups(4).build(ctx))?;
    let transposed = |outputs, window| conv(outputs, window).transposed(true);
    exchange(ctx, "Conv-transposed-1d", transposed(32, &[4]).bias(false).build(ctx))?;
    exchange(ctx, "Conv-transposed", transposed(600, &[3, 3]).stride(2).groups(2).build(ctx))?;

    exchange(ctx, "Embedding", nn::Embedding::new(ctx, 100, 48))?;
    exchange(ctx, "Embedding-padded", nn::Embedding::builder(100, 48).padding_index(3).build(ctx))?;

    exchange(ctx, "BatchNorm", nn::BatchNorm::new(ctx, 48))?;
    exchange(ctx, "LayerNorm", nn::LayerNorm::new(ctx, &[3, 48]))?;
    exchange(ctx, "RmsNorm", nn::RmsNorm::new(ctx, &[48]))?;
    exchange(ctx, "GroupNorm", nn::GroupNorm::new(ctx, 4, 48))?;

    exchange(ctx, "Lstm", nn::Lstm::builder(48, 128).layers(2).bidirectional(true).build(ctx))?;
    let lstm = nn::Lstm::builder(48, 32).bias(false).batch_first(true);
    exchange(ctx, "Lstm-unbiased", lstm.build(ctx))?;
    let gru = nn::Gru::builder(48, 128).layers(2).bidirectional(true).dropout(0.5);
    exchange(ctx, "Gru", gru.build(ctx))?;

    let attention = |heads| nn::MultiheadAttention::builder(48, heads);
    exchange(ctx, "MultiheadAttention", attention(4).dropout(0.5).build(ctx))?;
    let unbiased = attention(2).bias(false).batch_first(true);
    exchange(ctx, "MultiheadAttention-unbiased", unbiased.build(ctx))?;
    exchange(ctx, "Dropout", Ok(nn::Dropout::new(0.5)))
}
