//! The build script. Each recipe gets a file, and the guide gets one, since its blocks are one program.

mod pages;

fn main() {
    let tests = pages::read("tests/recipes/main.rs");
    for (heading, text) in pages::sections(&pages::read("docs/recipes.md")) {
        assert!(tests.contains(&format!("recipe!({heading:?})")), "no test runs {heading:?}");
        pages::extract(heading, text);
    }
    pages::extract("guide", &pages::read("docs/guide.md"));
}
