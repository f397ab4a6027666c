//! A body as its chains of calls and its texts. It works on tokens, and so also sees inside `join!` and `query!`.

use std::collections::HashMap;
use std::iter::Peekable;
use std::rc::Rc;

use proc_macro2::token_stream::IntoIter;
use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{Expr, Lit, LitStr, Token};

/// The calls and macros whose text is for people, or is data.
#[rustfmt::skip]
const PROSE: &[&str] = &[
    "trace", "debug", "info", "warn", "error", "event", "log", "span", "trace_span", "debug_span", "info_span",
    "print", "println", "eprint", "eprintln", "panic", "assert", "anyhow", "eyre", "bail", "ensure", "context",
    "with_context", "wrap_err", "wrap_err_with", "expect", "map_err", "ok_or", "ok_or_else", "Err", "bind",
    "contains", "starts_with", "eq", "like", "ilike", "warn_span", "error_span", "assert_eq", "assert_ne", "json",
];

/// The calls and macros that await the futures that they are given.
const AWAIT_THEIR_ARGUMENTS: &[&str] =
    &["timeout", "timeout_at", "within", "join", "try_join", "select"];

/// The methods that leave a future what it was.
const ADAPTERS: &[&str] = &["instrument", "in_current_span", "map_err", "boxed"];

/// What the tokens that are being read are inside of.
#[derive(Clone, Copy, Default)]
struct Place {
    is_prose: bool,
    is_awaited: bool,
}

/// Keeps the time linear where each of many variables is made from the last.
const LONGEST_BUILDER: usize = 32;

/// A name in a chain: `client`, `post(url)` or `await` in `client.post(url).await`.
pub(super) struct Step {
    pub(super) name: Ident,
    /// What comes before the `::`, if it ends a path.
    pub(super) module: Option<Ident>,
    pub(super) is_method: bool,
    arguments: Option<Group>,
}

impl Step {
    pub(super) fn is_one_of(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.name == name)
    }

    pub(super) fn is_in(&self, module: &str) -> bool {
        self.module.as_ref().is_some_and(|it| it == module)
    }

    /// `None` if it is not a call.
    pub(super) fn arguments(&self) -> Option<Vec<Expr>> {
        let parse = Punctuated::<Expr, Token![,]>::parse_terminated;
        parse.parse2(self.arguments.as_ref()?.stream()).ok().map(Vec::from_iter)
    }
}

pub(super) type Chain = Vec<Rc<Step>>;

#[derive(Default)]
pub(super) struct Body {
    /// One that starts at a variable starts with the calls that made the variable, as a builder's does.
    pub(super) chains: Vec<Chain>,
    pub(super) texts: Vec<LitStr>,
    variables: HashMap<Ident, Chain>,
}

type Tokens = Peekable<IntoIter>;

fn take_punct(tokens: &mut Tokens, wanted: char) -> bool {
    tokens.next_if(|it| matches!(it, TokenTree::Punct(it) if it.as_char() == wanted)).is_some()
}

fn skip_generics(tokens: &mut Tokens) {
    let mut depth = 1;
    while depth > 0 {
        match tokens.next() {
            Some(TokenTree::Punct(it)) if it.as_char() == '<' => depth += 1,
            Some(TokenTree::Punct(it)) if it.as_char() == '>' => depth -= 1,
            Some(TokenTree::Punct(it)) if it.as_char() == '-' => _ = take_punct(tokens, '>'),
            Some(_) => {}
            None => return,
        }
    }
}

impl Body {
    pub(super) fn of(tokens: TokenStream) -> Self {
        let mut body = Self::default();
        body.read(tokens, Place::default());
        body
    }

