//! How each attempt gets the arguments.
//!
//! ```text
//! fn f(id: &str, mut batch: Vec<u8>)       fn f(id: &str, mut batch: Vec<u8>) {
//!                                              loop {
//!                                                  let __given0 = id;
//!                                                  let __given1 = Argument(&mut batch).again();
//!                                                  async move {
//!                                                      let id = __given0;
//!                                                      let mut batch = __given1;
//! ```
//!
//! Binding them again inside the block moves each one in whole, and drops them in the order that
//! the plain function would.

use std::collections::HashSet;

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, Block, FnArg, Pat, PatIdent, PatType, Receiver, ReceiverKind, Signature, Stmt,
    Token, Type, parse_quote,
};

use crate::coalesce;
use crate::function::{bare, name_span};
use crate::receiver::stand_in;

/// What the attribute asks of the arguments.
pub(crate) struct Needs<'a> {
    /// They must outlast an attempt, for a retry or a fallback.
    pub(crate) repeats: bool,
    /// A fallback is called with all of them.
    pub(crate) passed_on: bool,
    /// `#[instrument]` will expand afterwards, and record them.
    pub(crate) instrumented: bool,
    pub(crate) borrowed: &'a [Ident],
    /// With retries, the `&mut` arguments that may be found as an earlier attempt left them.
    pub(crate) reused: Option<&'a [Ident]>,
    /// Under `coalesce`, the arguments that are no part of its key.
    pub(crate) skipped: Option<&'a [Ident]>,
    /// The body has `{self}` in the text of a macro that may or may not format it.
    pub(crate) has_self_in_text: bool,
    /// Every word in the attribute's expressions.
    pub(crate) mentioned: HashSet<String>,
    /// Whether the attribute's expressions stay alive beside the attempts, and may be borrowing arguments.
    pub(crate) lends: bool,
    pub(crate) private: &'a TokenStream,
}

#[derive(Default)]
pub(crate) struct Arguments {
    /// Runs once, before anything else.
    pub(crate) prelude: TokenStream,
    /// Runs before each attempt's block.
    pub(crate) give: TokenStream,
    /// Runs first inside it.
    pub(crate) take: TokenStream,
    /// Adds each argument to the key of `coalesce`.
    pub(crate) key: TokenStream,
    pub(crate) receiver: Option<Ident>,
    pub(crate) renames_self: bool,
    /// The attempt's block borrows `self` where it is, and so can't be `move`.
    pub(crate) borrows_self: bool,
    /// All but the receiver, to call a fallback with.
    pub(crate) list: Vec<TokenStream>,
    count: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum How {
    Move,
    Borrow,
    Reborrow,
    /// Cloned, or reborrowed if it turns out to be a mutable reference.
    Again,
    /// Cloned through a shared reference.
    Clone,
}

impl Needs<'_> {
    fn how(&self, name: &Ident, ty: Option<&Type>) -> How {
        match ty.map(bare) {
            _ if self.borrowed.contains(name) => How::Borrow,
            _ if !self.repeats => How::Move,
            Some(Type::Reference(reference)) if reference.mutability.is_some() => How::Reborrow,
            Some(Type::Reference(_)) => How::Move,
            _ if self.lends && self.is_mentioned(name) => How::Clone,
            _ => How::Again,
        }
    }

    fn is_mentioned(&self, name: &Ident) -> bool {
        self.mentioned.contains(&name.to_string()) || self.is_in_key(name)
    }

    fn is_in_key(&self, name: &Ident) -> bool {
        self.skipped.is_some_and(|skipped| !skipped.contains(name))
    }

