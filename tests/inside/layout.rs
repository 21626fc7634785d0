//! Holds the source to the map in `lib.rs`.

use std::path::PathBuf;

/// Each file of a module, without its tests and comments.
pub fn sources(module: &str) -> Vec<(PathBuf, String)> {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/src");
    let paths = [
        format!("{root}/{module}.rs"),
        format!("{root}/{module}/**/*.rs"),
    ];
    let paths = paths
        .iter()
        .flat_map(|pattern| glob::glob(pattern).unwrap().flatten());
    let read = |path: PathBuf| {
        let text = std::fs::read_to_string(&path).unwrap();
        let code = text
            .split("#[cfg(test)]\nmod tests {")
            .next()
            .unwrap()
            .lines();
        let code: Vec<&str> = code
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect();
        (path, code.join("\n"))
    };
    paths
        .filter(|path| !path.to_string_lossy().ends_with("tests.rs"))
        .map(read)
        .collect()
}

fn modules() -> Vec<&'static str> {
    let declared = include_str!("../../src/lib.rs")
        .lines()
        .filter_map(|line| line.strip_prefix("mod ")?.split(';').next());
    declared.filter(|name| *name != "inside").collect()
}

/// The modules named after `crate::`, alone or in braces.
fn imports(code: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for rest in code.split("crate::").skip(1) {
        match rest.strip_prefix('{') {
            Some(group) => names.extend(group.split('}').next().unwrap().split(',').map(str::trim)),
            None => names.extend(rest.split(|c: char| !c.is_alphanumeric()).next()),
        }
    }
    names
}

#[test]
fn a_module_imports_only_those_above_it() {
    let modules = modules();
    assert!(modules.len() > 15);
    for (position, module) in modules.iter().enumerate() {
        for (path, code) in sources(module) {
            for import in imports(&code) {
                let is_allowed = modules[..=position].contains(&import)
                    && (*module, import) != ("report", "exec");
                assert!(is_allowed, "{} imports {import}", path.display());
            }
        }
    }
}

fn assert_lacks(files: Vec<(PathBuf, String)>, words: &[&str]) {
    assert!(!files.is_empty());
    for (path, code) in files {
        let found = code
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .find(|word| words.contains(word));
        assert_eq!(found, None, "in {}", path.display());
    }
}

#[test]
fn planning_is_pure() {
    for module in ["k0s", "systemd", "facts", "render", "plan"] {
        assert_lacks(
            sources(module),
            &[
                "async",
                "tokio",
                "fs",
                "SystemTime",
                "Instant",
                "nonce",
                "remember",
                "remember_credentials",
            ],
        );
        for (path, code) in sources(module) {
            let reads_environment = code.contains("std::env") || code.contains("env::");
            assert!(!reads_environment, "in {}", path.display());
        }
    }
}

#[test]
fn only_the_driver_sees_the_file_and_the_facts() {
    let mut files = sources("exec");
    files.retain(|(path, _)| !path.ends_with("driver.rs"));
    assert_lacks(
        files,
        &[
            "Options", "options", "Observed", "observed", "Intent", "Desired",
        ],
    );
}
