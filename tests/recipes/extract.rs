//! The build script. Each recipe gets a file. So does the guide's shop, whose blocks are one program, and each job after it.

mod pages;

fn main() {
    let tests = pages::read("tests/recipes/main.rs");
    for (heading, text) in pages::sections(&pages::read("docs/recipes.md")) {
        assert!(tests.contains(&format!("recipe!({heading:?})")), "no test runs {heading:?}");
        pages::extract(heading, text);
    }
    let guide = pages::read("docs/guide.md");
    let (shop, jobs) = guide.split_at(guide.find("\n## A batch through an outage").unwrap());
    pages::extract("guide", shop);
    for (heading, text) in pages::sections(jobs) {
        pages::extract(heading, text);
    }
}
