//! A function's name.

#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub enum Naming {
    /// The macro can't see the `impl` around a function, but the name of a type in its body shows it.
    ByPath {
        module: &'static str,
        type_in_body: fn() -> &'static str,
    },
    Function(&'static str),
    Policy(Option<&'static str>),
}

/// `shop::Carts::load`, from such as `<shop::Carts<_> as shop::Store>::load::{{closure}}::Here`.
pub(super) fn from_path(module: &str, type_in_body: &str) -> String {
    let mut parts = Vec::new();
    for part in split_outside_brackets(type_in_body, "::") {
        match part.strip_prefix('<').and_then(|part| part.strip_suffix('>')) {
            Some(header) => parts = vec![module, implementor(header)],
            None if part.starts_with('{') => {}
            None => parts.push(without_generics(part)),
        }
    }
    parts.pop();
    parts.join("::")
}

/// The bare `Type` of `impl Trait for Type`, `impl Type` or `Type as Trait`.
fn implementor(header: &str) -> &str {
    let path = match header.strip_prefix("impl ") {
        Some(header) => split_outside_brackets(header, " for ").pop(),
        None => split_outside_brackets(header, " as ").into_iter().next(),
    };
    without_generics(path.unwrap_or(header)).rsplit("::").next().unwrap_or(header)
}

fn without_generics(path: &str) -> &str {
    path.split_once('<').map_or(path, |(bare, _)| bare)
}

fn split_outside_brackets<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, letter) in text.char_indices() {
        match letter {
            '<' => depth += 1,
            '>' if !text[..at].ends_with('-') => depth -= 1,
            _ if depth == 0 && at >= start && text[at..].starts_with(separator) => {
                parts.push(&text[start..at]);
                start = at + separator.len();
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}
