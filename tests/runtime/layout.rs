//! The library's modules import one way, as docs/architecture.md draws them.

use std::path::{Path, PathBuf};

/// Each may import only from those before it.
const ORDER: [&str; 23] = [
    "base",
    "outcome",
    "context",
    "limit",
    "retry",
    "breaker",
    "registry",
    "coalesce",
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
    "extend",
    "http",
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

/// Its text, without comments.
fn code(file: impl AsRef<Path>) -> String {
    let text = std::fs::read_to_string(file).unwrap();
    let is_code = |line: &&str| !line.trim_start().starts_with("//") && !line.contains("#[doc");
    text.lines().filter(is_code).collect::<Vec<_>>().join("\n")
}

fn is_in_a_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// The word that comes after each `start`.
fn words_after<'a>(start: &'a str, text: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).filter_map(|rest| rest.split(|it| !is_in_a_word(it)).next())
}

/// The files of the integrations, and the others.
fn integrations_and_core() -> (Vec<PathBuf>, Vec<PathBuf>) {
    let all = sources(Path::new("resilient/src")).into_iter().filter(|it| !it.ends_with("lib.rs"));
    all.partition(|file| file.starts_with("resilient/src/integrations"))
}

#[test]
fn an_integration_names_no_private_module() {
    let root = code("resilient/src/lib.rs");
    let private = words_after("\nmod ", &root).filter(|it| *it != "integrations");
    let private: Vec<_> = private.chain(["__private"]).collect();
    let integrations = integrations_and_core().0;
    assert!(private.contains(&"call") && integrations.len() > 20);
    for file in integrations {
        let code = code(&file);
        // All that comes before a `::`, so also inside braces, and after `super`.
        for module in code.split("::").filter_map(|it| it.rsplit(|it| !is_in_a_word(it)).next()) {
            assert!(!private.contains(&module), "{file:?} uses {module}");
        }
    }
}

/// These need no import.
#[test]
fn an_integration_uses_no_private_field_or_method_of_a_public_type() {
    let (integrations, core) = integrations_and_core();
    let (root, core) = (code("resilient/src/lib.rs"), core.iter().map(code).collect::<Vec<_>>());
    let exports = [&root, &code("resilient/src/http/mod.rs"), &code("resilient/src/extend/mod.rs")]
        .map(|text| text.split(|it| !is_in_a_word(it)).map(String::from).collect::<Vec<_>>())
        .concat();
    let is_public = |item: &&str| {
        let mut heading = item.lines().take_while(|line| !line.starts_with(' '));
        heading.any(|line| {
            let subject = line.strip_prefix("pub struct ").or(line.strip_prefix("impl "));
            subject.is_some_and(|it| {
                exports.iter().any(|name| it.split([' ', '<']).next() == Some(name))
            })
        })
    };
    let items: String = core.iter().flat_map(|text| text.split("\n}")).filter(is_public).collect();
    let items = items.replace("const ", "").replace("async ", "").replace("fn ", "");
    let integrations: Vec<_> = integrations.iter().map(|file| (file, code(file))).collect();
    let private: Vec<_> = words_after("pub(crate) ", &items)
        .filter(|name| !words_after("pub ", &items).any(|public| public == *name))
        .collect();
    assert!(private.contains(&"peer_gave_up") && private.contains(&"setup"));
    for (file, code) in &integrations {
        for member in words_after(".", &code.replace("self.", "")) {
            let is_its_own = words_after("fn ", code).any(|own| own == member);
            assert!(is_its_own || !private.contains(&member), "{file:?} uses {member}");
        }
    }
}

#[test]
fn no_core_file_names_the_feature_of_another_crate() {
    let mut features = 0;
    for file in integrations_and_core().1 {
        for rest in code(&file).split("feature = \"").skip(1) {
            // Such a feature carries that crate's version.
            let feature = rest.split('"').next().unwrap();
            assert!(!feature.ends_with(|it: char| it.is_ascii_digit()), "{file:?} names {feature}");
            features += 1;
        }
    }
    assert!(features > 10);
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
        for line in code(&file).lines().filter(|_| module != "integrations") {
            for path in line.split("crate::").skip(1).filter(|path| !path.starts_with("__")) {
                let target = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
                assert!(ORDER[..=rank].contains(&target), "{file:?}: {line}");
                imports += 1;
            }
        }
    }
    assert!(imports > 100);
}
