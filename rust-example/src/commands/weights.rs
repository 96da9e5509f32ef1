//! The option `--weights`.

use rust_example::models::Format;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The format to hold the weights in [default: the file's]
    #[arg(long, value_name = "FORMAT")]
    weights: Option<Name>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
enum Name {
    F32,
    Bf16,
    Bf16Dot,
    Int8,
    Q8_0,
    Q4_0,
}

impl Arguments {
    pub fn format(&self) -> Format {
        match self.weights {
            None => Format::File,
            Some(Name::F32) => Format::F32,
            Some(Name::Bf16) => Format::Bf16,
            Some(Name::Bf16Dot) => Format::Bf16Dot,
            Some(Name::Int8) => Format::Int8,
            Some(Name::Q8_0) => Format::Q8_0,
            Some(Name::Q4_0) => Format::Q4_0,
        }
    }
}
