//! What a type borrows, as far as its text shows.

use proc_macro2::Ident;
use syn::visit_mut::{self, VisitMut};
use syn::{Lifetime, Type, TypeReference};

/// All but `'static`.
#[derive(Default)]
pub(crate) struct Lifetimes {
    pub(crate) named: Vec<Ident>,
    pub(crate) elided: bool,
}

impl Lifetimes {
    pub(crate) fn of(ty: &Type) -> Self {
        let mut found = Self::default();
        found.visit_type_mut(&mut ty.clone());
        found
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.named.is_empty() && !self.elided
    }
}

impl VisitMut for Lifetimes {
    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        match lifetime.ident.to_string().as_str() {
            "_" => self.elided = true,
            "static" => {}
            _ => self.named.push(lifetime.ident.clone()),
        }
    }

    fn visit_type_reference_mut(&mut self, reference: &mut TypeReference) {
        self.elided |= reference.lifetime.is_none();
        visit_mut::visit_type_reference_mut(self, reference);
    }

    // `Fn(&T)` and `fn(&T)` have lifetimes of their own.
    fn visit_parenthesized_generic_arguments_mut(
        &mut self,
        _: &mut syn::ParenthesizedGenericArguments,
    ) {
    }

    fn visit_type_fn_ptr_mut(&mut self, _: &mut syn::TypeFnPtr) {}
}
