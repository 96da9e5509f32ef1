//! Downloading and tokenising, in a worker process that ends before the weights are read.
//!
//! A tokenizer is some hundred thousand small allocations, whose memory `malloc` would keep after
//! they are freed. So would the pages of its code, and of the Hub client's, stay resident.

use std::ffi::OsString;

use anyhow::{Error, Result};
use rust_example::hub::Source;
use rust_example::text::{Architecture, Prompter, Sampling, Task, Vocabulary};
use serde::{Deserialize, Serialize};
use tenlane::Context;

use super::{decode, encode};

#[derive(Deserialize, Serialize)]
pub struct Request {
    pub model: OsString,
    pub chat: bool,
    pub sampling: Sampling,
    pub prompts: Vec<String>,
}

/// All that is needed to continue the prompts and print the results.
#[derive(Deserialize, Serialize)]
pub struct Plan {
    /// A path on this machine.
    pub weights: OsString,
    pub architecture: Architecture,
    pub vocabulary: Vocabulary,
    /// For each prompt, its task or what is wrong with it.
    pub tasks: Vec<Result<Task, String>>,
}

impl Request {
    pub fn send(self, ctx: &Context) -> Result<Plan> {
        let reply = ctx.runtime().worker(plan).args(encode(&self)?).spawn()?.join()?;
        decode::<Result<Plan, String>>(&reply)?.map_err(Error::msg)
    }

    fn answer(&self, ctx: &Context) -> Result<Plan> {
        let source = Source::new(&self.model)?;
        let prompter = Prompter::load(ctx, &source, self.chat)?;
        let task = |prompt: &String| prompter.task(prompt, &self.sampling).map_err(describe);
        Ok(Plan {
            tasks: self.prompts.iter().map(task).collect(),
            vocabulary: prompter.vocabulary()?,
            architecture: prompter.architecture,
            weights: source.weights()?.into(),
        })
    }
}

/// A worker process. An error goes in its reply, so as to be printed without the worker's name.
pub fn plan(ctx: &Context, request: &[u8]) -> Result<String> {
    encode(&decode::<Request>(request)?.answer(ctx).map_err(describe))
}

fn describe(error: Error) -> String {
    format!("{error:#}")
}
