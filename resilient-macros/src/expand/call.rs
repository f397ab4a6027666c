//! Makes the `Call` from the keys.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;

use super::{Expansion, at};
use crate::ending::Ending;
use crate::key::{Key, Route};

impl Expansion<'_> {
    pub(super) fn new_call(&self) -> TokenStream {
        let Self { keys, private, krate, .. } = self;
        let planned = keys.given.iter().filter(|given| given.key.spec().route == Route::Plan);
        let plan = planned.map(|given| {
            let (method, value) = (format_ident!("{}", given.key.name()), &given.value);
            match given.key {
                // So that a whole number will do.
                Key::BackoffFactor => quote!(.#method(::core::convert::Into::into(#value))),
                Key::Timeout | Key::Deadline => quote!(.#method(#private::limit(#value))),
                Key::Tenant => quote!(.#method(&(#value))),
                _ => quote!(.#method(#value)),
            }
        });
        let implied = [
            keys.is(Key::Budget, false).then(|| quote!(.no_budget())),
            keys.has(Key::Hedge).then(|| quote!(.hedged())),
            (self
                .fallbacks
                .iter()
                .any(|fallback| fallback.endings(keys).contains(&Ending::Deadline)))
            .then(|| quote!(.falls_back_on_deadline())),
        ];
        let plan = plan.chain(implied.into_iter().flatten());
        let option = |value: Option<TokenStream>| match value {
            Some(value) => quote!(::core::option::Option::Some(#value)),
            None => quote!(::core::option::Option::None),
        };
        let breaker = option(keys.value(Key::Breaker).map(|breaker| {
            let breaker = quote_spanned!(at(breaker.expr.span())=> &(#breaker));
            quote!(#krate::AsBreaker::choice(#breaker))
        }));
        let budget = option(
            keys.value(Key::Budget)
                .filter(|name| name.flag().is_none())
                .map(ToTokens::to_token_stream),
        );
        let key = keys.value(Key::KeyedBy).map(|key| {
            let key = quote_spanned!(at(key.expr.span())=> &(#key));
            quote!(__setup.use_key(#key);)
        });
        let (site, can_fail) = (self.site(), self.tell_whether_it_can_fail());
        quote! {
            let __site = #site;
            let mut __setup = #private::Setup::new(__site, #private::Plan::NOTHING #(#plan)*, #breaker, #budget);
            #key
            #can_fail
            let mut __call = #private::Call::new(&__setup);
        }
    }

    /// An expression of type `&'static Site`.
    fn site(&self) -> TokenStream {
        let Self { keys, private, .. } = self;
        let (marker, naming) = match keys.value(Key::Name) {
            Some(name) => (None, quote!(Function(#name))),
            None => (
                Some(quote!(
                    enum __Here {}
                )),
                quote!(ByPath {
                    module: ::core::module_path!(),
                    type_in_body: ::core::any::type_name::<__Here>
                }),
            ),
        };
        let declared = [
            Key::Timeout,
            Key::Deadline,
            Key::Retries,
            Key::Persist,
            Key::Backoff,
            Key::MaxBackoff,
            Key::Hedge,
            Key::Breaker,
        ];
        let declared = declared.map(|key| {
            let given = match keys
                .value(key)
                .filter(|_| !keys.is(key, false))
                .map(|value| value.duration)
            {
                None => quote!(No),
                Some(None) => quote!(Yes),
                Some(Some(duration)) => {
                    let nanos = duration.as_nanos() as u64;
                    quote!(As(#nanos))
                }
            };
            let key = format_ident!("{}", key.name());
            quote!(#key: #private::Given::#given)
        });
        quote! {{
            #marker
            static SITE: #private::Site = #private::Site::new(#private::Naming::#naming, #private::Declared { #(#declared),* });
            #private::list_site!(SITE);
            &SITE
        }}
    }
}
