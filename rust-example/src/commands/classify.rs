//! `classify`: worker processes label photos with one shared, prepared copy of a model.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{Write, stdout};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use rust_example::hub::Source;
use rust_example::labels;
use rust_example::models::{Weights, resnet::ResNet};
use rust_example::onnx::{self, ImageClassifier};
use rust_example::photo::Preprocessing;
use rust_example::timm::Config;
use tenlane::{
    Bundle, BundleBuilder, Context, DType, ErrorKind, Model, Runtime, SharedTensor, Tensor,
    TensorRef,
};

use super::printable;
use super::team::{self, Counter};
use super::watch::{report_ready, watch};

/// timm's configs name no ImageNet classes, and this one does.
const IMAGENET_LABELS: &str = "microsoft/resnet-50";

#[derive(clap::Args)]
pub struct Arguments {
    /// JPEG or PNG files
    #[arg(required = true, value_name = "PHOTO")]
    photos: Vec<PathBuf>,
    /// A ResNet: a Hugging Face name, a directory or a safetensors file. Or any classifier, as an
    /// ONNX file
    #[arg(long, default_value = "timm/resnet18.a1_in1k")]
    model: PathBuf,
    /// The classes' names: a file with one on each line, a JSON file or a Hugging Face name
    /// [default: the model's own, or ImageNet's]
    #[arg(long)]
    labels: Option<PathBuf>,
    /// Labels to print for each photo
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
    #[command(flatten)]
    team: team::Arguments,
}

/// The workers' results in shared memory, a row for each photo. They survive a worker's death.
struct Answers {
    classes: SharedTensor,
    probabilities: SharedTensor,
    /// Zero until the photo has been processed, and then `LABELLED` or `FAILED`.
    states: SharedTensor,
}

const LABELLED: i32 = 1;
const FAILED: i32 = 2;

pub fn run(arguments: &Arguments) -> Result<()> {
    let runtime = Runtime::isolated()?;
    let ctx = runtime.context().build()?;
    let source = Source::new(&arguments.model)?;
    let Packed { mut builder, config, classes } = match source.onnx() {
        Some(path) => pack_onnx(&ctx, &source, path)?,
        None => pack_resnet(&ctx, &source)?,
    };
    builder.set_metadata(&ctx, "preprocessing", &serde_json::to_string(&config.preprocessing)?)?;
    let labels = load_labels(arguments.labels.as_deref(), &config, classes)?;

    let count = arguments.photos.len();
    let shape = [count, classes.min(arguments.top as usize)];
    // Names come last: until a worker runs, nothing would remove them after Ctrl-C.
    let _next = Counter::create(&ctx, "next photo")?;
    let answers = Answers {
        classes: ctx.create_shared("classes", DType::I64, &shape)?,
        probabilities: ctx.create_shared("probabilities", DType::F32, &shape)?,
        states: ctx.create_shared("states", DType::I32, &[count])?,
    };
    let _model = builder.publish(&ctx, "model")?;
    let problems = run_workers(&ctx, arguments, &answers)?;

    let mut out = stdout().lock();
    let mut failures = 0;
    for (index, state) in ctx.to_vec::<i32>(&answers.states)?.into_iter().enumerate() {
        let photo = printable(&arguments.photos[index].to_string_lossy()).replace('\n', "\\n");
        if state != LABELLED {
            let problem = problems.get(&index).map_or("its worker died", String::as_str);
            eprintln!("error: {photo}: {}", printable(problem));
            failures += 1;
            continue;
        }
        writeln!(out, "{photo}")?;
        let classes = ctx.to_vec::<i64>(&ctx.select(&answers.classes, 0, index)?)?;
        let probabilities = ctx.to_vec::<f32>(&ctx.select(&answers.probabilities, 0, index)?)?;
        for (class, probability) in classes.into_iter().zip(probabilities) {
            writeln!(out, "{:7.2}%  {}", 100.0 * probability, printable(&labels[class as usize]))?;
        }
    }
    ensure!(failures == 0, "{failures} of {count} photos could not be classified");
    Ok(())
}

/// A model in shared memory, still without a name.
struct Packed {
    builder: BundleBuilder,
    config: Config,
    classes: usize,
}

fn pack_onnx(ctx: &Context, source: &Source, path: &Path) -> Result<Packed> {
    let model = onnx::load(ctx, path)?;
    let classifier = ImageClassifier::new(model.clone())?;
    let config = Config::load_for_onnx(source, classifier.side())?;
    // A trial run counts the classes, and finds a misfit once instead of for each photo.
    let side = config.preprocessing.side();
    let trial = classifier.probabilities(ctx, &ctx.zeros(DType::F32, &[1, 3, side, side])?)?;
    let mut builder = BundleBuilder::new(ctx)?;
    for (name, tensor) in model.packed(ctx)?.iter() {
        builder.add(ctx, name, tensor)?;
    }
    builder.set_metadata(ctx, "origin", "onnx")?;
    Ok(Packed { builder, config, classes: trial.shape()[0] })
}

