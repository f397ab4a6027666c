//! Values as people write them, whatever the format.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::Read;
use super::echo::Echo;
use crate::base::time::is_safe_to_parse;
use crate::breaker::state::Mode;
use crate::retry::hedge::Hedge;

const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

/// Every scalar is held as text, since the environment gives nothing else.
pub(super) enum Value {
    Absent,
    Text(String),
    List,
    Table(Vec<(String, Value)>),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("empty"),
            Self::Text(text) => Echo(text).fmt(f),
            Self::List => f.write_str("a list"),
            Self::Table(_) => f.write_str("a table"),
        }
    }
}

impl Value {
    pub(super) fn entries(self) -> Read<Vec<(String, Self)>> {
        match self {
            Self::Absent => Ok(Vec::new()),
            Self::Table(entries) => Ok(entries),
            other => Err(format!("expected a table of keys and values, not {other}")),
        }
    }

    fn text(&self) -> &str {
        if let Self::Text(text) = self { text.trim() } else { "" }
    }

    pub(super) fn count(&self) -> Result<u32, &'static str> {
        whole_number(self.text())
            .ok_or("write a whole number, such as 20, or remove the key for its default")
    }

    pub(super) fn rate(&self) -> Result<f64, &'static str> {
        let rate = match self.text().strip_suffix('%') {
            // Parsed with an exponent, not divided, so that "33.3%" is exactly 0.333.
            Some(percent) => format!("{}e-2", percent.trim_end()).parse(),
            None => self.text().parse(),
        };
        rate.map_err(|_| "write a share such as 0.5, or a percentage such as \"50%\"")
    }

    pub(super) fn flag(&self) -> Result<bool, &'static str> {
        match self.text().to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err("write true or false"),
        }
    }

    pub(super) fn mode(&self) -> Result<Mode, &'static str> {
        let is_named = |mode: &Mode| letters(&mode.to_string()) == letters(self.text());
        let found = [Mode::Automatic, Mode::ForcedOpen, Mode::Observe].into_iter().find(is_named);
        found.ok_or("write \"forced-open\", \"observe\" or \"automatic\"")
    }

    pub(super) fn factor(&self) -> Result<f64, &'static str> {
        let factor = self.text().parse().ok().filter(|factor| (1.0..=10.0).contains(factor));
        factor.ok_or("write a number from 1 to 10")
    }

    pub(super) fn hedge(&self) -> Result<Hedge, &'static str> {
        match self.text().to_lowercase().as_str() {
            "p90" => Ok(Hedge::P90),
            "p95" => Ok(Hedge::P95),
            "p99" => Ok(Hedge::P99),
            _ => self
                .limit()
                .map(Hedge::After)
                .or(Err("write \"p90\", \"p95\", \"p99\" or a time such as \"50ms\"")),
        }
    }

    pub(super) fn limit(&self) -> Result<Duration, &'static str> {
        Some(self.duration()?)
            .filter(|limit| !limit.is_zero())
            .ok_or("write a time above zero, or remove the key")
    }

    /// So many in so long, as in "50/s" or "10/250ms".
    pub(super) fn quota<N: FromStr>(&self) -> Result<(N, Duration), &'static str> {
        const FIX: &str = "write a whole number, a slash and a time of at most a day, such as \"50/s\" or \"10/250ms\"";
        let (count, per) = self.text().split_once('/').ok_or(FIX)?;
        // Other times are read in any case, but quotas are often by the month.
        if per.trim_start_matches(|it: char| !it.is_alphabetic()) == "M" {
            return Err(
                "is \"M\" a minute or a month? write \"m\" for a minute, and set a quota of more than a day in the code",
            );
        }
        let one = if per.trim().starts_with(char::is_alphabetic) { "1" } else { "" };
        let per = Self::Text(format!("{one}{per}")).duration();
        whole_number(count.trim()).zip(per.ok()).ok_or(FIX)
    }

    pub(super) fn duration(&self) -> Result<Duration, &'static str> {
        if self.text().parse::<f64>().is_ok() {
            return Err("add a unit, such as \"30s\" or \"500ms\"");
        }
        if !is_safe_to_parse(self.text()) {
            return Err("write at most \"24h\", in fewer digits");
        }
        match humantime::parse_duration(&self.text().to_lowercase()) {
            Ok(duration) if duration <= LONGEST => Ok(duration),
            Ok(_) => Err("write at most \"24h\""),
            Err(_) => Err("write a number and a unit, such as \"30s\" or \"500ms\""),
        }
    }
}

