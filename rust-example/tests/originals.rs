//! Each model against its Python original. `make models` stores the originals' answers, downloads
//! the weights and runs these.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context as _, Result};
use rust_example::audio::read_mono;
use rust_example::hub::Source;
use rust_example::labels;
use rust_example::models::silero::{self, Silero};
use rust_example::models::{Format, Weights, gpt2::Gpt2, mobilenet::MobileNetV2, resnet::ResNet};
use rust_example::text::{Decoder, Embedder, Prompter, Role, Sampling};
use rust_example::timm::Config;
use serde_json::from_str;
use tenlane::{Barrier, Bundle, Context, DType, Runtime, TensorRef, assert_close};

const RESNET: &str = "timm/resnet18.a1_in1k";
const GPT2: &str = "distilbert/distilgpt2";

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../build/models").join(name)
}

/// A context, and what the original of `model` took and gave.
fn start(model: &str) -> Result<(Context, Bundle)> {
    let ctx = Runtime::isolated()?.context().threads(2).build()?;
    let original = ctx.load_bundle(stored(&format!("{model}.safetensors")))?;
    Ok((ctx, original))
}

fn texts(original: &Bundle) -> &str {
    original.metadata("texts").unwrap()
}

/// Asserts that no element is off by more than `limit`, and prints the most that one is.
fn check(
    ctx: &Context,
    what: &str,
    ours: &TensorRef,
    theirs: &TensorRef,
    limit: f64,
) -> Result<()> {
    assert_close!(ours, theirs, rtol = 0.0, atol = limit);
    let worst = ctx.item::<f32>(&ctx.max_all(&ctx.abs(&ctx.subtract(ours, theirs)?)?)?)?;
    println!("{what}: within {worst:.1e}");
    Ok(())
}

/// Runs the program among the stored files, and gives whether it succeeded and what it printed.
fn run(arguments: &[&str]) -> Result<(bool, String, String)> {
    let mut program = Command::new(env!("CARGO_BIN_EXE_rust-example"));
    let output = program.args(arguments).current_dir(stored("")).output()?;
    Ok((output.status.success(), output.stdout.try_into()?, output.stderr.try_into()?))
}

#[test]
#[ignore = "run by `make models`"]
fn resnet18_gives_timms_logits() -> Result<()> {
    let (ctx, original) = start("resnet")?;
    let checkpoint = ctx.load_bundle(Source::new(RESNET)?.weights()?)?;
    let model = ResNet::new(&mut Weights::new(&ctx, &checkpoint)?)?;
    let (images, logits) = (original.get("images")?, original.get("logits")?);
    check(&ctx, "ResNet-18, row-major", &model.forward(&ctx, &images)?, &logits, 1e-3)?;
    let images = ctx.channels_last(&images)?;
    check(&ctx, "ResNet-18, channels-last", &model.forward(&ctx, &images)?, &logits, 1e-3)?;
    let model = ResNet::new(&mut Weights::new(&ctx, &checkpoint)?.winograd(false))?;
    check(&ctx, "ResNet-18, no Winograd", &model.forward(&ctx, &images)?, &logits, 1e-3)
}

/// Decoders and resizers round differently, so this is in levels of an 8-bit pixel. A crop that is
/// off by one pixel differs by several on average.
#[test]
#[ignore = "run by `make models`"]
fn photos_are_prepared_as_timm_does() -> Result<()> {
    let (ctx, original) = start("resnet")?;
    let preprocessing = Config::load(&Source::new(RESNET)?)?.preprocessing;
    for (index, name) in from_str::<Vec<String>>(texts(&original))?.iter().enumerate() {
        let theirs = ctx.select(original.get("images")?, 0, index)?;
        let difference = ctx.subtract(&preprocessing.load(&ctx, &stored(name))?, &theirs)?;
        let levels = ctx.item::<f32>(&ctx.mean_all(&ctx.abs(&difference)?)?)? * 0.226 * 255.0;
        println!("{name}: pixels differ by {levels:.2} levels on average");
        assert!(levels < 0.5);
    }
    Ok(())
}

#[test]
#[ignore = "run by `make models`"]
fn classify_labels_the_good_photos_among_bad_ones() -> Result<()> {
    let photos = ["coffee.png", "missing.png", "recording.wav", "flower.jpg", "chelsea.png"];
    let (succeeded, out, errors) = run(&[&["classify", "--workers", "3"][..], &photos].concat())?;
    let lines: Vec<_> = out.lines().collect();
    assert_eq!(lines.len(), 3 * 6, "{out}{errors}");
    let (ctx, original) = start("resnet")?;
    let names: Vec<String> = from_str(texts(&original))?;
    let classes = ctx.to_vec::<i64>(&ctx.argmax(&original.get("logits")?, &[1], false)?)?;
    let labels = labels::load(Path::new("microsoft/resnet-50"))?;
    for (answer, photo) in lines.chunks(6).zip(["coffee.png", "flower.jpg", "chelsea.png"]) {
        let timms = classes[names.iter().position(|name| name == photo).unwrap()];
        assert!(answer[0] == photo && answer[1].ends_with(&labels[timms as usize]), "{out}");
    }
    assert!(lines[1].ends_with("espresso") && lines[13].ends_with("cat"), "{out}");
    assert!(!succeeded && errors.contains("2 of 5 photos"), "{errors}");
    assert!(errors.contains("missing.png: No such file"), "{errors}");
    assert!(errors.contains("recording.wav: it is not a JPEG or PNG"), "{errors}");
    Ok(())
}

