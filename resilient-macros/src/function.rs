//! The annotated function. Its body stays raw tokens, so that half-typed code still expands.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::{Parse, ParseStream, Parser};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, Block, Expr, ExprAsync, GenericArgument, PathArguments, PathSegment, ReturnType,
    Signature, Token, Type, Visibility, parse_quote,
};

pub(crate) struct Function {
    pub(crate) attrs: Vec<Attribute>,
    vis: Visibility,
    pub(crate) sig: Signature,
    inner_attrs: Vec<Attribute>,
    /// Without its inner attributes. `None` for a declaration.
    pub(crate) body: Option<Group>,
}

impl Parse for Function {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let attrs = Attribute::parse_outer(input)?;
        let (vis, sig) = (input.parse()?, input.parse()?);
        if input.parse::<Option<Token![;]>>()?.is_some() {
            return Ok(Self { attrs, vis, sig, inner_attrs: Vec::new(), body: None });
        }
        // This also finds the braces inside the invisible group around a `$body:block`.
        let content;
        let braces = syn::braced!(content in input);
        let inner_attrs = Attribute::parse_inner(&content)?;
        let mut body = Group::new(Delimiter::Brace, content.parse()?);
        body.set_span(braces.span.join());
        Ok(Self { attrs, vis, sig, inner_attrs, body: Some(body) })
    }
}

pub(crate) fn is_named(attr: &Attribute, name: &str) -> bool {
    attr.path().segments.last().is_some_and(|last| last.ident == name)
}

pub(crate) fn regroup(like: &Group, tokens: TokenStream) -> Group {
    let mut group = Group::new(like.delimiter(), tokens);
    group.set_span(like.span());
    group
}

impl Function {
    /// The function, with other statements in its body.
    pub(crate) fn with_statements(&self, statements: TokenStream) -> TokenStream {
        let Self { attrs, vis, sig, inner_attrs, body } = self;
        let body = match body {
            Some(body) => regroup(body, quote!(#(#inner_attrs)* #statements)).into_token_stream(),
            None => quote!(;),
        };
        quote!(#(#attrs)* #vis #sig #body)
    }

    /// What the function gives when awaited. `None` if it is `()` by omission, or is not a future.
    pub(crate) fn output(&self) -> Option<Type> {
        let ReturnType::Type(_, written) = &self.sig.output else { return None };
        if self.sig.asyncness.is_some() {
            return Some((**written).clone());
        }
        let mut finder = FutureOutput(None);
        finder.visit_type_mut(&mut written.clone());
        finder.0
    }

    /// For a plain `fn` that is nothing but an async block, perhaps in `Box::pin`.
    ///
    /// That is how `#[async_trait]`, which expands first, leaves a method.
    pub(crate) fn sole_async_block(&self) -> Option<AsyncBlock> {
        let statements = Block::parse_within.parse2(self.body.as_ref()?.stream()).ok()?;
        let [syn::Stmt::Expr(tail, None)] = &statements[..] else { return None };
        let (pin, inner) = match tail {
            Expr::Call(call) if call.args.len() == 1 => (Some(call.func.clone()), &call.args[0]),
            other => (None, other),
        };
        let is_box_pin =
            |func: &Expr| func.to_token_stream().to_string().replace(' ', "").ends_with("Box::pin");
        match inner {
            Expr::Async(ExprAsync { block, .. }) if pin.as_deref().is_none_or(is_box_pin) => {
                Some(AsyncBlock { pin, block: block.clone() })
            }
            _ => None,
        }
    }

    pub(crate) fn is_from_async_trait(&self) -> bool {
        self.sig.generics.lifetimes().any(|param| param.lifetime.ident == "async_trait")
    }
}

pub(crate) struct AsyncBlock {
    pub(crate) pin: Option<Box<Expr>>,
    pub(crate) block: Block,
}

/// Finds the `R` of `Future<Output = R>` or `BoxFuture<'_, R>`.
struct FutureOutput(Option<Type>);

impl VisitMut for FutureOutput {
    fn visit_path_segment_mut(&mut self, segment: &mut PathSegment) {
        if let PathArguments::AngleBracketed(generics) = &segment.arguments {
            let name = segment.ident.to_string();
            self.0 = self.0.take().or(match generics.args.last() {
                Some(GenericArgument::AssocType(output)) if name == "Future" => {
                    Some(output.ty.clone())
                }
                Some(GenericArgument::Type(output)) if name.ends_with("BoxFuture") => {
                    Some(output.clone())
                }
                _ => None,
            });
        }
        visit_mut::visit_path_segment_mut(self, segment);
    }
}

/// Looks through parentheses, and the invisible group around a `macro_rules!` fragment.
pub(crate) fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare(&group.elem),
        Type::Paren(paren) => bare(&paren.elem),
        other => other,
    }
}

pub(crate) fn last_segment(ty: &Type) -> Option<&PathSegment> {
    match bare(ty) {
        Type::Path(path) => path.path.segments.last(),
        _ => None,
    }
}

/// Where to point an error about a type. A span can cover only one token.
pub(crate) fn name_span(ty: &Type) -> Span {
    last_segment(ty).map_or(ty.span(), |last| last.ident.span())
}

/// The `E` of a type that is written `Result<T, E>`.
pub(crate) fn written_error_type(output: &Type) -> Option<&Type> {
    let result = last_segment(output).filter(|segment| segment.ident == "Result")?;
    let PathArguments::AngleBracketed(generics) = &result.arguments else { return None };
    match generics.args.iter().collect::<Vec<_>>()[..] {
        [GenericArgument::Type(_), GenericArgument::Type(error)] => Some(error),
        _ => None,
    }
}

/// The type as it can be written inside a body: `impl Trait` becomes `_`.
pub(crate) fn nameable(ty: &Type) -> Type {
    struct Infer;

    impl VisitMut for Infer {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            match ty {
                Type::ImplTrait(_) => *ty = parse_quote!(_),
                other => visit_mut::visit_type_mut(self, other),
            }
        }
    }

    let mut ty = ty.clone();
    Infer.visit_type_mut(&mut ty);
    ty
}

/// The imports that let `Judge` judge an error that is of this type, or is named in it. `ByLesson` needs a type
/// that is `'static`, as one with a lifetime or with a type parameter may not be.
pub(crate) fn judges(
    ty: &Type,
    is_parameter: &dyn Fn(&Ident) -> bool,
    private: &TokenStream,
) -> TokenStream {
    fn may_borrow(tokens: TokenStream, is_parameter: &dyn Fn(&Ident) -> bool) -> bool {
        tokens.into_iter().any(|token| match token {
            TokenTree::Group(group) => may_borrow(group.stream(), is_parameter),
            TokenTree::Ident(word) => word == "impl" || is_parameter(&word),
            TokenTree::Punct(mark) => matches!(mark.as_char(), '\'' | '&'),
            TokenTree::Literal(_) => false,
        })
    }
    let by_lesson =
        (!may_borrow(ty.to_token_stream(), is_parameter)).then(|| quote!(ByLesson as _));
    quote!(use #private::{ByClassify as _, ByDefault as _, ByDeref as _, BySources as _, #by_lesson};)
}
