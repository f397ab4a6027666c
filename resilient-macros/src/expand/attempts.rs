//! The loop that runs the body.

use proc_macro2::TokenStream;
use quote::quote;

use super::Expansion;
use crate::arguments::Arguments;

impl Expansion<'_> {
    /// An expression of type `Output<T, E>`.
    pub(super) fn attempts(&self, body: &TokenStream, judge: &TokenStream) -> TokenStream {
        let Self { output, private, arguments: Arguments { give, take, .. }, .. } = self;
        let settled = quote!(__call.settle(&mut __attempt, __returns.output(__output), #judge));
        let step = if self.keys.repeat_the_body() {
            quote!(if let #private::Step::Done(__output) = #settled { break __output; })
        } else {
            quote!(break #settled.output();)
        };
        quote! {
            loop {
                let ::core::option::Option::Some(mut __attempt) = __call.admit().await else {
                    break ::core::option::Option::None;
                };
                #give
                let __output = __attempt.run(::core::pin::pin!(::core::option::Option::Some(async move {
                    // Never taken. It fixes the return type for `?` and for coercions.
                    if let ::core::option::Option::Some(__value) = ::core::option::Option::None::<#output> {
                        return __value;
                    }
                    #take
                    let __value: #output = #body;
                    #[allow(unreachable_code)]
                    __value
                }))).await;
                #step
            }
        }
    }
}
