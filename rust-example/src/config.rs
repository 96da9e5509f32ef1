//! What the models' typed configs share.

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

/// A whole number, which may be written as `12` or `12.0`.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(try_from = "f64")]
pub struct Count(pub u32);

impl TryFrom<f64> for Count {
    type Error = String;

    fn try_from(number: f64) -> Result<Self, String> {
        let is_whole = f64::from(number as u32) == number;
        is_whole.then_some(Self(number as u32)).ok_or(format!("{number} is not a whole number"))
    }
}

impl From<Count> for usize {
    fn from(count: Count) -> Self {
        count.0 as usize
    }
}

/// For a field whose missing key, the outer `None`, means something else than null.
pub fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    value: D,
) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(value).map(Some)
}

/// The keys of a config that its struct has no field for.
#[derive(Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Others(Map<String, Value>);

impl Others {
    /// Rejects a config in which a key of `implemented` has any other value than it has there. Such
    /// a model has weights of the usual shapes, and would run with wrong results.
    pub fn require(&self, file: &str, implemented: &Value) -> Result<()> {
        self.check(file, |key| implemented.get(key))
    }

    /// Like [`Self::require`], and also refuses every other key that is not `harmless`.
    pub fn allow_only(&self, file: &str, implemented: &Value, harmless: &[&str]) -> Result<()> {
        self.check(file, |key| (!harmless.contains(&key)).then(|| &implemented[key]))
    }

    fn check<'a>(&self, file: &str, wanted: impl Fn(&str) -> Option<&'a Value>) -> Result<()> {
        for (key, found) in &self.0 {
            let Some(wanted) = wanted(key) else { continue };
            let is_same = match (found, wanted) {
                (Value::Null, _) => true,
                (Value::Number(found), Value::Number(wanted)) => found.as_f64() == wanted.as_f64(),
                (Value::Array(list), Value::Null) => list.is_empty(),
                (Value::Object(map), Value::Null) => map.is_empty(),
                _ => found == wanted,
            };
            ensure!(is_same, "{file} sets {key} to {found}, and only {wanted} is implemented");
        }
        Ok(())
    }
}
