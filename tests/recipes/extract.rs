//! The build script. It writes the Rust under each heading of docs/recipes.md to a file of that name.
//!
//! Doctests would need their stubs and assertions in the page, where they would bury the recipes.

use std::{env, fs, path::PathBuf};

fn main() {
    println!("cargo::rerun-if-changed=docs/recipes.md");
    println!("cargo::rerun-if-changed=tests/recipes/main.rs");
    let folder = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let tests = fs::read_to_string("tests/recipes/main.rs").unwrap();
    for section in fs::read_to_string("docs/recipes.md").unwrap().split("\n## ").skip(1) {
        let heading = section.lines().next().unwrap();
        assert!(tests.contains(&format!("recipe!({heading:?})")), "no test runs {heading:?}");
        let blocks = section.split("```").filter_map(|block| block.strip_prefix("rust"));
        fs::write(folder.join(format!("{heading}.rs")), blocks.collect::<String>()).unwrap();
    }
}
