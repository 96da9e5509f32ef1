//! ONNX models, whose files are written here.

use std::thread;

use tenlane::*;

use crate::{Scratch, assert_fails, floats, isolated};

test_workers!(score);

fn varint(mut value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 128 {
        bytes.push(value as u8 | 128);
        value >>= 7;
    }
    [bytes, vec![value as u8]].concat()
}

/// A field of a Protocol Buffers message. The numbers below are those of onnx.proto.
fn field(number: usize, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [varint(number << 3 | 2), varint(bytes.as_ref().len()), bytes.as_ref().to_vec()].concat()
}

fn integer(number: usize, value: usize) -> Vec<u8> {
    [varint(number << 3), varint(value)].concat()
}

fn node(operator: &str, inputs: &[&str], output: &str) -> Vec<u8> {
    let inputs: Vec<_> = inputs.iter().flat_map(|name| field(1, name)).collect();
    field(1, [inputs, field(2, output), field(4, operator)].concat())
}

/// The type of an f32 tensor. Each size is a number, a name, or empty for any.
fn tensor_type(sizes: &[&str]) -> Vec<u8> {
    let size = |size: &&str| match size.parse() {
        Ok(size) => field(1, integer(1, size)),
        Err(_) => field(1, if size.is_empty() { vec![] } else { field(2, size) }),
    };
    field(1, [integer(1, 1), field(2, sizes.iter().flat_map(size).collect::<Vec<_>>())].concat())
}

fn input(name: &str, type_proto: Vec<u8>) -> Vec<u8> {
    field(11, [field(1, name), field(2, type_proto)].concat())
}

fn output(name: &str) -> Vec<u8> {
    field(12, field(1, name))
}

/// `data` is the field that has the elements, or says where they are.
fn initializer(name: &str, shape: &[usize], data: Vec<u8>) -> Vec<u8> {
    let sizes = shape.iter().flat_map(|&size| integer(1, size)).collect();
    field(5, [sizes, integer(2, 1), field(8, name), data].concat())
}

fn raw(values: impl IntoIterator<Item = f32>) -> Vec<u8> {
    values.into_iter().flat_map(f32::to_le_bytes).collect()
}

fn file(graph: &[Vec<u8>]) -> Vec<u8> {
    let metadata = field(14, [field(1, "author"), field(2, "me")].concat());
    [integer(1, 8), field(7, graph.concat()), field(8, integer(2, 18)), metadata].concat()
}

const WIDTH: usize = 256;

/// `product = x @ w`, where `w[i][j] = j - 1`, and `y = relu(product + shift)`.
fn layer() -> Vec<u8> {
    let weights = raw((0..WIDTH * WIDTH).map(|index| (index % WIDTH) as f32 - 1.0));
    file(&[
        input("x", tensor_type(&["batch", "256"])),
        input("shift", tensor_type(&["batch", ""])),
        initializer("w", &[WIDTH, WIDTH], field(9, weights)),
        node("MatMul", &["x", "w"], "product"),
        node("Add", &["product", "shift"], "sum"),
        node("Relu", &["sum"], "y"),
        output("y"),
        output("product"),
    ])
}

/// Checks a run of `layer` on `rows` rows of ones.
fn check_layer(ctx: &Context, model: &Model, rows: usize) -> Result<()> {
    let (x, shift) =
        (ctx.full(DType::F32, &[rows, WIDTH], 1)?, ctx.full(DType::F32, &[rows, 1], 5)?);
    let outputs = model.run(ctx, &[("shift", &shift), ("x", &x)])?;
    let row = (0..WIDTH).map(|j| (256.0 * (j as f32 - 1.0) + 5.0).max(0.0));
    assert_eq!(outputs["y"].as_slice::<f32>()?, row.collect::<Vec<_>>().repeat(rows));
    assert_eq!(outputs[1].as_slice::<f32>()?[..3], [-256.0, 0.0, 256.0]);
    Ok(())
}

#[test]
fn a_file_loads_and_describes_itself() -> Result<()> {
    let (ctx, folder) = (Context::new()?, Scratch::new());
    std::fs::write(folder.0.join("layer.onnx"), layer()).unwrap();
    let model = Model::load(&ctx, folder.0.join("layer.onnx"))?;
    std::fs::write(folder.0.join("layer.onnx"), "gone").unwrap();
    check_layer(&ctx, &model, 3)?;

    let (x, batch) = (&model.inputs()[0], Dimension::Named("batch".into()));
    assert_eq!((x.dtype, &x.shape), (Some(DType::F32), &Some(vec![batch, Dimension::Fixed(256)])));
    assert_eq!(model.inputs()[1].to_string(), "shift: f32 [batch, ?]");
    assert_eq!(model.outputs()[1].to_string(), "product: any dtype");
    assert_eq!((model.metadata("author"), model.metadata("none")), (Some("me"), None));
    assert!(model.metadata_keys().any(|key| key == "author"));
    assert!(format!("{model:?}").contains("x: f32 [batch, 256]"));
    assert_fails(Model::load(&ctx, folder.0.join("none.onnx")), ErrorKind::NotFound, "none.onnx");
    Ok(())
}

