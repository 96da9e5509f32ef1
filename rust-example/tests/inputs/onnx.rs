//! `classify` and `embed` on ONNX files, so small that their answers can be worked out here.

use std::fs;

use anyhow::Result;
use image::{Rgb, RgbImage};
use serde_json::{Value, json};

use crate::tiny::{Model, bert};
use crate::{message, noise, output, program};

const F32: u64 = 1;
const I32: u64 = 6;
const I64: u64 = 7;
/// A size that may change from run to run.
const ANY: u64 = 0;

fn varint(value: u64) -> Vec<u8> {
    match value {
        ..128 => vec![value as u8],
        _ => [vec![value as u8 | 128], varint(value >> 7)].concat(),
    }
}

/// A protobuf field that is a number.
fn number(field: u64, value: u64) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

/// A protobuf field that is text, bytes or a message.
fn bytes(field: u64, value: impl AsRef<[u8]>) -> Vec<u8> {
    [&varint(field << 3 | 2), &varint(value.as_ref().len() as u64), value.as_ref()].concat()
}

fn input(name: &str, dtype: u64, shape: &[u64]) -> Vec<u8> {
    let axis = |&size: &u64| bytes(1, if size == ANY { vec![] } else { number(1, size) });
    let tensor = [number(1, dtype), bytes(2, Vec::from_iter(shape.iter().flat_map(axis)))].concat();
    bytes(11, [bytes(1, name), bytes(2, bytes(1, tensor))].concat())
}

/// A node with one output. `axes` is its attribute of that name, if it is not empty.
fn node(output: &str, operator: &str, inputs: &[&str], axes: &[u64]) -> Vec<u8> {
    let mut fields: Vec<_> = inputs.iter().map(|name| bytes(1, name)).collect();
    fields.extend([bytes(2, output), bytes(4, operator)]);
    if !axes.is_empty() {
        let list = axes.iter().flat_map(|&axis| number(8, axis)).collect();
        fields.push(bytes(5, [bytes(1, "axes"), list, number(20, 7)].concat()));
    }
    bytes(1, fields.concat())
}

/// A model of opset 13, from the fields of its graph.
fn file(graph: &[Vec<u8>], output: &str) -> Vec<u8> {
    let graph = [graph.concat(), bytes(12, bytes(1, output))].concat();
    [number(1, 8), bytes(7, graph), bytes(8, number(2, 13))].concat()
}

/// Its three logits are the means of the image's channels.
fn channel_means(shape: &[u64], axes: &[u64], last: &str) -> Vec<u8> {
    let (mean, flat) = (node("m", "ReduceMean", &["x"], axes), node("f", "Flatten", &["m"], &[]));
    file(&[input("x", F32, shape), mean, flat, node("y", last, &["f"], &[])], "y")
}

/// Lays the files out as Hugging Face does, with the model in a folder of its own.
fn run(name: &str, files: Model, onnx: &[u8], arguments: &[&str]) -> Result<String> {
    let folder = files.save(name)?;
    fs::create_dir(folder.join("onnx"))?;
    fs::write(folder.join("onnx/model.onnx"), onnx)?;
    fs::write(folder.join("lines.txt"), "a\nb c d e\n\nb a a\n")?;
    // Its left and right quarters are black.
    let colour = |x, _| Rgb(if (40..120).contains(&x) { [255, 102, 51] } else { [0; 3] });
    RgbImage::from_fn(160, 80, colour).save(folder.join("photo.png"))?;
    output(program().args(arguments).arg("--model=onnx/model.onnx").current_dir(folder))
}

fn classify(name: &str, files: Model, onnx: &[u8]) -> Result<String> {
    let files = files.with("config.json", json!({"id2label": {"0": "r", "1": "g", "2": "b"}}));
    run(name, files, onnx, &["classify", "photo.png", "photo.png", "--workers=2"])
}

/// The photo's colour fills this `share` of what the model sees.
fn assert_classes(printed: &str, share: f32, mean: [f32; 3], deviation: [f32; 3]) {
    let weights = [0, 1, 2].map(|c| ((share * [1.0, 0.4, 0.2][c] - mean[c]) / deviation[c]).exp());
    assert_eq!(printed.lines().count(), 8, "{printed}");
    for (percent, label) in printed.lines().filter_map(|line| line.trim().split_once("%  ")) {
        let expected = 100.0 * weights["rgb".find(label).unwrap()] / weights.iter().sum::<f32>();
        assert!((percent.parse::<f32>().unwrap() - expected).abs() < 0.1, "{expected}: {printed}");
    }
}

