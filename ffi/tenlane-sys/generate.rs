//! The settings of bindgen, for `make bindings` and for the `bindgen` feature.

use std::error::Error;
use std::path::Path;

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
    let sized = structs_that_start_with_size(&bindings).collect::<Vec<_>>().join("\n    ");
    Ok(format!("{bindings}default_sets_size! {{\n    {sized}\n}}\n"))
}

fn structs_that_start_with_size(bindings: &str) -> impl Iterator<Item = &str> {
    bindings.split("\npub struct ").skip(1).filter_map(|item| {
        let (name, body) = item.split_once(" {")?;
        let (fields, _) = body.split_once("\n}")?;
        let first = fields.lines().find_map(|line| line.strip_prefix("    pub "))?;
        (first == "size: usize,").then_some(name)
    })
}