#[test]
fn failures_name_their_cause() -> Result<()> {
    let ctx = Context::new()?;
    let x = input("x", tensor_type(&[]));
    let strange = file(&[x, node("Foo", &["x"], "a"), node("Bar", &["a"], "b"), output("b")]);
    assert_fails(Model::from_bytes(&ctx, &strange), ErrorKind::Unsupported, "Foo, Bar");
    assert_fails(Model::from_bytes(&ctx, &layer()[..99]), ErrorKind::Format, "model_load");

    let model = Model::from_bytes(&ctx, &layer())?;
    let (x, shift) = (ctx.zeros(DType::F32, &[2, WIDTH])?, floats(&ctx, &[1, 1], &[0.0]));
    assert_fails(model.run(&ctx, &[("x", &x)]), ErrorKind::Argument, "\"shift\" is missing");
    assert_fails(model.run(&ctx, &[("z", &x)]), ErrorKind::NotFound, "no input named \"z\"");
    assert_fails(model.run(&ctx, &[("x\0", &x)]), ErrorKind::Argument, "NUL");
    let inputs = [("x", &*x), ("shift", &*shift)];
    assert_fails(model.run(&ctx, &inputs)?.get("z"), ErrorKind::NotFound, "[\"y\", \"product\"]");
    Ok(())
}

#[test]
fn options_reach_the_loader() -> Result<()> {
    let (ctx, folder) = (Context::new()?, Scratch::new());
    let matmuls = |options: ModelOptions| {
        let model = Model::from_bytes_with(&ctx, &layer(), &options)?;
        check_layer(&ctx, &model, 1)?;
        let count = model.operators().find(|count| count.name == "MatMul").unwrap();
        Ok::<_, Error>((count.loaded, count.optimized))
    };
    assert_eq!(matmuls(ModelOptions::new())?, (1, 0));
    assert_eq!(matmuls(ModelOptions::new().no_passes(true))?, (1, 1));
    assert_eq!(
        matmuls(ModelOptions::new().skip_pass("simplify").skip_pass("fuse_linear"))?,
        (1, 1)
    );
    assert_fails(matmuls(ModelOptions::new().skip_pass("magic")), ErrorKind::Argument, "magic");

    std::fs::write(folder.0.join("w.bin"), raw([4.0])).unwrap();
    let external = [field(13, [field(1, "location"), field(2, "w.bin")].concat()), integer(14, 1)];
    let (w, default) = (input("w", tensor_type(&["1"])), initializer("w", &[1], external.concat()));
    let bytes = file(&[w, default, node("Neg", &["w"], "y"), output("y")]);
    let options = ModelOptions::new().data_folder(&folder.0);
    let model = Model::from_bytes_with(&ctx, &bytes, &options)?;
    assert_eq!(model.inputs()[0].to_string(), "w: f32 [1], with a default");
    assert_eq!(model.run(&ctx, &[])?[0].as_slice::<f32>()?, [-4.0]);
    let options = options.freeze_defaults(true);
    assert!(Model::from_bytes_with(&ctx, &bytes, &options)?.inputs().is_empty());
    let both = Model::from_bytes_with(&ctx, &bytes, &options.keep_defaults(true));
    assert_fails(both, ErrorKind::Argument, "both frozen and kept");
    Ok(())
}

#[test]
fn outputs_are_chosen_taken_or_written_into_given_tensors() -> Result<()> {
    let ctx = isolated();
    let model = Model::from_bytes(&ctx, &layer())?;
    let (x, shift) = (ctx.full(DType::F32, &[1, WIDTH], 1)?, floats(&ctx, &[1, 1], &[5.0]));
    let start = || model.prepare().input("x", &x).input("shift", &shift);
    let mut y = ctx.create_shared("y", DType::F32, &[1, WIDTH])?;
    let mut small = floats(&ctx, &[1], &[0.0]);
    let failed = start().output_into("y", &mut y).output_into("product", &mut small).run(&ctx);
    assert_fails(failed, ErrorKind::Shape, "output \"product\"");
    assert_eq!(ctx.to_vec::<f32>(&y)?[1], 0.0);

    let mut outputs = start().output("product").output_into("y", &mut y).run(&ctx)?;
    assert_eq!(ctx.to_vec::<f32>(&y)?[..3], [0.0, 5.0, 261.0]);
    assert_eq!(outputs.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["product"]);
    assert_eq!(outputs.take("product")?.as_mut_slice::<f32>()?[0], -256.0);
    assert_fails(outputs.take("product"), ErrorKind::NotFound, "was taken");
    Ok(())
}

