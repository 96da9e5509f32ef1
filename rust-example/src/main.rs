//! The command line.
#![forbid(unsafe_code)]

mod commands;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use clap::Parser;
use commands::{cartpole, classify, demo, embed, finetune, generate, graph, hogwild};
use commands::{printable, train, vad};

/// Real models on Tenlane.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Read handwritten digits, in worker processes that share one copy of the weights
    Demo(demo::Arguments),
    /// Say what is in JPEG or PNG photos, with ResNet-18 or an ONNX file
    Classify(classify::Arguments),
    /// Rank the lines of a text file by how near their meaning is to a query, with MiniLM or an ONNX file
    Embed(embed::Arguments),
    /// Continue a text or answer a message, with GPT-2 or the Llama family
    Generate(generate::Arguments),
    /// Find the speech in a WAV file, with Silero VAD
    Vad(vad::Arguments),
    /// Train the demo's reader of digits from random weights
    Train(train::Arguments),
    /// Fit MiniLM to a file of labelled lines
    Finetune(finetune::Arguments),
    /// Learn to balance a pole, with PPO and processes that may be killed at any time
    Cartpole(cartpole::Arguments),
    /// Learn to balance a pole, with A3C on parameters and an optimiser in shared memory
    Hogwild(hogwild::Arguments),
    /// Predict the links of a temporal graph, with trainers and a daemon that keeps the node memory
    Graph(graph::Arguments),
}

fn main() -> ExitCode {
    tenlane::worker::serve(demo::work);
    tenlane::worker::serve(train::work);
    tenlane::worker::serve(cartpole::act);
    tenlane::worker::serve(cartpole::learn);
    tenlane::worker::serve(hogwild::work);
    tenlane::worker::serve(rust_example::graph::serve_memory);
    tenlane::worker::serve(rust_example::graph::train);
    #[cfg(feature = "classify")]
    tenlane::worker::serve(classify::work);
    #[cfg(feature = "text")]
    tenlane::worker::serve(generate::plan);
    #[cfg(feature = "text")]
    tenlane::worker::serve(generate::work);

    let outcome = match Command::parse() {
        Command::Demo(arguments) => demo::run(&arguments),
        Command::Classify(arguments) => classify::run(&arguments),
        Command::Embed(arguments) => embed::run(&arguments),
        Command::Generate(arguments) => generate::run(&arguments),
        Command::Vad(arguments) => vad::run(&arguments),
        Command::Train(arguments) => train::run(&arguments),
        Command::Finetune(arguments) => finetune::run(&arguments),
        Command::Cartpole(arguments) => cartpole::run(&arguments),
        Command::Hogwild(arguments) => hogwild::run(&arguments),
        Command::Graph(arguments) => graph::run(&arguments),
    };
    match outcome {
        Err(error) if !is_closed_pipe(&error) => {
            eprintln!("error: {}", printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Whether the error is a broken pipe, as when the output goes to `head`.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = error.chain().next().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe)
}
