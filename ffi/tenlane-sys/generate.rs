//! The settings of bindgen, for `make bindings` and for the `bindgen` feature.

use std::error::Error;
use std::path::Path;
use std::{fs, io};

pub fn bindings(header: &Path) -> Result<String, Box<dyn Error>> {
    let bindings = bindgen::builder()
        .header(header.to_str().ok_or("the header's path is not UTF-8")?)
        .allowlist_item("(tl|TL)_.*")
        .size_t_is_usize(true)
        .use_core()
        .merge_extern_blocks(true)
        .rust_target("1.85".parse()?)
        .rust_edition(bindgen::RustEdition::Edition2024)
        .formatter(bindgen::Formatter::Prettyplease)
        .generate()?
        .to_string();
    let bindings = with_dropped_comments(bindings, &header.with_extension(""))?;
    let sized = structs_that_start_with_size(&bindings).collect::<Vec<_>>().join("\n    ");
    Ok(format!("{bindings}default_sets_size! {{\n    {sized}\n}}\n"))
}

/// bindgen drops the comments of constants and of opaque types, so they are read from the headers.
fn with_dropped_comments(mut bindings: String, headers: &Path) -> io::Result<String> {
    for entry in headers.read_dir()? {
        let text = fs::read_to_string(entry?.path())?;
        for (comment, code) in text.split("/**").skip(1).filter_map(|rest| rest.split_once("*/\n"))
        {
            let item = match Vec::from_iter(code.split_whitespace().take(4))[..] {
                ["#define", name, ..] => format!("pub const {name}:"),
                ["typedef", "struct", name, next] if next != "{" => format!("pub struct {name} {{"),
                _ => continue,
            };
            let lines = comment.trim().lines().map(|line| line.trim().trim_start_matches('*'));
            let lines =
                lines.map(|line| format!("/// {}", line.trim()).trim_end().to_owned() + "\n");
            bindings = bindings.replacen(&item, &(String::from_iter(lines) + &item), 1);
        }
    }
    Ok(bindings)
}

fn structs_that_start_with_size(bindings: &str) -> impl Iterator<Item = &str> {
    bindings.split("\npub struct ").skip(1).filter_map(|item| {
        let (name, body) = item.split_once(" {")?;
        let (fields, _) = body.split_once("\n}")?;
        let first = fields.lines().find_map(|line| line.strip_prefix("    pub "))?;
        (first == "size: usize,").then_some(name)
    })
}
