//! Holds the source to the map in `lib.rs`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use regex_lite::Regex;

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

const PURE: [&str; 10] = [
    "script", "text", "digest", "mask", "k0s", "systemd", "k8s", "facts", "render", "plan",
];

/// The parts of the standard library that reach nothing outside.
const PURE_STD: &str =
    "borrow cmp collections error fmt io iter mem net ops path slice str sync time";

/// Pure code uses only pure modules and `config`'s data, and has no state that outlives a call.
#[test]
fn planning_is_pure() {
    let shared_state =
        Regex::new(r"thread_local|static \w+: [^=]*(Mutex|RwLock|Atomic|Cell|OnceLock)").unwrap();
    let of_std = Regex::new(r"\bstd::(\w+)").unwrap();
    for module in PURE {
        for (path, code) in sources(module) {
            let path = path.display();
            for import in imports(&code) {
                assert!(
                    PURE.contains(&import) || import == "config",
                    "{path} imports {import}"
                );
            }
            for used in of_std.captures_iter(&code) {
                assert!(
                    PURE_STD.split(' ').any(|part| part == &used[1]),
                    "{path} uses {}",
                    &used[0]
                );
            }
            assert!(!shared_state.is_match(&code), "{path} has shared state");
        }
        // `digest` also has the one source of chance.
        if module != "digest" {
            assert_lacks(
                sources(module),
                &[
                    "async",
                    "tokio",
                    "SystemTime",
                    "Instant",
                    "TcpStream",
                    "nonce",
                ],
            );
        }
    }
}

/// The paths in a `use` tree, such as `a::b` and `a::c` in `a::{b, c}`.
fn flattened(tree: &str) -> Vec<String> {
    let Some(group) = Regex::new(r"([\w:]*)\{([^{}]*)\}").unwrap().captures(tree) else {
        let paths = tree
            .split(',')
            .filter_map(|path| path.split_whitespace().next());
        return paths
            .map(|path| path.trim_end_matches("::self").to_owned())
            .collect();
    };
    let items = group[2]
        .split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty());
    let paths = Vec::from_iter(items.map(|item| format!("{}{item}", &group[1])));
    flattened(&tree.replacen(&group[0], &paths.join(","), 1))
}

/// The code of each file, by the path of its module.
struct Tree(BTreeMap<String, String>);

impl Tree {
    fn of(module: &str) -> Self {
        let files = sources(module).into_iter().map(|(path, code)| {
            let path = path
                .to_string_lossy()
                .rsplit_once("/src/")
                .unwrap()
                .1
                .to_owned();
            (
                path.trim_end_matches(".rs")
                    .trim_end_matches("/mod")
                    .replace('/', "::"),
                code,
            )
        });
        Self(files.collect())
    }

    /// What a file's `use` lines name, from the crate's root.
    fn uses(&self, module: &str, start: &str) -> Vec<String> {
        let pattern = Regex::new(&format!(r"(?m)^{start} ([^;]*);")).unwrap();
        let trees = pattern.captures_iter(&self.0[module]);
        let parent = module.rsplit_once("::").map_or("", |(parent, _)| parent);
        let paths =
            trees
                .flat_map(|tree| flattened(&tree[1]))
                .map(|path| match path.split_once("::") {
                    Some(("crate", rest)) => rest.to_owned(),
                    Some(("super", rest)) => format!("{parent}::{rest}"),
                    _ => format!("{module}::{path}"),
                });
        paths.collect()
    }

    /// The file that defines what `path` names.
    fn home(&self, path: &str) -> Option<String> {
        if self.0.contains_key(path) {
            return Some(path.to_owned());
        }
        let (parent, name) = path.rsplit_once("::")?;
        let module = self.home(parent)?;
        let child = format!("{module}::{name}");
        let defines = Regex::new(&format!(
            r"(?m)^(pub\S* )?(async )?(struct|enum|type|fn|const|static|trait) {name}\b"
        ))
        .ok()?;
        if self.0.contains_key(&child) {
            return Some(child);
        }
        if defines.is_match(&self.0[&module]) {
            return Some(module);
        }
        let exports = self
            .uses(&module, "pub use")
            .into_iter()
            .map(|export| export.replace('*', name));
        exports
            .filter(|export| export.ends_with(&format!("::{name}")))
            .find_map(|export| self.home(&export))
    }

    /// The files that a file imports, and those of the modules that it calls into.
    fn imports(&self, module: &str) -> BTreeSet<String> {
        let mut paths = self.uses(module, "use");
        for call in Regex::new(r"[^:\w]([a-z_0-9]+)::([\w:]*\w)")
            .unwrap()
            .captures_iter(&self.0[module])
        {
            let imported = paths
                .iter()
                .find(|path| path.ends_with(&format!("::{}", &call[1])));
            paths.extend(imported.map(|path| format!("{path}::{}", &call[2])));
        }
        let homes = paths.iter().filter_map(|path| self.home(path));
        homes.filter(|home| home != module).collect()
    }
}

#[test]
fn the_files_of_a_module_import_each_other_in_no_circle() {
    for module in modules() {
        let tree = Tree::of(module);
        let mut left: BTreeMap<&String, _> = tree
            .0
            .keys()
            .map(|file| (file, tree.imports(file)))
            .collect();
        // The reading of `use` lines has to find imports, or no circle would ever show.
        let imports: usize = left.values().map(BTreeSet::len).sum();
        assert!(left.len() < 10 || imports > left.len() / 2, "{module}");
        // What is in no circle comes to import none of the rest, or to be imported by none.
        while let Some(file) = left.keys().copied().find(|file| {
            left[file].iter().all(|other| !left.contains_key(other))
                || left.values().all(|imports| !imports.contains(*file))
        }) {
            left.remove(file);
        }
        assert!(left.is_empty(), "{:?}", left.keys());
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
