//! The loop that runs the body.

use proc_macro2::{Delimiter, Group, TokenStream};
use quote::quote;

use super::Expansion;
use crate::arguments::Arguments;

impl Expansion<'_> {
    /// An expression of type `Output<T, E>`.
    pub(super) fn attempts(&self, body: &TokenStream, judge: &TokenStream) -> TokenStream {
        let Self { private, arguments: Arguments { give, .. }, .. } = self;
        let block = self.block(body);
        let settled = quote!(__call.settle(&mut __attempt, __returns.output(__output), #judge));
        let step = if self.keys.repeat_the_body() {
            quote!(if let #private::Step::Done(__output) = #settled { break __output; })
        } else {
            quote!(break #settled.output();)
        };
        quote! {
            loop {
                let mut __attempt = __call.attempt();
                let #private::Admitted::Yes = __call.admit(&mut __attempt).await else {
                    break ::core::option::Option::None;
                };
                #give
                let __body = async move #block;
                // Never taken. Holding the bare future across an await makes the compiler look at it
                // before its `Option`, which would cost each nested call a level of `recursion_limit`.
                if false {
                    let __bare = __body;
                    ::core::future::pending::<()>().await;
                    break ::core::option::Option::None;
                }
                let __output = __attempt.run(::core::pin::pin!(::core::option::Option::Some(__body))).await;
                #step
            }
        }
    }

    /// The block of one attempt. It has the user's braces, since coverage counts only the code that
    /// lies between a block's braces.
    fn block(&self, body: &TokenStream) -> Group {
        let Self { output, private, arguments: Arguments { take, .. }, .. } = self;
        let let_value = self.let_value(body);
        let statements = quote! {
            // Never taken. It fixes the return type for `?` and for coercions.
            if false {
                return #private::never::<#output>();
            }
            #take
            #let_value
            __value
        };
        let mut block = Group::new(Delimiter::Brace, statements);
        block.set_span(self.braces);
        block
    }
}
