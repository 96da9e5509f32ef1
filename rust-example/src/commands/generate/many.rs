//! `generate --prompts`: worker processes continue many prompts with one shared copy of a model.
//! Only the parent has the tokenizer.

use std::io::{Write, stdout};
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use rust_example::models::Weights;
use rust_example::text::{Architecture, Decoder, Task};
use serde::{Deserialize, Serialize};
use tenlane::{BundleBuilder, Context, DType, Runtime, SharedTensor};

use super::{Arguments, print_speed};
use crate::commands::team::{self, Counter};
use crate::commands::watch::{report_ready, watch};
use crate::commands::{printable, read_lines};

#[derive(Deserialize, Serialize)]
struct Job {
    architecture: Architecture,
    seed: Option<u64>,
    /// `None` for a prompt that cannot be continued.
    tasks: Vec<Option<Task>>,
}

/// The workers' results in shared memory. They survive a worker's death.
struct Answers {
    /// A row for each prompt.
    tokens: SharedTensor,
    /// Zero until a prompt is done, and then one more than the number of its new tokens.
    states: SharedTensor,
}

pub fn run(arguments: &Arguments, file: &Path) -> Result<()> {
    let mut prompts = read_lines(file)?;
    // An editor does not show the spaces at a line's end, and they would change its continuation.
    prompts.iter_mut().for_each(|(_, prompt)| prompt.truncate(prompt.trim_end().len()));
    let runtime = Runtime::isolated()?;
    let ctx = arguments.compute.context_of(&runtime)?;
    let mut builder = BundleBuilder::new(&ctx)?;
    let generator = arguments.load(&ctx, Some(&mut builder))?;
    let _model = builder.publish(&ctx, "model")?;

    let (sampling, count) = (arguments.sampling(), prompts.len());
    let complain = |index: usize, problem: &str| {
        eprintln!("error: line {}: {}", prompts[index].0, printable(problem));
    };
    let task = |(index, (_, prompt)): (_, &(_, String))| {
        let task = generator.task(prompt, &sampling);
        task.inspect_err(|error| complain(index, &format!("{error:#}"))).ok()
    };
    let job = Job {
        architecture: generator.architecture().clone(),
        seed: arguments.seed,
        tasks: prompts.iter().enumerate().map(task).collect(),
    };
    let most = job.tasks.iter().flatten().map(|task| task.count).max().unwrap_or(0);
    let _next = Counter::create(&ctx, "next prompt")?;
    let answers = Answers {
        tokens: ctx.create_shared("tokens", DType::I32, &[count, most])?,
        states: ctx.create_shared("states", DType::I64, &[count])?,
    };

    // Prints a prompt's result if it has one yet, and gives the number of its new tokens.
    let print = |index: usize| -> Result<Option<usize>> {
        let state = ctx.atomic::<i64>(&answers.states, index).load()? as usize;
        let Some(length) = state.checked_sub(1) else { return Ok(None) };
        let tokens = ctx.slice(ctx.select(&answers.tokens, 0, index)?, 0, ..length)?;
        let (tokens, prompt) = (ctx.cast(&tokens, DType::I64)?, &prompts[index].1);
        let text = arguments.opening(prompt)
            + &generator.transcript(prompt)?.finish(tokens.as_slice()?)?;
        writeln!(stdout(), "==> {} <==\n{}", index + 1, printable(&text))?;
        Ok(Some(length))
    };
    let mut unprinted = (0..count).filter(|&index| job.tasks[index].is_some()).peekable();
    let (start, mut lengths) = (Instant::now(), Vec::new());
    let team = team::Arguments::new(arguments.workers, &arguments.compute);
    let names = ["model", "next prompt", "tokens", "states"];
    let spawn = || team.spawn(runtime.worker(work), &serde_json::to_vec(&job)?, count);
    watch(&ctx, &names, spawn, || {
        while let Some(length) = unprinted.peek().map_or(Ok(None), |&index| print(index))? {
            lengths.push(length);
            unprinted.next();
        }
        Ok(())
    })?;
    for index in unprinted {
        match print(index)? {
            Some(length) => lengths.push(length),
            None => complain(index, "no worker finished it"),
        }
    }
    let failures = count - lengths.len();
    ensure!(failures == 0, "{failures} of {count} prompts could not be continued");
    print_speed(lengths.iter().sum(), start);
    Ok(())
}

/// A worker process.
pub fn work(ctx: &Context, args: &[u8]) -> Result<()> {
    team::take_job(ctx, args, continue_prompts)
}

fn continue_prompts(ctx: &Context, job: &[u8]) -> Result<()> {
    // Unlike serde_json, it reads back exactly the floats that were written.
    let job: Job = json5::from_str(str::from_utf8(job)?)?;
    let shared = ctx.open_bundle("model")?;
    let decoder = Decoder::new(&mut Weights::new(ctx, &shared)?, &job.architecture)?;
    let next = Counter::open(ctx, "next prompt")?;
    let answers =
        Answers { tokens: ctx.open_shared("tokens")?, states: ctx.open_shared("states")? };
    report_ready(ctx)?;

    while let Some(index) = next.take(ctx, job.tasks.len())? {
        let Some(task) = &job.tasks[index] else { continue };
        // Each prompt has its own random stream, so it does not matter which worker takes it.
        if let Some(seed) = job.seed {
            ctx.seed(seed, index as u64)?;
        }
        let tokens = decoder.run(ctx, task, |_| Ok(()))?;
        let mut row = ctx.slice(ctx.select(&answers.tokens, 0, index)?, 0, ..tokens.len())?;
        ctx.copy(&ctx.borrow(&[tokens.len()], &tokens)?, &mut row)?;
        ctx.atomic(&answers.states, index).store(tokens.len() as i64 + 1)?;
    }
    Ok(())
}
