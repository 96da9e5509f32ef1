//! Text, JSON and lists of labels.

use std::collections::BTreeMap;

use anyhow::Result;
use rust_example::input::{decode_text, read_json};
use rust_example::labels;
use serde_json::Value;

use crate::{file_with, message};

#[test]
fn labels_come_from_text_or_json() -> Result<()> {
    for (name, text) in [
        ("labels.txt", "\u{feff}cat\r\ndog \r\n\r\n"),
        ("old-mac.txt", "cat\rdog\r"),
        ("keras.json", r#"{"0": ["n02123045", "cat"], "1": ["n02085620", "dog"]}"#),
        ("list.json", r#"["cat", "dog"]"#),
        ("transformers.json", r#"{"id2label": {"1": "dog", "0": "cat"}}"#),
        ("timm.json", r#"{"label_names": ["cat", "dog"]}"#),
    ] {
        assert_eq!(labels::load(&file_with(name, text))?, ["cat", "dog"]);
    }
    assert_eq!(labels::load(&file_with("wide.txt", utf16("cat\r\ncafé")))?, ["cat", "café"]);
    let gap = message(labels::load(&file_with("gap.json", r#"{"1": "dog"}"#)));
    assert!(gap.contains("class 0 has no label"), "{gap}");
    let number = message(labels::load(&file_with("number.json", r#"{"id2label": {"0": 7}}"#)));
    assert!(number.contains("class 0"), "{number}");
    Ok(())
}

/// As Windows PowerShell's `>` writes it.
fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn bytes_that_are_no_text_are_refused() -> Result<()> {
    assert_eq!(decode_text(b"\xfe\xff\0a\0\r\0\xe9")?, "a\né");
    let half_a_unit = [&utf16("cat")[..], b"d"].concat();
    for (bytes, encoding) in
        [(&b"caf\xe9"[..], "UTF-8"), (&utf16("cat")[2..], "UTF-8"), (&half_a_unit, "UTF-16LE")]
    {
        assert!(message(decode_text(bytes)).contains(&format!("not {encoding} text")));
    }
    Ok(())
}

#[test]
fn json_is_read_as_python_and_windows_write_it() -> Result<()> {
    let text = r#"{"\"NaN": NaN, "low": -Infinity, "long": 1000000000000000019884624838656}"#;
    let numbers: BTreeMap<String, f64> = read_json(&file_with("python.json", utf16(text)))?;
    assert!(numbers["\"NaN"].is_nan());
    assert_eq!((numbers["low"], numbers["long"]), (f64::NEG_INFINITY, 1e30));
    assert!(message(read_json::<Value>(&file_with("twice.json", "{}{}"))).contains("is not JSON"));
    Ok(())
}
