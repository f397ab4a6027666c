//! The macros of the `resilient` crate. Depend on that crate, which re-exports them.

#![forbid(unsafe_code)]

mod arguments;
mod attr;
mod classify;
mod coalesce;
mod ending;
mod errors;
mod expand;
mod fallback;
mod function;
mod key;
mod lifetimes;
mod receiver;
mod valid;
mod value;
mod writes;

use proc_macro::TokenStream;
use quote::quote;

use crate::attr::Keys;
use crate::errors::Errors;
use crate::fallback::Fallback;
use crate::function::Function;

// The reference for each macro is on its re-export, where its examples can use the runtime.

#[proc_macro_attribute]
pub fn resilient(keys: TokenStream, item: TokenStream) -> TokenStream {
    let Ok(mut function) = syn::parse::<Function>(item.clone()) else {
        return misplaced(
            "`#[resilient]` goes on an async function; move it to each one that needs it",
            item,
        );
    };
    let mut errors = Errors::default();
    let keys = Keys::parse(keys.into(), &mut errors);
    let fallbacks = Fallback::collect(&keys, &mut function.attrs, &mut errors);
    valid::check(&keys, &fallbacks, &function, &mut errors);
    writes::check(&keys, &function, &mut errors);

    if let Some(output) = function.output().filter(|_| errors.is_empty()) {
        return expand::function(&keys, &fallbacks, function, &output).into();
    }
    // The function is still emitted, so that its callers and the editor are not disturbed.
    let borrowed = valid::borrowed_arguments(&keys, &function);
    let body = function.body.as_ref().map(proc_macro2::Group::stream);
    let function = function.with_statements(quote!(#(let #borrowed = &#borrowed;)* #body));
    let errors = errors.into_tokens();
    quote!(#errors #function).into()
}

#[proc_macro_attribute]
pub fn fallback(_: TokenStream, item: TokenStream) -> TokenStream {
    misplaced("`#[fallback]` must stand below `#[resilient(..)]`; move it there", item)
}

#[proc_macro_derive(Classify, attributes(classify))]
pub fn derive_classify(input: TokenStream) -> TokenStream {
    classify::derive(&syn::parse_macro_input!(input)).into()
}

fn misplaced(message: &str, item: TokenStream) -> TokenStream {
    let error = syn::Error::new(proc_macro2::Span::call_site(), message).into_compile_error();
    [error.into(), item].into_iter().collect()
}