    fn read(&mut self, tokens: TokenStream, place: Place) {
        let (mut tokens, mut variable) = (tokens.into_iter().peekable(), None);
        while let Some(token) = tokens.next() {
            match token {
                TokenTree::Group(group) => {
                    self.read(group.stream(), Place { is_awaited: false, ..place })
                }
                TokenTree::Literal(literal) => match Lit::new(literal) {
                    Lit::Str(text) if !place.is_prose => self.texts.push(text),
                    _ => {}
                },
                // An attribute, which a doc comment is too.
                TokenTree::Punct(it) if it.as_char() == '#' => {
                    tokens.next_if(|it| matches!(it, TokenTree::Group(_)));
                }
                TokenTree::Punct(it) => variable = variable.filter(|_| it.as_char() != ';'),
                TokenTree::Ident(word) if word == "let" => {
                    tokens.next_if(|it| matches!(it, TokenTree::Ident(it) if it == "mut"));
                    variable = match tokens.next_if(|it| matches!(it, TokenTree::Ident(_))) {
                        Some(TokenTree::Ident(name)) => Some(name),
                        _ => None,
                    };
                }
                TokenTree::Ident(first) => {
                    let chain = self.read_chain(first, &mut tokens, place);
                    if let Some(name) = &variable {
                        // What has been awaited is a result, and no longer a builder.
                        let builder = chain.rsplit(|step| step.name == "await").next();
                        let calls =
                            builder.into_iter().flatten().filter(|it| it.arguments.is_some());
                        self.variables
                            .insert(name.clone(), calls.take(LONGEST_BUILDER).cloned().collect());
                    }
                    self.chains.push(chain);
                }
            }
        }
    }

    fn read_chain(&mut self, first: Ident, tokens: &mut Tokens, place: Place) -> Chain {
        let mut chain = self.variables.get(&first).cloned().unwrap_or_default();
        chain.push(self.read_step(first, false, tokens, place).into());
        loop {
            while take_punct(tokens, '?') {}
            if !take_punct(tokens, '.') {
                let name = Ident::new("await", Span::call_site());
                let end = Step { name, module: None, is_method: true, arguments: None };
                chain.extend(place.is_awaited.then(|| end.into()));
                return chain;
            }
            if let Some(TokenTree::Ident(name)) =
                tokens.next_if(|it| matches!(it, TokenTree::Ident(_)))
            {
                let step = self.read_step(name, true, tokens, place);
                chain.extend((!step.is_one_of(ADAPTERS)).then(|| step.into()));
            }
        }
    }

    fn read_step(
        &mut self,
        name: Ident,
        is_method: bool,
        tokens: &mut Tokens,
        place: Place,
    ) -> Step {
        let mut step = Step { name, module: None, is_method, arguments: None };
        while take_punct(tokens, ':') && take_punct(tokens, ':') {
            if take_punct(tokens, '<') {
                skip_generics(tokens);
            } else if let Some(TokenTree::Ident(next)) =
                tokens.next_if(|it| matches!(it, TokenTree::Ident(_)))
            {
                step.module = Some(std::mem::replace(&mut step.name, next));
            }
        }
        let is_macro = take_punct(tokens, '!');
        let is_arguments = |token: &TokenTree| matches!(token, TokenTree::Group(it) if is_macro || it.delimiter() == Delimiter::Parenthesis);
        if let Some(TokenTree::Group(group)) = tokens.next_if(is_arguments) {
            // A query inside `ensure!` is a query. A `format!` or a variant inside `Err` is still prose.
            let is_query = step.name.to_string().starts_with("query") || step.name == "execute";
            let is_prose = step.is_one_of(PROSE) || (place.is_prose && !is_query);
            let earlier = self.texts.len();
            self.read(
                group.stream(),
                Place { is_prose, is_awaited: step.is_one_of(AWAIT_THEIR_ARGUMENTS) },
            );
            if step.name == "concat" && self.texts.len() > earlier {
                let span = self.texts[earlier].span();
                let whole: String = self.texts.drain(earlier..).map(|text| text.value()).collect();
                self.texts.push(LitStr::new(&whole, span));
            }
            step.arguments = (!is_macro).then_some(group);
        }
        step
    }
}