/// Its digits may be grouped, as in 200_000 or 200,000. Any other comma may be a decimal point.
fn whole_number<N: FromStr>(text: &str) -> Option<N> {
    let are_thousands = text.split_once(',').is_none_or(|(first, rest)| {
        (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && rest.split(',').all(|group| group.len() == 3)
    });
    text.replace([',', '_'], "").parse().ok().filter(|_| are_thousands)
}

/// What all the usual spellings of a word have in common.
pub(super) fn letters(word: &str) -> String {
    word.replace(['-', '_', ' '], "").to_lowercase()
}

fn advice(unknown: &str, value: &Value, known: &[&'static str]) -> String {
    let choices = known.join(", ");
    match (unknown, crate::base::spelling::nearest(unknown, known.iter().copied()), value) {
        ("timeout" | "deadline" | "retries" | "backoff" | "max_backoff", ..) => {
            format!(
                "`{unknown}` belongs to a function, so set it under `functions`, or in `#[resilient(..)]`"
            )
        }
        ("ratio" | "reserve", None, _) => format!("`{unknown}` belongs to a name under `budgets`"),
        ("log_details", ..) => {
            "`log_details` belongs at the top of the file, before any section".into()
        }
        ("mode", ..) => "`mode` belongs to a name under `breakers`".into(),
        (
            "idempotent" | "persist" | "retry_nested" | "breaker" | "budget" | "priority" | "cost"
            | "tenant",
            None,
            _,
        ) => {
            format!("only the code can set `{unknown}`")
        }
        (_, Some(meant), _) => format!("did you mean `{meant}`?"),
        (.., Value::Table(_)) if !known.contains(&"breakers") => format!(
            "if it is part of a name with dots, quote the whole name, or else use one of: {choices}"
        ),
        _ => format!("use one of: {choices}"),
    }
}

/// A table whose keys have all been recognized.
pub(super) struct Table(BTreeMap<&'static str, Value>);

impl Table {
    pub(super) fn new(value: Value, known: &[&'static str]) -> Read<Self> {
        let mut table = BTreeMap::new();
        for (written, value) in value.entries()? {
            let (key, folded) = (written.replace('-', "_"), letters(&written));
            let Some(key) = known.iter().find(|known| letters(known) == folded) else {
                return Err(format!(
                    "unknown key {}; {}",
                    Echo(&written),
                    advice(&key, &value, known)
                ));
            };
            if table.insert(*key, value).is_some() {
                return Err(format!("`{key}` is given twice; remove one, or spell both alike"));
            }
        }
        table.retain(|_, value| !matches!(value, Value::Absent));
        Ok(Self(table))
    }

    /// Takes the key if it says "off". YAML reads a bare `off` as `false`.
    pub(super) fn take_off(&mut self, key: &str) -> bool {
        let is_off = |value: &Value| ["off", "false"].contains(&letters(value.text()).as_str());
        self.0.get(key).is_some_and(is_off) && self.0.remove(key).is_some()
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub(super) fn take(&mut self, key: &str) -> Option<Value> {
        self.0.remove(key)
    }

    pub(super) fn read<T>(
        &mut self,
        key: &str,
        parse: fn(&Value) -> Result<T, &'static str>,
    ) -> Read<Option<T>> {
        self.take(key)
            .map(|value| parse(&value).map_err(|fix| format!("`{key}` is {value}; {fix}")))
            .transpose()
    }

    /// Calls a builder's method, if its key is present.
    pub(super) fn set<T, B: Default>(
        &mut self,
        key: &str,
        parse: fn(&Value) -> Result<T, &'static str>,
        builder: &mut B,
        method: impl FnOnce(B, T) -> B,
    ) -> Read<()> {
        if let Some(value) = self.read(key, parse)? {
            *builder = method(std::mem::take(builder), value);
        }
        Ok(())
    }
}
