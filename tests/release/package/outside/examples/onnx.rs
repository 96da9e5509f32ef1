//! A program to weigh: it loads, shares and runs an ONNX model. Any model links every operator.

use tenlane::{Model, Result, Runtime};

/// `y = Relu(x)`, for `x` of shape `[n, 2]`.
const RELU: &[u8] = b"\x08\x08:)\n\x0c\n\x01x\x12\x01y\"\x04ReluZ\x14\n\x01x\x12\x0f\n\r\x08\x01\
    \x12\t\n\x03\x12\x01n\n\x02\x08\x02b\x03\n\x01yB\x02\x10\x11";

fn main() -> Result<()> {
    let runtime = Runtime::builder().shared_directory(std::env::temp_dir()).isolated(true);
    let ctx = runtime.build()?.context().threads(2).build()?;
    std::fs::write("relu.onnx", RELU).expect("the folder is writable");
    let model = Model::load(&ctx, "relu.onnx")?.share(&ctx, "model")?;
    let outputs = model.run(&ctx, &[("x", &ctx.tensor(&[1, 2], &[-1.0f32, 3.0])?)])?;
    assert_eq!(outputs["y"].as_slice::<f32>()?, [0.0, 3.0]);
    Ok(())
}
