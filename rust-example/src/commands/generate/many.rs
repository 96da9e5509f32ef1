//! `generate --prompts`: worker processes continue many prompts with one shared copy of a model.

use std::io::{Write, stdout};
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use rust_example::models::Weights;
use rust_example::text::{Architecture, Decoder, Task};
use serde::{Deserialize, Serialize};
use tenlane::{BundleBuilder, Context, DType, Runtime, SharedTensor};

use super::{Arguments, CacheType, decode, encode, print_speed};
use crate::commands::team::{self, Counter};
use crate::commands::watch::{report_ready, watch};
use crate::commands::{printable, read_lines};

#[derive(Deserialize, Serialize)]
struct Job {
    architecture: Architecture,
    seed: Option<u64>,
    kv_cache: CacheType,
    /// Each with its prompt's line number.
    tasks: Vec<(usize, Task)>,
}

/// The workers' results in shared memory. They survive a worker's death.
struct Answers {
    /// A row for each task.
    tokens: SharedTensor,
    /// `WAITING`, `FAILED`, or one more than the number of a task's new tokens.
    states: SharedTensor,
}

const WAITING: i64 = 0;
const FAILED: i64 = -1;

pub fn run(arguments: &Arguments, file: &Path) -> Result<()> {
    let mut prompts = read_lines(file)?;
    // An editor does not show the spaces at a line's end, and they would change its continuation.
    prompts.iter_mut().for_each(|(_, prompt)| prompt.truncate(prompt.trim_end().len()));
    let runtime = Runtime::isolated()?;
    let ctx = arguments.compute.context_of(&runtime)?;
    let plan = arguments.plan(&ctx, prompts.iter().map(|(_, prompt)| prompt.clone()).collect())?;
    let mut builder = BundleBuilder::new(&ctx)?;
    let max_length = arguments.load(&ctx, &plan, Some(&mut builder))?.max_length();

    let (total, mut tasks, mut accepted) = (prompts.len(), Vec::new(), Vec::new());
    for ((line, prompt), task) in prompts.into_iter().zip(plan.tasks) {
        match task {
            Ok(task) => {
                tasks.push((line, task));
                accepted.push((line, prompt));
            }
            Err(problem) => complain(line, &problem),
        }
    }
    let (count, most) = (tasks.len(), tasks.iter().map(|(_, task)| task.count).max().unwrap_or(0));
    let &Arguments { seed, kv_cache, .. } = arguments;
    let job = encode(&Job { architecture: plan.architecture, seed, kv_cache, tasks })?;

    // Names come last: until a worker runs, nothing would remove them after Ctrl-C.
    let answers = Answers {
        tokens: ctx.create_shared("tokens", DType::I32, &[count, most.min(max_length)])?,
        states: ctx.create_shared("states", DType::I64, &[count])?,
    };
    let _next = Counter::create(&ctx, "next prompt")?;
    let _model = builder.publish(&ctx, "model")?;

    let (start, mut lengths) = (Instant::now(), Vec::new());
    // Prints a task's result if it has one, and gives whether it is over.
    let mut print = |index: usize| -> Result<bool> {
        let state = ctx.atomic::<i64>(&answers.states, index).load()?;
        if let Ok(length) = usize::try_from(state - 1) {
            let tokens = ctx.slice(ctx.select(&answers.tokens, 0, index)?, 0, ..length)?;
            let (tokens, (line, prompt)) = (ctx.cast(&tokens, DType::I64)?, &accepted[index]);
            let text = arguments.transcript(&plan.vocabulary, prompt).finish(tokens.as_slice()?)?;
            writeln!(
                stdout(),
                "==> {line} <==\n{}",
                printable(&(arguments.opening(prompt) + &text))
            )?;
            lengths.push(length);
        }
        Ok(state != WAITING)
    };
    let team = team::Arguments::new(arguments.workers, &arguments.compute);
    let names = ["model", "next prompt", "tokens", "states"];
    let spawn = move || team.spawn(runtime.worker(work), job.as_bytes(), count);
    let mut printed = 0;
    watch(&ctx, &names, spawn, || {
        while printed < count && print(printed)? {
            printed += 1;
        }
        Ok(())
    })?;
    for (index, &(line, _)) in accepted.iter().enumerate().skip(printed) {
        if !print(index)? {
            complain(line, "no worker finished it");
        }
    }
    let failures = total - lengths.len();
    ensure!(failures == 0, "{failures} of {total} prompts could not be continued");
    print_speed(lengths.iter().sum(), start);
    Ok(())
}

fn complain(line: usize, problem: &str) {
    // One write, since several workers may print at once.
    let report = format!("error: line {line}: {}\n", printable(problem));
    eprint!("{report}");
}

/// A worker process.
pub fn work(ctx: &Context, args: &[u8]) -> Result<()> {
    team::take_job(ctx, args, continue_prompts)
}

fn continue_prompts(ctx: &Context, job: &[u8]) -> Result<()> {
    let job: Job = decode(job)?;
    let shared = ctx.open_bundle("model")?;
    let decoder = Decoder::new(&mut Weights::new(ctx, &shared)?, &job.architecture)?;
    let next = Counter::open(ctx, "next prompt")?;
    let answers =
        Answers { tokens: ctx.open_shared("tokens")?, states: ctx.open_shared("states")? };
    report_ready(ctx)?;

    let answer = |index: usize, line: usize, task: &Task| -> Result<i64> {
        // Each line has its own random stream, so it does not matter which worker takes it.
        if let Some(seed) = job.seed {
            ctx.seed(seed, line as u64 - 1)?;
        }
        let tokens = decoder.run(ctx, task, job.kv_cache.into(), |_| Ok(()))?;
        let mut row = ctx.slice(ctx.select(&answers.tokens, 0, index)?, 0, ..tokens.len())?;
        ctx.copy(&ctx.borrow(&[tokens.len()], &tokens)?, &mut row)?;
        Ok(tokens.len() as i64 + 1)
    };
    while let Some(index) = next.take(ctx, job.tasks.len())? {
        let (line, task) = &job.tasks[index];
        let state = answer(index, *line, task).unwrap_or_else(|error| {
            complain(*line, &format!("{error:#}"));
            FAILED
        });
        ctx.atomic(&answers.states, index).store(state)?;
    }
    Ok(())
}
