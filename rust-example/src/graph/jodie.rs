//! Reads an edge list in the CSV form of the JODIE data sets (Kumar et al., 2019).

use std::collections::HashMap;
use std::io::Read;
use std::str::FromStr;

use anyhow::{Context as _, Result, bail, ensure};
use csv::{ByteRecord, ReaderBuilder, Terminator};
use tenlane::Context;

use super::Edges;

const COLUMNS: &str = "user, item, timestamp, state label, features";
const FIRST_FEATURE: usize = 4;
/// How much of a cell an error quotes.
const QUOTED_BYTES: usize = 40;

/// Each line is a user, an item, a timestamp, a state label and any number of features. Users and
/// items are any text, and lines are sorted by time. The header is optional, and may be shorter than
/// the other lines: JODIE's names all the features in one field.
pub fn read_jodie(ctx: &Context, input: impl Read) -> Result<Edges> {
    // The reader's count of lines is exact if every line ends with a `\n`. After an open quote, the
    // last one is in the record.
    let mut reader = (ReaderBuilder::new().has_headers(false).flexible(true))
        .terminator(Terminator::Any(b'\n'))
        .from_reader(input.chain(&b"\n"[..]));
    let (mut table, mut record) = (Table::default(), ByteRecord::new());
    while reader.read_byte_record(&mut record)? {
        let text = record.as_slice();
        let inner_ends = text.strip_suffix(b"\n").unwrap_or(text).iter().filter(|&&x| x == b'\n');
        let line = reader.position().line() - 1 - inner_ends.count() as u64;
        table.add(&record).with_context(|| format!("line {line}"))?;
    }

    let Table { names, times, features, width, .. } = table;
    let mut order = Vec::from_iter(0..times.len());
    order.sort_by(|&a, &b| times[a].total_cmp(&times[b]));
    let [users, items] = [0, 1].map(|end| numbered(order.iter().map(|&row| &names[row][end][..])));
    let features = ctx.tensor_from_vec(&[times.len(), width.unwrap_or(0)], features)?;
    let rows = Vec::from_iter(order.iter().map(|&row| row as i64));
    let features = ctx.index_select(&features, 0, &ctx.borrow(&[rows.len()], &rows)?)?;
    Ok(Edges { users, items, times: order.iter().map(|&row| times[row]).collect(), features })
}

/// The edges so far, in the file's order.
#[derive(Default)]
struct Table {
    names: Vec<[Box<[u8]>; 2]>,
    times: Vec<f64>,
    features: Vec<f32>,
    width: Option<usize>,
    has_header: bool,
}

impl Table {
    fn add(&mut self, record: &ByteRecord) -> Result<()> {
        let mut cells = Vec::from_iter(record.iter().map(<[u8]>::trim_ascii));
        while cells.pop_if(|cell| cell.is_empty()).is_some() {} // a spreadsheet's padding
        ensure!(!record.as_slice().contains(&0), "it is not UTF-8 text; convert it with iconv");
        ensure!(!record.as_slice().contains(&b'\n'), "a quote is not closed");
        let has_inner_cr = cells.iter().any(|cell| cell.contains(&b'\r'));
        ensure!(!has_inner_cr, "lines end with CR alone; save the file with LF or CRLF");
        let [user, item, time, label, ref features @ ..] = cells[..] else {
            let Some(first) = cells.first() else { return Ok(()) };
            bail!("it starts with {}, and lacks the comma-separated {COLUMNS}", quote(first));
        };

        let is_first = !self.has_header && self.width.is_none();
        if is_first && [time, label].iter().all(|cell| parse::<f64>(cell).is_none()) {
            let is_time = |name: &[u8]| name.to_ascii_lowercase().starts_with(b"time");
            let is_moved = !is_time(time) && [user, item, label].into_iter().any(is_time);
            ensure!(!is_moved, "column 3 is {}, but the order must be {COLUMNS}", quote(time));
            self.has_header = true;
            return Ok(());
        }

        ensure!(!user.is_empty() && !item.is_empty(), "the user or the item is missing");
        let seconds = parse::<f64>(time).filter(|time| time.is_finite());
        self.times.push(seconds.with_context(|| not_a_number("the timestamp", time))?);
        // The label is not used, but a wrong one shows that the columns are others.
        if ![Some(0.0), Some(1.0)].contains(&parse(label)) {
            bail!("the state label is {}, not 0 or 1. The columns are {COLUMNS}", quote(label));
        }
        let (count, width) = (features.len(), *self.width.get_or_insert(features.len()));
        ensure!(count == width, "it has {count} features, but the first edge has {width}");
        for (column, cell) in (FIRST_FEATURE + 1..).zip(features) {
            let feature = parse::<f32>(cell).filter(|feature| feature.is_finite());
            let fault = || not_a_number(&format!("column {column}"), cell);
            self.features.push(feature.with_context(fault)?);
        }
        self.names.push([user.into(), item.into()]);
        Ok(())
    }
}

fn parse<T: FromStr>(cell: &[u8]) -> Option<T> {
    std::str::from_utf8(cell).ok()?.parse().ok()
}

fn not_a_number(place: &str, cell: &[u8]) -> String {
    format!("{place} is {}, not a finite number such as 1234.5", quote(cell))
}

fn quote(cell: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&cell[..cell.len().min(QUOTED_BYTES)]))
}

/// Numbers the names from 0, in the order in which they first appear.
fn numbered<'a>(names: impl Iterator<Item = &'a [u8]>) -> Vec<i64> {
    let mut numbers = HashMap::new();
    let number_of = |name| {
        let next = numbers.len() as i64;
        *numbers.entry(name).or_insert(next)
    };
    names.map(number_of).collect()
}
