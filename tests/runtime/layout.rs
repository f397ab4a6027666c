//! The library's modules import one way, as docs/architecture.md draws them.

use std::path::{Path, PathBuf};

/// Each may import only from those before it.
const ORDER: [&str; 20] = [
    "base",
    "outcome",
    "context",
    "limit",
    "retry",
    "breaker",
    "registry",
    "call",
    "fallback",
    "finishing",
    "policy",
    "replicas",
    "stream",
    "observe",
    "config",
    "chaos",
    "fleet",
    "testing",
    "integrations",
    "private",
];

fn sources(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => {
            Vec::from_iter(path.extension().filter(|ending| *ending == "rs").map(|_| path.into()))
        }
    }
}

#[test]
fn each_module_imports_only_from_those_above_it() {
    let root = Path::new("resilient/src");
    let mut imports = 0;
    for file in sources(root).into_iter().filter(|file| !file.ends_with("lib.rs")) {
        let module = file
            .strip_prefix(root)
            .unwrap()
            .iter()
            .next()
            .map(Path::new)
            .unwrap()
            .file_stem()
            .unwrap();
        let rank = ORDER
            .iter()
            .position(|known| *known == module)
            .unwrap_or_else(|| panic!("{file:?} has no place"));
        let text = std::fs::read_to_string(&file).unwrap();
        for line in text
            .lines()
            .filter(|line| !line.trim_start().starts_with("//") && !line.contains("#[doc"))
        {
            for path in line.split("crate::").skip(1).filter(|path| !path.starts_with("__")) {
                let target = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
                assert!(ORDER[..=rank].contains(&target), "{file:?}: {line}");
                imports += 1;
            }
        }
    }
    assert!(imports > 100);
}