fn pack_resnet(ctx: &Context, source: &Source) -> Result<Packed> {
    let config = Config::load(source)?;
    let checkpoint = source.checkpoint(ctx)?;
    let share = |winograd: bool| {
        let mut builder = BundleBuilder::new(ctx)?;
        let mut weights = Weights::new(ctx, &checkpoint)?.winograd(winograd).sharing(&mut builder);
        ResNet::new(&mut weights)?;
        if let Some(name) = weights.unused().next() {
            let message = format!("it has {name:?}, which a plain ResNet does not");
            return Err(tenlane::Error::new(ErrorKind::Format, message));
        }
        Ok(builder)
    };
    let shared = match share(true) {
        // A Docker container has 64 MB of shared memory, where ResNet-18 fits only without
        // Winograd's larger packed weights.
        Err(error) if error.kind() == ErrorKind::NoSpace => share(false),
        outcome => outcome,
    };
    let builder = shared.context("cannot set the model up as a ResNet of timm or torchvision")?;
    Ok(Packed { builder, config, classes: checkpoint.get("fc.weight")?.shape()[0] })
}

/// Gives the probability of each class, for one image.
type Classifier<'a> = Box<dyn Fn(&TensorRef) -> Result<Tensor> + 'a>;

fn unpack<'a>(ctx: &'a Context, shared: &Bundle) -> Result<Classifier<'a>> {
    if shared.metadata("origin") == Some("onnx") {
        let model = ImageClassifier::new(Model::from_packed(ctx, shared)?)?;
        return Ok(Box::new(move |image| model.probabilities(ctx, image)));
    }
    let model = ResNet::new(&mut Weights::new(ctx, shared)?)?;
    Ok(Box::new(move |image| Ok(ctx.softmax(&ctx.select(model.forward(ctx, image)?, 0, 0)?, 0)?)))
}

fn load_labels(given: Option<&Path>, config: &Config, classes: usize) -> Result<Vec<String>> {
    let numbers = || (0..classes).map(|class| format!("class {class}")).collect();
    let found = given.map_or_else(|| config.classes.labels(), |name| labels::load(name).map(Some));
    let labels = match found? {
        Some(labels) => labels,
        None if classes != 1000 => numbers(),
        None => labels::load(Path::new(IMAGENET_LABELS)).unwrap_or_else(|error| {
            eprintln!("warning: printing class numbers, for want of --labels: {error:#}");
            numbers()
        }),
    };
    ensure!(labels.len() == classes, "there are {} labels for {classes} classes", labels.len());
    Ok(labels)
}

/// Gives what went wrong with each photo that failed, by its index.
fn run_workers(
    ctx: &Context,
    arguments: &Arguments,
    answers: &Answers,
) -> Result<HashMap<usize, String>> {
    let paths: Vec<_> = arguments.photos.iter().map(|path| path.as_os_str().as_bytes()).collect();
    let spawn = || arguments.team.spawn(ctx.runtime().worker(work), &paths.join(&0), paths.len());
    let names = ["model", "next photo", "classes", "probabilities", "states"];
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} photos, {eta} left")?;
    let bar = ProgressBar::new(paths.len() as u64).with_style(style);
    let replies = watch(ctx, &names, spawn, || {
        let states = ctx.to_vec::<i32>(&answers.states)?;
        bar.set_position(states.iter().filter(|&&state| state != 0).count() as u64);
        Ok(())
    })?;
    bar.finish_and_clear();

    let mut problems = HashMap::new();
    for reply in replies {
        problems.extend(serde_json::from_slice::<Vec<(usize, String)>>(&reply)?);
    }
    Ok(problems)
}

/// A worker process.
pub fn work(ctx: &Context, args: &[u8]) -> Result<Vec<u8>> {
    team::take_job(ctx, args, label_photos)
}

/// Takes NUL-separated paths, and replies with its errors as JSON.
fn label_photos(ctx: &Context, paths: &[u8]) -> Result<Vec<u8>> {
    let paths: Vec<_> = paths.split(|&byte| byte == 0).map(OsStr::from_bytes).collect();
    let shared = ctx.open_bundle("model")?;
    let classify = unpack(ctx, &shared)?;
    let preprocessing: Preprocessing =
        serde_json::from_str(shared.metadata("preprocessing").unwrap_or_default())?;
    let next = Counter::open(ctx, "next photo")?;
    let answers = Answers {
        classes: ctx.open_shared("classes")?,
        probabilities: ctx.open_shared("probabilities")?,
        states: ctx.open_shared("states")?,
    };
    report_ready(ctx)?;

    let label = |index: usize| -> Result<()> {
        let all = classify(&preprocessing.load(ctx, Path::new(paths[index]))?)?;
        let top = answers.classes.shape()[1];
        let (probabilities, classes) = ctx.top_k(&all, top, 0, true)?;
        ctx.copy(&classes, &mut ctx.select(&answers.classes, 0, index)?)?;
        Ok(ctx.copy(&probabilities, &mut ctx.select(&answers.probabilities, 0, index)?)?)
    };
    let mut problems = Vec::new();
    while let Some(index) = next.take(ctx, paths.len())? {
        let outcome = label(index);
        ctx.atomic(&answers.states, index).store(if outcome.is_ok() {
            LABELLED
        } else {
            FAILED
        })?;
        problems.extend(outcome.err().map(|error| (index, format!("{error:#}"))));
    }
    Ok(serde_json::to_vec(&problems)?)
}
