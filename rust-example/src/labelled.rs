//! A file of labelled lines: each is a label, a tab and a text.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail, ensure};

/// One in this many of each label's lines is held out.
const HOLD_OUT_EVERY: usize = 5;

/// One line.
#[derive(Debug, PartialEq)]
pub struct Sample {
    /// Its label's position in [`Labelled::labels`].
    pub label: usize,
    /// Its text, with no space at either end.
    pub text: String,
}

/// The lines of a file, and the labels that they have.
#[derive(Debug, PartialEq)]
pub struct Labelled {
    /// At least two, sorted.
    pub labels: Vec<String>,
    /// In the file's order, with at least two for each label.
    pub samples: Vec<Sample>,
}

impl Labelled {
    /// Blank lines are skipped. A label that only one line has is an error, since it could not be
    /// both learnt and tested, and is more likely a header, a misspelling or a text.
    pub fn parse(text: &str) -> Result<Self> {
        let mut lines = Vec::new();
        let mut uses = BTreeMap::<String, usize>::new();
        for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
            let cells: Vec<_> = line.trim_end().split('\t').map(unquoted).collect();
            let cells =
                <[_; 2]>::try_from(cells).ok().filter(|cells| !cells.contains(&String::new()));
            let [label, text] = cells
                .with_context(|| format!("line {number} is not a label, one tab and a text"))?;
            *uses.entry(label.clone()).or_default() += 1;
            lines.push((number, label, text));
        }
        if let Some((number, label, _)) = lines.iter().find(|(_, label, _)| uses[label] == 1) {
            bail!(
                "only line {number} has the label {label:?}, and each needs two lines. Labels come \
                 before the tab, and the file has no header"
            );
        }
        ensure!(uses.len() >= 2, "it needs at least two different labels");
        let labels: Vec<String> = uses.into_keys().collect();
        let sample = |(_, label, text): (usize, String, String)| Sample {
            label: labels.partition_point(|other| *other < label),
            text,
        };
        Ok(Self { samples: lines.into_iter().map(sample).collect(), labels })
    }

    /// The samples to learn from, and those to hold out: the first of each label in `order`, and
    /// every fifth after it.
    pub fn split(&self, order: &[usize]) -> (Vec<&Sample>, Vec<&Sample>) {
        let mut seen = vec![0; self.labels.len()];
        order.iter().map(|&index| &self.samples[index]).partition(|sample| {
            seen[sample.label] += 1;
            seen[sample.label] % HOLD_OUT_EVERY != 1
        })
    }
}

/// A cell without the quotes that a spreadsheet puts around it, and doubles within it.
fn unquoted(cell: &str) -> String {
    let inside = cell.trim().strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    match inside.filter(|inside| !inside.replace("\"\"", "").contains('"')) {
        Some(inside) => inside.replace("\"\"", "\"").trim().into(),
        None => cell.trim().into(),
    }
}