/// Replies with the bytes of memory that no other process has, measured while all the workers live.
fn run_shared_resnet(ctx: &Context, _: &[u8]) -> Result<String> {
    let model = ResNet::new(&mut Weights::new(ctx, &ctx.open_bundle("model")?)?)?;
    let original = ctx.open_bundle("original")?;
    for index in 0..3 {
        let row = |name| ctx.slice(original.get(name)?, 0, index..index + 1);
        let logits = model.forward(ctx, &ctx.channels_last(&row("images")?)?)?;
        assert_close!(logits, row("logits")?, rtol = 0.0, atol = 1e-3);
    }
    let barrier = Barrier::open(ctx, "together")?;
    barrier.wait(ctx, Duration::from_secs(300))?;
    let usage = std::fs::read_to_string("/proc/self/smaps_rollup")?;
    barrier.wait(ctx, Duration::from_secs(300))?;
    let mut bytes = 0;
    for line in usage.lines().filter(|line| line.starts_with("Private_")) {
        bytes += 1024 * line.split_whitespace().nth(1).context("no size")?.parse::<usize>()?;
    }
    Ok(bytes.to_string())
}

tenlane::test_workers!(run_shared_resnet);

#[test]
#[ignore = "run by `make models`"]
fn eight_workers_share_one_copy_of_resnet18() -> Result<()> {
    let (ctx, original) = start("resnet")?;
    let path = Source::new(RESNET)?.weights()?;
    let checkpoint = ctx.load_bundle(&path)?;
    let mut weights = Weights::new(&ctx, &checkpoint)?;
    ResNet::new(&mut weights)?;
    let _model = ctx.share_bundle("model", &weights.into_prepared())?;
    let _original = ctx.share_bundle("original", &original)?;
    let _barrier = Barrier::create(&ctx, "together", 8)?;

    let size = path.metadata()?.len();
    let workers: Vec<_> = (0..8).map(|_| ctx.runtime().worker(run_shared_resnet).spawn()).collect();
    for worker in workers {
        let private: u64 = String::from_utf8(worker?.join()?)?.parse()?;
        println!("a worker has {private} private bytes, for {size} of weights");
        assert!(private > 0 && 3 * private < size);
    }
    Ok(())
}

#[test]
#[ignore = "run by `make models`"]
fn a_bottleneck_resnet_gives_torchvisions_logits() -> Result<()> {
    let (ctx, original) = start("bottleneck")?;
    let checkpoint = ctx.load_bundle(stored("bottleneck-weights.safetensors"))?;
    let model = ResNet::new(&mut Weights::new(&ctx, &checkpoint)?)?;
    let logits = model.forward(&ctx, &ctx.channels_last(&original.get("images")?)?)?;
    check(&ctx, "bottleneck ResNet", &logits, &original.get("logits")?, 1e-3)
}

#[test]
#[ignore = "run by `make models`"]
fn mobilenet_gives_torchvisions_logits() -> Result<()> {
    let (ctx, original) = start("mobilenet")?;
    let checkpoint = ctx.load_bundle(stored("mobilenet-weights.safetensors"))?;
    let model = MobileNetV2::new(&mut Weights::new(&ctx, &checkpoint)?)?;
    let logits = model.forward(&ctx, &ctx.channels_last(&original.get("images")?)?)?;
    check(&ctx, "MobileNetV2", &logits, &original.get("logits")?, 1e-3)
}

#[test]
#[ignore = "run by `make models`"]
fn embed_gives_the_embeddings_of_sentence_transformers() -> Result<()> {
    let (ctx, original) = start("minilm")?;
    let sentences: Vec<String> = from_str(texts(&original))?;
    let sentences: Vec<_> = sentences.iter().map(String::as_str).collect();
    let lines = format!("\u{feff}{}\r\n\r\n{}\r\n{}", sentences[2], sentences[1], sentences[4]);
    std::fs::write(stored("lines.txt"), lines)?;
    let names: Vec<_> = original.names().filter_map(|name| name.strip_suffix(" query")).collect();
    assert_eq!(names.len(), 4);
    for name in names {
        let embedder = Embedder::load(&ctx, &Source::new(name)?)?;
        let theirs = original.get(&format!("{name} documents"))?;
        check(&ctx, name, &embedder.embed(&ctx, Role::Document, &sentences)?, &theirs, 1e-4)?;

        let scores = ctx.matmul(&theirs, &original.get(&format!("{name} query"))?)?;
        let scores = ctx.to_vec::<f32>(&scores)?;
        let mut ranked = [(1, 2), (3, 1), (4, 4)];
        ranked.sort_by(|a, b| scores[b.1].total_cmp(&scores[a.1]));
        let line = |(number, row): (u32, usize)| {
            format!("{:6.3}  {number}: {}\n", scores[row], sentences[row])
        };
        let (succeeded, out, errors) = run(&["embed", sentences[0], "lines.txt", "--model", name])?;
        assert!(succeeded, "{errors}");
        assert_eq!(out, ranked.map(line).concat());
    }
    Ok(())
}

