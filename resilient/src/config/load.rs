//! Takes a `Value` from any format's deserializer, and stops as soon as it is too large.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::echo::Echo;
use super::value::Value;

const MOST_ENTRIES: usize = 10_000;

/// Valid settings need 4. The rest lets an unquoted name with dots get its own advice.
const DEEPEST: usize = 16;

pub(super) fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    let refusal = Cell::new(None);
    let loaded = Nesting { key: None, depth: 1, refusal: &refusal }.deserialize(deserializer);
    // On an error's way out, a loader may add whole keys or lines to it. So ours is made afresh.
    loaded.map_err(|error| refusal.take().map_or(error, de::Error::custom))
}

/// Where in the document a value is.
#[derive(Clone, Copy)]
struct Nesting<'a> {
    /// The nearest key above it.
    key: Option<&'a str>,
    depth: usize,
    refusal: &'a Cell<Option<String>>,
}

impl Nesting<'_> {
    /// Checks the table or list that is here, with the entries that it has shown so far.
    fn check<E: de::Error>(self, entries: usize) -> Result<(), E> {
        let problem = if self.depth > DEEPEST {
            format!("is nested more than {DEEPEST} deep; no setting is, so remove it")
        } else if entries > MOST_ENTRIES {
            format!("has more than {MOST_ENTRIES} entries; remove some")
        } else {
            return Ok(());
        };
        let message = match self.key {
            Some(key) => format!("{} {problem}", Echo(key)),
            None => format!("the top level {problem}"),
        };
        let error = E::custom(&message);
        self.refusal.set(Some(message));
        Err(error)
    }

    fn inside(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }
}

impl<'de> DeserializeSeed<'de> for Nesting<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! as_text {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E: de::Error>(self, value: $type) -> Result<Value, E> {
            Ok(Value::Text(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for Nesting<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number, text or a table")
    }

    as_text!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Absent)
    }

    fn visit_none<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Absent)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.deserialize(deserializer)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = 0;
        loop {
            self.check(items)?;
            if list.next_element_seed(self.inside())?.is_none() {
                return Ok(Value::List);
            }
            items += 1;
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        loop {
            self.check(entries.len())?;
            let Some(key) = map.next_key::<String>()? else { return Ok(Value::Table(entries)) };
            let value = map.next_value_seed(Nesting { key: Some(&key), ..self.inside() })?;
            entries.push((key, value));
        }
    }
}