#[test]
fn classify_takes_either_layout_and_logits_or_probabilities() -> Result<()> {
    for onnx in [
        channel_means(&[ANY; 4], &[2, 3], "Identity"),
        channel_means(&[1, 3, 40, 40], &[2, 3], "Softmax"),
        channel_means(&[ANY, 56, 56, 3], &[1, 2], "Identity"),
    ] {
        let printed = classify("onnx-layouts", Model::default(), &onnx)?;
        assert_classes(&printed, 1.0, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
    }
    Ok(())
}

fn processor(patch: Value) -> Model {
    let colours = json!({"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.6, 0.7]});
    let file = "preprocessor_config.json";
    Model::default().with(file, colours).with(file, patch)
}

#[test]
fn classify_prepares_photos_as_timm_or_transformers_would() -> Result<()> {
    let onnx = channel_means(&[ANY, 3, 40, 40], &[2, 3], "Identity");
    let (mean, deviation) = ([0.1, 0.2, 0.3], [0.5, 0.6, 0.7]);
    let timm =
        json!({"architecture": "vit_tiny", "pretrained_cfg": {"mean": mean, "std": deviation}});
    for (files, share) in [
        (Model::default().with("config.json", timm), 1.0),
        (processor(json!({"size": {"height": 40, "width": 40}})), 0.5),
        (processor(json!({"size": 40, "crop_pct": 0.8})), 1.0),
        (processor(json!({"size": {"shortest_edge": 50}, "crop_size": 40})), 1.0),
        (processor(json!({"size": 60, "crop_size": 40, "feature_extractor_type": "DeiT"})), 0.75),
    ] {
        assert_classes(&classify("onnx-configs", files, &onnx)?, share, mean, deviation);
    }
    Ok(())
}

#[test]
fn classify_says_why_it_refuses_a_file() {
    let good = channel_means(&[ANY, 3, 40, 40], &[2, 3], "Identity");
    let flipped = processor(json!({"size": 40, "do_flip_channel_order": true}));
    for (files, onnx, cause) in [
        (flipped, good.clone(), "do_flip_channel_order"),
        (processor(json!({"size": 32})), good.clone(), "[1, 3, 32, 32]"),
        (Model::default(), good[..good.len() / 2].to_vec(), "cannot load"),
        (Model::default(), channel_means(&[ANY; 4], &[2, 3], "Warp"), "Warp"),
        (Model::default(), channel_means(&[1, 1, 9, 9], &[2, 3], "Relu"), "x: f32 [1, 1, 9, 9]"),
        (Model::default(), encoder(&[], ""), "not one batch of RGB images"),
    ] {
        let error = message(classify("onnx-refused", files, &onnx));
        assert!(error.contains(cause), "{error}");
    }
}

fn table() -> Vec<f32> {
    noise(1).take(32 * 4).collect()
}

/// Each token's state is its row of the [`table`]. `more` are other fields of the graph.
fn encoder(more: &[Vec<u8>], output: &str) -> Vec<u8> {
    let data: Vec<_> = table().into_iter().flat_map(f32::to_le_bytes).collect();
    let table = [number(1, 32), number(1, 4), number(2, F32), bytes(8, "table"), bytes(9, data)];
    let graph = [
        input("input_ids", I64, &[ANY, ANY]),
        input("attention_mask", I32, &[ANY, ANY]),
        bytes(5, table.concat()),
        node("states", "Gather", &["table", "input_ids"], &[]),
        more.concat(),
    ];
    file(&graph, if output.is_empty() { "states" } else { output })
}

/// The unit vector along the sum of the rows of [CLS], the letters and [SEP].
fn embedding(letters: &str) -> [f32; 4] {
    let ids = letters.split(' ').map(|letter| usize::from(letter.as_bytes()[0] - b'a') + 5);
    let (table, ids) = (table(), ids.chain([2, 3]));
    let sum: [f32; 4] = std::array::from_fn(|i| ids.clone().map(|id| table[4 * id + i]).sum());
    sum.map(|x| x / sum.iter().map(|x| x * x).sum::<f32>().sqrt())
}

#[test]
fn embed_pools_the_states_of_an_onnx_file_without_the_padding() -> Result<()> {
    let onnx = encoder(&[input("token_type_ids", I64, &[ANY, ANY])], "");
    let printed = run("onnx-embed", bert(), &onnx, &["embed", "a b", "lines.txt"])?;
    assert_eq!(printed.lines().count(), 3);
    for line in printed.lines() {
        let (score, text) = (line[..6].trim().parse::<f32>()?, line.split_once(": ").unwrap().1);
        let expected: f32 = embedding(text).iter().zip(embedding("a b")).map(|(a, b)| a * b).sum();
        assert!((score - expected).abs() < 1e-3, "{expected}: {printed}");
    }
    Ok(())
}

#[test]
fn embed_says_why_it_refuses_a_file() {
    let flat = encoder(&[node("y", "ReduceMean", &["states"], &[0])], "y");
    for (onnx, option, cause) in [
        (encoder(&[input("pixels", F32, &[1])], ""), "--top=1", "`pixels: f32 [1]`"),
        (encoder(&[], ""), "--weights=int8", "its own formats"),
        (flat, "--top=1", "not a vector for each sentence or token"),
    ] {
        let error = message(run("onnx-unfit", bert(), &onnx, &["embed", "a", "lines.txt", option]));
        assert!(error.contains(cause), "{error}");
    }
}