/// The scores are those of every pair among the lines of `lines.txt`: the prose, tables and code of
/// two pages of an earlier manual.
#[test]
#[ignore = "run by `make models`"]
fn int8_moves_no_embed_score_by_more_than_0_015() -> Result<()> {
    let (ctx, original) = start("minilm")?;
    let sentences: Vec<String> = from_str(texts(&original))?;
    let lines = include_str!("lines.txt").lines();
    let lines: Vec<_> = sentences.iter().map(String::as_str).chain(lines).collect();
    let source = Source::new("sentence-transformers/all-MiniLM-L6-v2")?;
    let scores = |format| -> Result<_> {
        let embedder = Embedder::load_as(&ctx, &source, format)?;
        let rows = lines.iter().map(|line| embedder.embed(&ctx, Role::Document, &[line]));
        let rows = rows.collect::<Result<Vec<_>>>()?;
        let rows = ctx.concatenate(&Vec::from_iter(rows.iter().map(AsRef::as_ref)), 0)?;
        Ok(ctx.matmul(&rows, &ctx.transpose(&rows, 0, 1)?)?)
    };
    let what = format!("MiniLM in int8, on {} lines", lines.len());
    check(&ctx, &what, &scores(Format::Int8)?, &scores(Format::F32)?, 0.015)
}

#[test]
#[ignore = "run by `make models`"]
fn gpt2_gives_the_original_greedy_tokens() -> Result<()> {
    let (ctx, original) = start("gpt2")?;
    let source = Source::new(GPT2)?;
    let (prompter, checkpoint) = (Prompter::load(&ctx, &source, false)?, source.checkpoint(&ctx)?);
    let decoder = Decoder::load(&ctx, &checkpoint, &prompter.architecture, Format::File, None)?;
    let model = Gpt2::new(&mut Weights::new(&ctx, &checkpoint)?)?;
    let cases: Vec<(String, String)> = from_str(texts(&original))?;
    for (index, (prompt, _)) in cases.iter().enumerate() {
        let part = |name: &str| original.get(&format!("{name}.{index}"));
        let logits =
            model.forward(&ctx, part("prompt")?.as_slice()?, &mut model.cache(&ctx, 32)?)?;
        check(&ctx, "DistilGPT2", &logits, &part("logits")?, 1e-3)?;
        let task = prompter.task(prompt, &Sampling::default())?;
        let tokens = decoder.run(&ctx, &task, DType::F32, |_| Ok(()))?;
        assert_eq!(tokens, part("tokens")?.as_slice::<i64>()?);
        assert_eq!(tokens.len(), 50);
    }
    for model in [GPT2, "fine-tuned"] {
        let (succeeded, out, errors) = run(&["generate", &cases[0].0, "--model", model])?;
        assert!(succeeded, "{errors}");
        assert_eq!(out, format!("{}\n", cases[0].1));
    }
    Ok(())
}

#[test]
#[ignore = "run by `make models`"]
fn silero_gives_the_original_probabilities_and_segments() -> Result<()> {
    let (ctx, original) = start("silero")?;
    let checkpoint = ctx.load_bundle(stored("silero_vad/data/silero_vad_16k.safetensors"))?;
    let model = Silero::new(&mut Weights::new(&ctx, &checkpoint)?)?;
    let samples = read_mono(&stored("recording.wav"), silero::RATE as u32)?;
    let probabilities = model.probabilities(&ctx, &samples)?;
    let ours = ctx.borrow(&[probabilities.len()], &probabilities)?;
    check(&ctx, "Silero VAD", &ours, &original.get("probabilities")?, 1e-4)?;

    let bounds = ctx.to_vec::<i64>(&original.get("segments")?)?;
    let seconds = |sample: i64| sample as f64 / silero::RATE as f64;
    let line = |pair: &[i64]| format!("{:.3}\t{:.3}\n", seconds(pair[0]), seconds(pair[1]));
    let (succeeded, out, errors) = run(&["vad", "recording.wav"])?;
    assert!(succeeded && bounds.len() >= 6, "{errors}");
    assert_eq!(out, bounds.chunks(2).map(line).collect::<String>());
    Ok(())
}
