//! Writes the Rust in the manual to files that tests include.
//!
//! Doctests would need their stubs and assertions in the page, where they would bury the recipes.

use std::{env, fs, path::PathBuf};

pub fn read(path: &str) -> String {
    println!("cargo::rerun-if-changed={path}");
    fs::read_to_string(path).unwrap()
}

/// Each heading of the second level, with the text under it.
pub fn sections(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("\n## ").skip(1).map(|section| section.split_once('\n').unwrap())
}

/// All of the text's blocks go to the file `name`.rs.
pub fn extract(name: &str, text: &str) {
    let rust: String = text.split("```").filter_map(|block| block.strip_prefix("rust")).collect();
    let folder = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    fs::write(folder.join(format!("{name}.rs")), rust).unwrap();
}
