//! Whether a text has the shape of SQL that changes rows. A sentence with the same first words has not.

/// A name may have several parts, as `shop.orders` has, or be a `{table}` in a `format!`.
fn is_in_word(char: char) -> bool {
    char.is_alphanumeric() || "_.${}[]".contains(char)
}

/// Its words and signs. Comments are left out, and a quoted string is one `'`.
fn tokens(mut text: &str) -> Vec<&str> {
    fn after<'t>(text: &'t str, end: &str) -> &'t str {
        text.split_once(end).map_or("", |(_, rest)| rest)
    }

    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        text = match first {
            '-' if text.starts_with("--") => after(text, "\n"),
            '/' if text.starts_with("/*") => after(text, "*/"),
            '\'' => {
                tokens.push("'");
                after(&text[1..], "'")
            }
            '"' | '`' => {
                tokens.push("\"");
                after(&text[1..], &text[..1])
            }
            _ => {
                let word = text.find(|char| !is_in_word(char)).unwrap_or(text.len());
                let (token, rest) = text.split_at(word.max(first.len_utf8()));
                tokens.extend((!first.is_whitespace()).then_some(token));
                rest
            }
        };
    }
    // The parts of `"shop"."orders"` are one name.
    tokens.dedup_by(|next, name| {
        let is_part = next.starts_with('.') || name.ends_with('.');
        if is_part {
            *name = next;
        }
        is_part
    });
    tokens
}

pub(super) fn changes_rows(text: &str) -> bool {
    // As on a button. Nobody writes SQL so.
    if text.starts_with("Delete from ") && text.split(' ').count() == 3 {
        return false;
    }
    let text = text.to_lowercase();
    // A builder's first piece ends in a space, where a sentence would just end.
    let goes_on = text.ends_with(' ');
    tokens(&text).split(|token| *token == ";").any(|statement| {
        // After `WITH`, a statement starts inside or after the parentheses.
        let inner = (1..statement.len())
            .filter(|at| statement[0] == "with" && matches!(statement[at - 1], "(" | ")"));
        std::iter::once(0).chain(inner).any(|at| is_a_change(&statement[at..], goes_on))
    })
}

fn is_a_change(statement: &[&str], goes_on: bool) -> bool {
    let is_placeholder = |token: &str| token.starts_with('{');
    let is_source = |token: &str| {
        matches!(token, "values" | "select" | "with" | "overriding" | "output" | "(")
            || is_placeholder(token)
    };
    let (verb, rest) = match statement {
        [verb, "or", _, rest @ ..] | [verb, "ignore" | "only", rest @ ..] | [verb, rest @ ..] => {
            (*verb, rest)
        }
        [] => return false,
    };
    match (verb, rest) {
        ("insert" | "replace" | "upsert", ["into", _table, rest @ ..]) => match rest {
            [] => goes_on,
            ["(", columns @ ..] => match columns.iter().position(|token| *token == ")") {
                Some(end) => columns.get(end + 1).map_or(goes_on, |next| is_source(next)),
                None => true,
            },
            ["default", "values", ..]
            | ["set", _, "=", ..]
            | ["as", _, "(" | "values" | "select", ..] => true,
            [next, ..] => is_source(next),
        },
        (
            "update",
            [_table, "," | "join", ..] | [_table, _, "," | "join", ..] | [_table, _, _, "join", ..],
        ) => rest.windows(3).any(|words| matches!(words, ["set", _, "="])),
        ("delete", [_, "from", _table, "join", ..] | [_, "from", _table, _, "join", ..]) => true,
        ("update", [_table, rest @ ..]) => match without_alias(rest, &["set"]) {
            ["set"] => goes_on,
            ["set", "(", ..] | ["set", _, "=", ..] | ["set", _, "+" | "-", "=", ..] => true,
            ["set", next, ..] => is_placeholder(next),
            _ => false,
        },
        ("delete", ["from", _table, rest @ ..]) => {
            matches!(
                without_alias(rest, &["where", "using", "returning"]),
                [] | [")" | "where" | "using" | "returning", ..]
                    | ["limit", _]
                    | ["order", "by", ..]
            )
        }
        ("merge", ["into", _table, rest @ ..]) => {
            matches!(without_alias(rest, &["using"]), ["using", ..])
        }
        ("copy", [_table, rest @ ..]) => rest.windows(2).any(|words| words == ["from", "stdin"]),
        ("truncate", ["table", _table, rest @ ..]) => {
            matches!(rest, [] | ["," | "cascade" | "restart", ..])
        }
        _ => false,
    }
}

/// A word is an alias only if one of the `clauses` follows it.
fn without_alias<'s, 't>(rest: &'s [&'t str], clauses: &[&str]) -> &'s [&'t str] {
    match rest {
        ["as", _, next, ..] if clauses.contains(next) => &rest[2..],
        [_, next, ..] if clauses.contains(next) => &rest[1..],
        _ => rest,
    }
}
