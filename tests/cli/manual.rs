//! Holds the manual to the program.

use serde_json::Value;

use crate::Desk;

fn page(name: &str) -> String {
    std::fs::read_to_string(format!("{}/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The fenced blocks of one language, from every page.
fn blocks(language: &str) -> Vec<String> {
    let docs = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs"))
        .unwrap()
        .map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let pages: Vec<String> = docs
        .chain(["README.md".to_owned(), "vagrant/README.md".to_owned()])
        .map(|name| page(&name))
        .collect();
    pages
        .iter()
        .flat_map(|text| text.split("```").skip(1).step_by(2))
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .map(str::to_owned)
        .collect()
}

#[test]
fn every_config_in_the_manual_is_valid() {
    let configs: Vec<String> = blocks("yaml")
        .into_iter()
        .filter(|block| block.contains("kind: Cluster"))
        .collect();
    assert!(!configs.is_empty());
    for config in configs {
        let (code, _, err) = Desk::new().feed(&["validate", "-c", "-"], &config);
        assert_eq!((code, err.as_str()), (0, ""), "{config}");
    }
}

/// `--help` at the end makes muster check the arguments before it, and do nothing.
#[test]
fn every_command_line_in_the_manual_is_accepted() {
    let text = ["sh", "console", "yaml"]
        .map(|language| blocks(language).concat())
        .concat();
    let starts = ["| muster ", "$ muster ", "run: muster ", "\nmuster "];
    let lines: Vec<&str> = starts
        .iter()
        .flat_map(|start| text.split(start).skip(1))
        .map(|rest| rest.split(['\n', '#', '>', '|']).next().unwrap())
        .collect();
    assert!(lines.len() > 15);
    for line in lines {
        let words = shlex::split(line).unwrap();
        let (code, _, err) = Desk::new().feed(
            &words
                .iter()
                .map(String::as_str)
                .take_while(|word| *word != "--")
                .chain(["--help"])
                .collect::<Vec<_>>(),
            "",
        );
        assert_eq!(code, 0, "muster {line}: {err}");
    }
}

#[test]
fn the_reference_names_every_key() {
    let (schema, reference): (Value, String) = (
        serde_json::from_str(&Desk::new().ok("schema")).unwrap(),
        page("docs/config.md"),
    );
    let keys = schema["$defs"]
        .as_object()
        .unwrap()
        .values()
        .filter_map(|section| section["properties"].as_object())
        .flat_map(|keys| keys.keys());
    let missing: Vec<&String> = keys
        .filter(|key| {
            ![format!("{key}`"), format!("`{key}."), format!(" {key}:")]
                .iter()
                .any(|form| reference.contains(form))
        })
        .collect();
    assert_eq!(missing, [""; 0]);
}