#[test]
fn sequences_and_optionals_go_in_and_out() -> Result<()> {
    let ctx = Context::new()?;
    let bytes = file(&[
        input("items", field(4, field(1, tensor_type(&[""])))),
        input("maybe", field(9, field(1, tensor_type(&[""])))),
        node("SequenceErase", &["items"], "fewer"),
        node("Identity", &["maybe"], "same"),
        output("fewer"),
        output("same"),
    ]);
    let model = Model::from_bytes(&ctx, &bytes)?;
    assert_eq!(model.inputs()[0].to_string(), "items: sequence of f32 [?]");
    assert_eq!(model.inputs()[1].to_string(), "maybe: optional f32 [?]");
    let a = floats(&ctx, &[2], &[1.0, 2.0]);
    let mut outputs = model.prepare().input_sequence("items", &[&a, &a, &a]).run(&ctx)?;
    assert!(outputs.contains("fewer") && !outputs.contains("same"));
    assert_fails(outputs.take("fewer"), ErrorKind::Argument, "is a sequence");
    let mut fewer = outputs.take_sequence("fewer")?;
    fewer[0].as_mut_slice::<f32>()?[0] = 9.0;
    assert_eq!((fewer.len(), fewer[1].as_slice::<f32>()?), (2, &[1.0, 2.0][..]));
    assert_eq!(a.as_slice::<f32>()?, [1.0, 2.0]);
    Ok(())
}

#[test]
fn threads_run_one_model_that_outlives_its_context() -> Result<()> {
    let model = Model::from_bytes(&Context::new()?, &layer())?;
    let threads = (1..=4).map(|count| {
        let model = model.clone();
        thread::spawn(move || {
            let ctx = Runtime::new()?.context().threads(count).build()?;
            (1..10).try_for_each(|rows| check_layer(&ctx, &model, 7 * rows))
        })
    });
    threads.collect::<Vec<_>>().into_iter().try_for_each(|thread| thread.join().unwrap())
}

fn score(ctx: &Context, _: &[u8]) -> Result<()> {
    check_layer(ctx, &Model::open(ctx, "layer")?, 2)?;
    let (peak, weights) = (ctx.runtime().live_counts().peak_bytes, 4 * WIDTH * WIDTH);
    assert!((peak as usize) < weights / 2, "the worker held {peak} bytes");
    Ok(())
}

#[test]
fn workers_run_one_shared_copy() -> Result<()> {
    let ctx = isolated();
    let shared = Model::from_bytes(&ctx, &layer())?.share(&ctx, "layer")?;
    let workers = [ctx.runtime().worker(score).spawn()?, ctx.runtime().worker(score).spawn()?];
    workers.into_iter().try_for_each(|worker| worker.join().map(drop))?;

    let (packed, folder) = (shared.packed(&ctx)?, Scratch::new());
    check_layer(&ctx, &Model::from_packed(&ctx, &packed)?, 1)?;
    assert_fails(ctx.save_bundle(&packed, folder.0.join("m")), ErrorKind::Unsupported, "packed");
    drop((shared, packed));
    assert_fails(Model::open(&ctx, "layer"), ErrorKind::NotFound, "layer");
    Ok(())
}

#[test]
fn the_profile_has_a_row_for_each_node() -> Result<()> {
    let ctx = Context::new()?;
    let model = Model::from_bytes_with(&ctx, &layer(), &ModelOptions::new().no_passes(true))?;
    ctx.start_profile()?;
    (0..2).try_for_each(|_| check_layer(&ctx, &model, 1))?;
    let profile = ctx.profile_by_node();
    let product = profile.entries().iter().find(|entry| entry.node == "product").unwrap();
    assert_eq!((&*product.operator, product.calls, product.flops), ("MatMul", 2, 4.0 * 65536.0));
    assert!(product.kernel.is_some() && product.time < profile.total());
    assert_eq!(profile.to_string().lines().count(), 4);
    Ok(())
}
