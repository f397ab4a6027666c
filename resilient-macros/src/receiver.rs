//! Points a body's `self` at each attempt's own copy. `self` cannot be rebound, so it is renamed.

use proc_macro2::{Delimiter, Ident, Literal, Spacing, Span, TokenStream, TokenTree};

use crate::function::regroup;

pub(crate) fn stand_in(span: Span) -> Ident {
    Ident::new("__self", span)
}

/// Leaves alone `self::path`, `use` items, nested functions, and `self` as a field name in a macro.
pub(crate) fn rename_self(tokens: TokenStream) -> TokenStream {
    rename(tokens, None)
}

/// `in_macro` names the macro whose arguments these are.
fn rename(tokens: TokenStream, in_macro: Option<&str>) -> TokenStream {
    let mut trees: Vec<TokenTree> = tokens.into_iter().collect();
    let format_string = in_macro.and_then(|name| format_string_position(name, &trees));
    let mut at = 0;
    while at < trees.len() {
        let (before, after) = (&trees[..at], &trees[at + 1..]);
        let renamed = match &trees[at] {
            TokenTree::Ident(word) if starts_item(word, after.first()) => {
                let is_end =
                    |tree: &TokenTree| is_punct(tree, ';') || (word == "fn" && is_braces(tree));
                at += after.iter().position(is_end).map_or(after.len(), |end| end + 1);
                None
            }
            TokenTree::Ident(word) if word == "self" => {
                let is_path = matches!(after, [a, b, ..] if is_punct(a, ':') && is_punct(b, ':'));
                let is_field_name = in_macro.is_some()
                    && before.last().is_none_or(|tree| is_punct(tree, ','))
                    && matches!(after.first(), Some(TokenTree::Punct(p)) if p.as_char() == '=' && p.spacing() == Spacing::Alone);
                (!is_path && !is_field_name).then(|| stand_in(word.span()).into())
            }
            TokenTree::Group(group) => match before {
                [.., TokenTree::Ident(word)] if word == "pub" => None,
                [.., TokenTree::Ident(name), bang]
                    if is_punct(bang, '!') && name == "stringify" =>
                {
                    None
                }
                [.., TokenTree::Ident(name), bang] if is_punct(bang, '!') => {
                    Some(regroup(group, rename(group.stream(), Some(&name.to_string()))).into())
                }
                _ => Some(regroup(group, rename(group.stream(), None)).into()),
            },
            TokenTree::Literal(text) if format_string == Some(at) => rename_in_format_string(text),
            _ => None,
        };
        if let Some(renamed) = renamed {
            trees[at] = renamed;
        }
        at += 1;
    }
    trees.into_iter().collect()
}

fn is_punct(tree: &TokenTree, wanted: char) -> bool {
    matches!(tree, TokenTree::Punct(punct) if punct.as_char() == wanted)
}

fn is_braces(tree: &TokenTree) -> bool {
    matches!(tree, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace)
}

/// `fn(..)` is a type and `use<..>` a bound.
fn starts_item(word: &Ident, next: Option<&TokenTree>) -> bool {
    next.is_some_and(|next| {
        (word == "fn" && !matches!(next, TokenTree::Group(_)))
            || (word == "use" && !is_punct(next, '<'))
    })
}

/// Whether `{self}` is in the text given to a macro that is not known to format its text, or not to.
pub(crate) fn has_self_in_text(tokens: TokenStream) -> bool {
    let trees: Vec<TokenTree> = tokens.into_iter().collect();
    trees.iter().enumerate().any(|(at, tree)| {
        let TokenTree::Group(group) = tree else { return false };
        let is_unknown_macro = matches!(&trees[..at], [.., TokenTree::Ident(name), bang]
            if is_punct(bang, '!') && !FORMATTING.iter().chain(NOT_FORMATTING).any(|known| name == known));
        let names_self = |tree| matches!(tree, TokenTree::Literal(text) if rename_in_format_string(&text).is_some());
        (is_unknown_macro && group.stream().into_iter().any(names_self)) || has_self_in_text(group.stream())
    })
}

/// The macros of std, log, tracing, anyhow and eyre that take a format string.
#[rustfmt::skip]
const FORMATTING: &[&str] = &[
    "format", "format_args", "print", "println", "eprint", "eprintln", "write", "writeln",
    "panic", "todo", "unimplemented", "unreachable",
    "assert", "assert_eq", "assert_ne", "debug_assert", "debug_assert_eq", "debug_assert_ne",
    "trace", "debug", "info", "warn", "error", "event", "log",
    "anyhow", "bail", "ensure", "eyre", "format_err",
];

const NOT_FORMATTING: &[&str] = &["vec", "concat", "matches", "json", "dbg", "stringify"];

/// The first literal that is a whole argument, past those that the macro is known to take as data.
fn format_string_position(name: &str, trees: &[TokenTree]) -> Option<usize> {
    let data_arguments = match name {
        _ if !FORMATTING.contains(&name) => return None,
        "assert_eq" | "assert_ne" | "debug_assert_eq" | "debug_assert_ne" => 2,
        _ => 0,
    };
    let mut start = 0;
    for (index, argument) in trees.split(|tree| is_punct(tree, ',')).enumerate() {
        if index >= data_arguments && matches!(argument, [TokenTree::Literal(_)]) {
            return Some(start);
        }
        start += argument.len() + 1;
    }
    None
}

fn rename_in_format_string(literal: &Literal) -> Option<TokenTree> {
    let syn::Lit::Str(text) = syn::Lit::new(literal.clone()) else { return None };
    let text = text.value();
    let pieces = text
        .split("{{")
        .map(|piece| piece.replace("{self}", "{__self}").replace("{self:", "{__self:"));
    let renamed = pieces.collect::<Vec<_>>().join("{{");
    (renamed != text).then(|| syn::LitStr::new(&renamed, literal.span()).token().into())
}
