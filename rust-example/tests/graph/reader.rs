//! Edge lists as people save them, and as they should not.

use anyhow::Result;
use rust_example::graph::{Graph, read_jodie};
use tenlane::Context;

const HEADER: &str = "user_id,item_id,timestamp,state_label,comma_separated_list_of_features\n";
const ROWS: &str = "7,7,0.0,0,0.5,-1\n3,9,6.0,1,1.5,2\n7,9,41.5,0,250,0\n";

/// Each call gives a seeded number below its argument.
pub fn draws(seed: u64) -> impl FnMut(usize) -> usize {
    let ctx = Context::new().unwrap();
    ctx.seed(seed, 0).unwrap();
    move |end| {
        let draw = ctx.random_integer(tenlane::DType::I64, &[], 0, end as i64).unwrap();
        ctx.item::<i64>(&draw).unwrap() as usize
    }
}

#[test]
fn every_way_to_save_a_file_gives_the_same_edges() -> Result<()> {
    let ctx = Context::new()?;
    for text in [
        format!("{HEADER}{ROWS}"),
        ROWS.into(),
        format!("user,item,ts,label,time_spent,clicks\n{ROWS}"),
        format!("\u{feff}{}", ROWS.trim_end()),
        format!("\n{HEADER}\n{ROWS},,,,,\n").replace('\n', ",\r\n"),
        ROWS.replace(',', " , "),
        ROWS.lines().map(|row| format!("\"{}\"\r\n", row.replace(',', "\",\""))).collect(),
        ROWS.lines().rev().map(|row| format!("{row}\n")).collect(),
        ROWS.replace('9', "\"Café, Le\"").replace('7', "18446744073709551617"),
        ROWS.replace("250", "2.5E+02").replace(",1,", ",1.0,"),
    ] {
        let edges = read_jodie(&ctx, text.as_bytes())?;
        assert_eq!((edges.users, edges.items), (vec![0, 1, 0], vec![0, 1, 1]), "{text}");
        assert_eq!(
            (&edges.times[..], edges.features.shape()),
            (&[0.0, 6.0, 41.5][..], &[3, 2][..])
        );
        assert_eq!(edges.features.as_slice::<f32>()?, [0.5, -1.0, 1.5, 2.0, 250.0, 0.0]);
    }
    Ok(())
}

#[test]
fn a_fault_is_reported_with_its_line() -> Result<()> {
    let ctx = Context::new()?;
    let message = |text: &str| {
        let graph = read_jodie(&ctx, text.as_bytes()).and_then(|edges| Graph::new(&ctx, edges));
        format!("{:#}", graph.err().expect(text))
    };
    for (row, cause) in [
        ("1,2,NaN,0,1,1", "the timestamp is \"NaN\""),
        ("1,2,2024-01-31,0,1,1", "the timestamp is \"2024-01-31\""),
        ("1,2,3,0,1,nan", "column 6 is \"nan\""),
        ("1,2,3,0,1e39,1", "column 5 is \"1e39\""),
        ("1,2,3,0,,1", "column 5 is \"\""),
        ("1,2,3,0,1", "it has 1 features, but the first edge has 2"),
        ("0,1,2,3,0,1", "the state label is \"3\""),
        (",2,3,0,1,1", "the user or the item is missing"),
        ("1;2;3;0;1;1", "it starts with \"1;2;3;0;1;1\", and lacks the comma-separated"),
        ("1,\"2,3,0,1,1", "a quote is not closed"),
        ("1,2,3,0,1,1\r1,2,3,0,1,1", "lines end with CR alone"),
        ("a\0,\0b\0", "it is not UTF-8"),
        (HEADER.trim_end(), "the timestamp is \"timestamp\""),
    ] {
        for (end, rest) in [("\n", ROWS), ("\r\n", ROWS), ("\n", "")] {
            let got =
                message(&format!("{HEADER}{ROWS}\n{row}\n{rest}").trim_end().replace('\n', end));
            assert!(got.starts_with(&format!("line 6: {cause}")), "{got}");
        }
    }
    let rows = |row: fn(usize) -> String| String::from_iter((0..100).map(row));
    for (text, cause) in [
        (format!("time,user,item,label\n{ROWS}"), "line 1: column 3 is \"item\""),
        (String::new(), "it has 0 edges"),
        (format!("{HEADER}{ROWS}"), "it has 3 edges, and training needs at least 100"),
        (rows(|i| format!("{i},a,{i},0\n")), "all its edges have the same item"),
        (
            rows(|i| format!("a,{i},{},0\n", i / 70)),
            "the first 70% of its edges all have the same time",
        ),
        (
            rows(|i| format!("a,{i},{i}e{},0\n", i / 99 * 300)),
            "its times, from 0e0 to 9.9e301, are",
        ),
    ] {
        assert!(message(&text).starts_with(cause), "{}", message(&text));
    }
    Ok(())
}

#[test]
fn a_mangled_file_gives_sound_edges_or_an_error_on_one_of_its_lines() -> Result<()> {
    let (ctx, mut draw, mut accepted) = (Context::new()?, draws(2), 0);
    let bytes = b",,\"\n\n\r .-e019\0\xff";
    for _ in 0..5000 {
        let mut text = format!("{HEADER}{ROWS}").into_bytes();
        for _ in 0..=draw(4) {
            let at = draw(text.len());
            text.splice(
                at..text.len().min(at + draw(3)),
                (0..draw(3)).map(|_| bytes[draw(bytes.len())]),
            );
        }
        match read_jodie(&ctx, &text[..]) {
            Ok(edges) => {
                let count = edges.features.shape()[0];
                assert_eq!([edges.users.len(), edges.items.len(), edges.times.len()], [count; 3]);
                assert!(edges.times.is_sorted());
                assert!(edges.features.as_slice::<f32>()?.iter().all(|x| x.is_finite()));
                accepted += 1;
            }
            Err(error) => {
                let line: usize = error.to_string().strip_prefix("line ").unwrap().parse()?;
                assert!((1..=text.split(|&byte| byte == b'\n').count()).contains(&line));
            }
        }
    }
    assert!((500..4500).contains(&accepted), "{accepted}");
    Ok(())
}
