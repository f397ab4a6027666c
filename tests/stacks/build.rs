//! Extracts the Rust of the pages that need these crates. `.ci/consumer` builds the integration for hyper.

#[path = "../recipes/pages.rs"]
mod pages;

fn main() {
    for (heading, text) in pages::sections(&pages::read("../../docs/other-clients.md")) {
        pages::extract(heading, text);
    }
    pages::extract("actix-web", &pages::read("../../docs/actix-web.md"));
}