    fn copy(&self, name: &Ident, how: How, blame: Span) -> TokenStream {
        let private = self.private;
        let copy = match how {
            How::Move => quote!(#name),
            How::Borrow => quote!(&#name),
            How::Reborrow => quote!(&mut *#name),
            How::Clone => {
                quote_spanned!(Span::call_site().located_at(blame)=> #private::clone_argument(&#name))
            }
            How::Again => quote_spanned!(Span::call_site().located_at(blame)=> {
                use #private::CloneArgument as _;
                #private::Argument(&mut #name).again()
            }),
        };
        let may_be_used_up = matches!(how, How::Reborrow | How::Again)
            && name != "self"
            && self.reused.is_some_and(|reused| !reused.contains(name));
        if !may_be_used_up {
            return copy;
        }
        quote_spanned!(Span::call_site().located_at(name.span())=> {
            use #private::LendsNothing as _;
            #private::Lender(&#name).lent().kind().check();
            #copy
        })
    }
}

impl Arguments {
    /// `async_trait_block` has its own bindings of the arguments, which are taken out of it.
    pub(crate) fn rewrite(
        sig: &mut Signature,
        mut async_trait_block: Option<&mut Block>,
        needs: &Needs<'_>,
    ) -> Self {
        let mut arguments = Self::default();
        for (index, input) in sig.inputs.iter_mut().enumerate() {
            let source = match input {
                FnArg::Receiver(_) => Some("self".to_owned()),
                FnArg::Typed(typed) => plain_name(&typed.pat).map(|name| name.ident.to_string()),
            };
            let bound = async_trait_block
                .as_deref_mut()
                .zip(source)
                .and_then(|(block, source)| take_binding(block, &source));
            match input {
                FnArg::Receiver(receiver) => arguments.receiver(receiver, bound, needs),
                FnArg::Typed(typed) => arguments.typed(typed, index, bound, needs),
            }
        }
        arguments
    }

    fn receiver(&mut self, receiver: &mut Receiver, bound: Option<Pat>, needs: &Needs<'_>) {
        let name = Ident::new("self", receiver.self_token.span);
        let ty = receiver_type(receiver);
        let how = needs.how(&name, Some(&ty));
        self.receiver = Some(name.clone());
        self.add_to_key(&[], &name, Some(&ty), needs);
        if how == How::Move && bound.is_none() {
            // Names it whole, so that the block does not capture only the fields that it uses.
            return self.take.extend(quote!(let _ = &#name;));
        }
        if how == How::Reborrow && bound.is_none() && needs.has_self_in_text {
            // Only the real `self` is right whether or not the macro formats that text.
            self.borrows_self = true;
            return;
        }
        self.renames_self = true;
        let is_reference = matches!(receiver.kind, ReceiverKind::Reference(..));
        let written = bound
            .as_ref()
            .and_then(plain_name)
            .map_or(receiver.mutability, |bound| bound.mutability);
        let mutability = written.filter(|_| !is_reference && how != How::Borrow);
        receiver.mutability = (how == How::Again).then(Default::default);
        let stand_in = stand_in(name.span());
        self.bind(
            &[],
            &name,
            quote!(#mutability #stand_in),
            needs.copy(&name, how, name.span()),
            needs,
        );
    }

    fn typed(
        &mut self,
        argument: &mut PatType,
        index: usize,
        bound: Option<Pat>,
        needs: &Needs<'_>,
    ) {
        let attrs = attrs_for_binding(&mut argument.attrs);
        let cfgs: Vec<_> = attrs.iter().filter(|attr| attr.path().is_ident("cfg")).collect();
        let outer_name = plain_name(&argument.pat).map(|name| name.ident.clone());
        let is_captured = bound.is_some();
        let mut pattern = bound.unwrap_or_else(|| (*argument.pat).clone());
        let blame = name_span(&argument.ty);
        let shape = Shape::of(&mut pattern);
        let is_plain = plain_name(&pattern).is_some();
        let is_mentioned = shape.names.iter().any(|name| needs.is_mentioned(&name.ident));
        for PatIdent { ident, .. } in &shape.names {
            self.add_to_key(&cfgs, ident, is_plain.then_some(&argument.ty), needs);
        }

        // A pattern stays where it is if it can, and each name in it is an argument in its own right.
        let must_be_whole = needs.passed_on
            || shape.binds_by_reference
            || matches!(bare(&argument.ty), Type::Reference(_));
        let must_drop_in_order = !needs.repeats && shape.leaves_something && !is_mentioned;
        if !is_plain && !must_be_whole && !must_drop_in_order {
            for PatIdent { ident, mutability, .. } in &shape.names {
                let copy = needs.copy(ident, needs.how(ident, None), ident.span());
                self.bind(&attrs, ident, quote!(#mutability #ident), copy, needs);
            }
            SetMutability(needs).visit_pat_mut(&mut pattern);
            match outer_name {
                Some(whole) => self.prelude.extend(
                    quote!(#(#cfgs)* let #whole = #whole; #(#cfgs)* let #pattern = #whole;),
                ),
                None => *argument.pat = pattern,
            }
            return;
        }

        let name = outer_name.unwrap_or_else(|| format_ident!("__argument{index}"));
        self.list.push(quote!(#(#cfgs)* #name));
        let how = needs.how(&name, Some(&argument.ty));
        let is_ignored = matches!(pattern, Pat::Wild(_));
        let mutability = outer_mutability(&name, how);
        if is_captured {
            // A captured variable is dropped out of order, or not captured at all. A local is not.
            self.prelude.extend(quote!(#(#cfgs)* let #mutability #name = #name;));
        } else {
            *argument.pat = parse_quote!(#mutability #name);
        }
        let copy = needs.copy(&name, how, blame);
        if is_plain {
            if let (How::Borrow, Pat::Ident(binding)) = (how, &mut pattern) {
                binding.mutability = None;
            }
            self.bind(&attrs, &name, pattern.into_token_stream(), copy, needs);
        } else if !(is_ignored && needs.repeats) {
            if is_mentioned {
                let mut outer = pattern.clone();
                Disown.visit_pat_mut(&mut outer);
                let names = shape.names.iter().map(|name| &name.ident);
                self.prelude.extend(
                    quote!(#(#cfgs)* let #outer = #copy; #(#cfgs)* let _ = (#(&#names,)*);),
                );
            }
            self.bind(&attrs, &name, quote!(mut __whole), copy, needs);
            self.take.extend(quote!(#(#attrs)* let #pattern = __whole;));
            for PatIdent { ident, .. } in &shape.names {
                self.count_as_used(&cfgs, ident, needs);
            }
        }
    }

    fn bind(
        &mut self,
        attrs: &[Attribute],
        name: &Ident,
        pattern: TokenStream,
        copy: TokenStream,
        needs: &Needs<'_>,
    ) {
        let cfgs: Vec<_> = attrs.iter().filter(|attr| attr.path().is_ident("cfg")).collect();
        let given = format_ident!("__given{}", self.count);
        self.count += 1;
        self.give.extend(quote!(#(#cfgs)* let #given = #copy;));
        if name == "self" || name.to_string().starts_with('_') {
            // Without the call, clippy sees a `_name` that is bound to no effect.
            self.take.extend(quote!(#(#attrs)* let #pattern = ::core::convert::identity(#given);));
        } else {
            self.take.extend(quote!(#(#attrs)* let #pattern = #given;));
            self.count_as_used(&cfgs, name, needs);
        }
    }

    fn add_to_key(
        &mut self,
        cfgs: &[&Attribute],
        name: &Ident,
        ty: Option<&Type>,
        needs: &Needs<'_>,
    ) {
        if needs.is_in_key(name) {
            let add = coalesce::add_to_key(name, ty, needs.private);
            self.key.extend(quote!(#(#cfgs)* #add));
        }
    }

    /// An argument that only the attribute uses is not unused.
    fn count_as_used(&mut self, cfgs: &[&Attribute], name: &Ident, needs: &Needs<'_>) {
        if needs.passed_on || needs.instrumented || needs.is_mentioned(name) {
            self.take.extend(quote!(#(#cfgs)* let _ = &#name;));
        }
    }
}

pub(crate) fn receiver_type(receiver: &Receiver) -> Type {
    match &receiver.kind {
        ReceiverKind::Reference(_, lifetime, mutability) => {
            parse_quote!(&#lifetime #mutability Self)
        }
        ReceiverKind::Typed(_, ty) => (**ty).clone(),
        _ => parse_quote!(Self),
    }
}

/// A capital letter makes it a unit struct or a constant, not a binding.
fn is_binding(name: &PatIdent) -> bool {
    !name.ident.to_string().starts_with(char::is_uppercase)
}

pub(crate) fn plain_name(pattern: &Pat) -> Option<&PatIdent> {
    match pattern {
        Pat::Ident(name) if name.by_ref.is_none() && name.subpat.is_none() && is_binding(name) => {
            Some(name)
        }
        _ => None,
    }
}

/// The attributes that the body's binding needs. `#[expect(unused..)]` is met only there.
fn attrs_for_binding(attrs: &mut Vec<Attribute>) -> Vec<Attribute> {
    let is_expect = |attr: &Attribute| attr.path().is_ident("expect");
    let is_about_use = |attr: &Attribute| attr.to_token_stream().to_string().contains("unused");
    let inner =
        attrs.iter().filter(|attr| !is_expect(attr) || is_about_use(attr)).cloned().collect();
    attrs.retain(|attr| !is_expect(attr) || !is_about_use(attr));
    inner
}

/// Removes `let PATTERN = source;`, in any of the forms that `#[async_trait]` writes it.
fn take_binding(block: &mut Block, source: &str) -> Option<Pat> {
    let forms = [source.to_owned(), format!("{{let{source}={source};{source}}}")];
    let (at, pattern) = block.stmts.iter().enumerate().find_map(|(at, statement)| {
        let Stmt::Local(local) = statement else { return None };
        let from: String =
            local.init.as_ref()?.expr.to_token_stream().to_string().split_whitespace().collect();
        forms.contains(&from).then(|| (at, local.pat.clone()))
    })?;
    block.stmts.remove(at);
    let stands_for_wildcard =
        plain_name(&pattern).is_some_and(|name| name.ident.to_string().starts_with("__arg"));
    Some(if stands_for_wildcard { parse_quote!(_) } else { pattern })
}

#[derive(Default)]
pub(crate) struct Shape {
    pub(crate) names: Vec<PatIdent>,
    leaves_something: bool,
    binds_by_reference: bool,
}

impl Shape {
    pub(crate) fn of(pattern: &mut Pat) -> Self {
        let mut shape = Self::default();
        shape.visit_pat_mut(pattern);
        shape
    }
}

impl VisitMut for Shape {
    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        match pattern {
            Pat::Ident(name) if is_binding(name) => {
                self.binds_by_reference |= name.by_ref.is_some();
                self.names.push(name.clone());
            }
            Pat::Wild(_) | Pat::Rest(_) | Pat::Ident(_) => self.leaves_something = true,
            Pat::Struct(fields) => self.leaves_something |= fields.rest.is_some(),
            _ => {}
        }
        visit_mut::visit_pat_mut(self, pattern);
    }
}

/// A `mut` that we wrote makes the whole binding count as generated code, which lints leave alone.
fn our_mut(name: &Ident) -> Token![mut] {
    Token![mut](Span::call_site().located_at(name.span()))
}

/// The user's `mut` moves to the body's binding. The outer one has ours, for `again`, or so that
/// clippy does not take our use of a `_name` for the user's.
fn outer_mutability(name: &Ident, how: How) -> Option<Token![mut]> {
    (how == How::Again || name.to_string().starts_with('_')).then(|| our_mut(name))
}

struct SetMutability<'a>(&'a Needs<'a>);

impl VisitMut for SetMutability<'_> {
    fn visit_pat_ident_mut(&mut self, name: &mut PatIdent) {
        let how = self.0.how(&name.ident, None);
        name.mutability = outer_mutability(&name.ident, how).filter(|_| is_binding(name));
        visit_mut::visit_pat_ident_mut(self, name);
    }
}

/// For the copy of a pattern that the attribute's expressions see. Only the body's is linted.
struct Disown;

impl VisitMut for Disown {
    fn visit_pat_ident_mut(&mut self, name: &mut PatIdent) {
        if is_binding(name) && name.by_ref.is_none() {
            name.mutability = Some(our_mut(&name.ident));
        }
        visit_mut::visit_pat_ident_mut(self, name);
    }
}

/// Every identifier in `tokens`, and every name that a format string in it captures.
pub(crate) fn words(tokens: TokenStream, into: &mut HashSet<String>) {
    for tree in tokens {
        match tree {
            TokenTree::Group(group) => words(group.stream(), into),
            TokenTree::Ident(word) => drop(into.insert(word.to_string())),
            TokenTree::Literal(text) => {
                let text = text.to_string();
                let captures =
                    text.split('{').skip(1).filter_map(|rest| rest.split([':', '}']).next());
                into.extend(captures.map(str::to_owned));
            }
            TokenTree::Punct(_) => {}
        }
    }
}
