//! Extracts the Rust of the pages that need these crates. `.ci/consumer` builds the integration for hyper.

#[path = "../recipes/pages.rs"]
mod pages;

fn main() {
    for page in ["../../docs/guide.md", "../../docs/other-clients.md"] {
        for (heading, text) in pages::sections(&pages::read(page)) {
            pages::extract(heading, text);
        }
    }
    pages::extract("actix-web", &pages::read("../../docs/actix-web.md"));
}
