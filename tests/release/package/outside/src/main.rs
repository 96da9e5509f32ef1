//! A program to weigh: it saves and loads a ResNet-18 of random weights, shares it, and runs it.

use outside::models::{Weights, resnet::ResNet};
use tenlane::{Bundle, Context, DType, Result, Runtime};

fn checkpoint(ctx: &Context) -> Result<Bundle> {
    let mut bundle = Bundle::new(ctx)?;
    bundle.add(ctx, "fc.weight", &ctx.random_normal(DType::F32, &[1000, 512], 0.0, 0.01)?)?;
    let mut add = |conv: &str, norm: &str, [outputs, inputs, size]: [usize; 3]| {
        let weight = ctx.random_normal(DType::F32, &[outputs, inputs, size, size], 0.0, 0.01)?;
        bundle.add(ctx, &format!("{conv}.weight"), &weight)?;
        let values = ctx.random_uniform(DType::F32, &[outputs], 0.5, 1.0)?;
        ["weight", "bias", "running_mean", "running_var"]
            .iter()
            .try_for_each(|part| bundle.add(ctx, &format!("{norm}.{part}"), &values))
    };
    add("conv1", "bn1", [64, 3, 7])?;
    let mut inputs = 64;
    for (stage, block) in (1..=4).flat_map(|stage| [(stage, 0), (stage, 1)]) {
        let (name, width) = (|part| format!("layer{stage}.{block}.{part}"), 32 << stage);
        add(&name("conv1"), &name("bn1"), [width, inputs, 3])?;
        add(&name("conv2"), &name("bn2"), [width, width, 3])?;
        if inputs != width {
            add(&name("downsample.0"), &name("downsample.1"), [width, inputs, 1])?;
        }
        inputs = width;
    }
    Ok(bundle)
}

fn main() -> Result<()> {
    let runtime = Runtime::builder().shared_directory(std::env::temp_dir()).isolated(true);
    let ctx = runtime.build()?.context().threads(2).seed(1).build()?;
    ctx.save_bundle(&checkpoint(&ctx)?, "resnet18.safetensors")?;
    let shared = ctx.share_bundle("model", &ctx.load_bundle("resnet18.safetensors")?)?;
    let model = ResNet::new(&mut Weights::new(&ctx, &shared)?)?;

    let image = ctx.random_normal(DType::F32, &[1, 3, 224, 224], 0.0, 1.0)?;
    let logits = model.forward(&ctx, &image)?;
    assert_eq!(logits.shape(), [1, 1000]);
    assert!(logits.as_slice::<f32>()?.iter().all(|logit| logit.is_normal()));
    Ok(())
}
