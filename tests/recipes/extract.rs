//! The build script. It writes the Rust under each heading of docs/recipes.md to a file of that name, and all of
//! the guide's to one file.
//!
//! Doctests would need their stubs and assertions in the page, where they would bury the recipes. And the
//! guide's blocks are one program.

use std::{env, fs, path::PathBuf};

fn main() {
    println!("cargo::rerun-if-changed=docs/recipes.md");
    println!("cargo::rerun-if-changed=tests/recipes/main.rs");
    println!("cargo::rerun-if-changed=docs/guide.md");
    let folder = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let tests = fs::read_to_string("tests/recipes/main.rs").unwrap();
    for section in fs::read_to_string("docs/recipes.md").unwrap().split("\n## ").skip(1) {
        let heading = section.lines().next().unwrap();
        assert!(tests.contains(&format!("recipe!({heading:?})")), "no test runs {heading:?}");
        fs::write(folder.join(format!("{heading}.rs")), rust_in(section)).unwrap();
    }
    fs::write(folder.join("guide.rs"), rust_in(&fs::read_to_string("docs/guide.md").unwrap()))
        .unwrap();
}

fn rust_in(page: &str) -> String {
    page.split("```").filter_map(|block| block.strip_prefix("rust")).collect()
}
