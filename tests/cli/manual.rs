//! Holds the manual to the program.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::Desk;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn page(name: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/{name}")).unwrap()
}

/// The name of every page.
fn pages() -> Vec<String> {
    let outside_docs = [
        "README.md",
        "CONTRIBUTING.md",
        "SECURITY.md",
        "vagrant/README.md",
    ];
    let mut names = Vec::from(outside_docs.map(str::to_owned));
    let pattern = format!("{}/docs/**/*.md", glob::Pattern::escape(ROOT));
    for path in glob::glob(&pattern).unwrap() {
        let path = path.unwrap();
        names.push(path.strip_prefix(ROOT).unwrap().display().to_string());
    }
    names
}

/// The fenced blocks of one language, from every page.
fn blocks(language: &str) -> Vec<String> {
    let pages: Vec<String> = pages().iter().map(|name| page(name)).collect();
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
        .concat()
        .replace("\\\n", " ");
    let starts = ["| muster ", "$ muster ", "run: muster ", "\nmuster "];
    let lines: Vec<&str> = starts
        .iter()
        .flat_map(|start| text.split(start).skip(1))
        .map(|rest| rest.split(['\n', '#', '>', '|']).next().unwrap())
        .collect();
    assert!(lines.len() > 15);
    for line in lines {
        let words = shlex::split(line.split(" -- ").next().unwrap()).unwrap();
        let (code, _, err) = Desk::new().feed(
            &words
                .iter()
                .map(String::as_str)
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

const COMMANDS_HEAD: &str = "\
# Command reference

This page is generated from `--help`. \"The file\" is the `k0sctl.yaml` that [config.md](config.md) describes, and
[ci.md](ci.md#output-and-exit-status) has the exit statuses. `muster --version`, or `-V`, prints muster's version.
";

/// An option that this many commands take is described once, and only named under each of them.
const SHARED_BY: usize = 3;

/// An argument or an option, with its description.
type Entry = (String, String);

/// What `--help` says of a command that has no subcommands.
struct Help {
    name: String,
    purpose: String,
    usage: String,
    entries: Vec<Entry>,
    examples: Vec<String>,
}

/// The indented lines under a heading of the help.
fn lines_under<'a>(help: &'a str, heading: &'a str) -> impl Iterator<Item = &'a str> {
    let rest = help.lines().skip_while(move |line| *line != heading);
    rest.skip(1).take_while(|line| !line.is_empty())
}

fn entries_under(help: &str, heading: &str) -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    for line in lines_under(help, heading).map(str::trim) {
        // A line that continues a description has only one column.
        match line.split_once("  ") {
            Some((name, text)) => entries.push((name.to_owned(), text.trim().to_owned())),
            None => entries.last_mut().unwrap().1 += &format!(" {line}"),
        }
    }
    entries
}

/// The help of a command, or else that of each of its subcommands.
fn helps(path: &[&str]) -> Vec<Help> {
    let output = Command::new(env!("CARGO_BIN_EXE_muster"))
        .args(path)
        .arg("--help")
        .env_clear()
        .env("COLUMNS", "116")
        .output()
        .unwrap();
    assert!(output.status.success(), "{path:?}");
    let help = String::from_utf8(output.stdout).unwrap();
    let subcommands = entries_under(&help, "Commands:");
    if !subcommands.is_empty() {
        return subcommands
            .iter()
            .filter(|(name, _)| name != "help")
            .flat_map(|(name, _)| helps(&[path, &[name]].concat()))
            .collect();
    }
    let usage = help.lines().find_map(|line| line.strip_prefix("Usage: "));
    vec![Help {
        name: path.join(" "),
        purpose: help.lines().next().unwrap().to_owned(),
        usage: usage.unwrap().to_owned(),
        entries: ["Arguments:", "Options:", "Common options:"]
            .map(|heading| entries_under(&help, heading))
            .concat(),
        examples: Vec::from_iter(lines_under(&help, "Example:").map(|line| line.trim().to_owned())),
    }]
}

/// A paragraph of at most 120 columns. A usage line may also break between its alternatives.
fn paragraph(text: &str) -> String {
    let mut lines = vec![String::new()];
    for word in text.split_inclusive([' ', '|']) {
        if lines.last().unwrap().len() + word.len() > 120 {
            lines.push(String::new());
        }
        *lines.last_mut().unwrap() += word;
    }
    let lines = Vec::from_iter(lines.iter().map(|line| line.trim_end()));
    format!("\n{}\n", lines.join("\n"))
}

fn table(entries: &[Entry]) -> String {
    let mut text = "\n| Option | Meaning |\n|---|---|\n".to_owned();
    for (name, meaning) in entries {
        text += &format!("| `{name}` | {} |\n", meaning.replace('<', "\\<"));
    }
    text
}

fn quoted<'a>(names: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(names.map(|name| format!("`{name}`"))).join(", ")
}

/// `--config`, of `-c, --config <PATH>`.
fn long_name((name, _): &Entry) -> &str {
    let mut words = name.split([' ', '[']);
    words.find(|word| word.starts_with("--")).unwrap()
}

fn section(help: &Help, global: &[Entry], shared: &[Entry]) -> String {
    let mut text = format!("\n## muster {}\n", help.name);
    let mut introduction = format!("{}.", help.purpose);
    if help.usage.contains('<') || help.usage.contains("...") {
        introduction += &format!(" Usage: `{}`.", help.usage);
    }
    let entries = help.entries.iter().filter(|entry| !global.contains(entry));
    let (named, own): (Vec<_>, Vec<_>) = entries.cloned().partition(|entry| shared.contains(entry));
    if !named.is_empty() {
        introduction += &format!(" Shared options: {}.", quoted(named.iter().map(long_name)));
    }
    text += &paragraph(&introduction);
    if !own.is_empty() {
        text += &table(&own);
    }
    text + &format!("\n```sh\n{}\n```\n", help.examples.join("\n"))
}

fn command_reference() -> String {
    let helps = helps(&[]);
    let (mut global, mut shared, mut described) = (Vec::new(), Vec::new(), Vec::new());
    for entry in helps.iter().flat_map(|help| &help.entries) {
        let lacking = helps.iter().filter(|help| !help.entries.contains(entry));
        let lacking = Vec::from_iter(lacking.map(|help| help.name.as_str()));
        if global.contains(entry) || shared.contains(entry) {
            continue;
        }
        if lacking.len() < helps.len() / 4 {
            let (name, mut meaning) = entry.clone();
            if !lacking.is_empty() {
                meaning += &format!(". Not for {}", quoted(lacking.into_iter()));
            }
            global.push(entry.clone());
            described.push((name, meaning));
        } else if helps.len() - lacking.len() >= SHARED_BY {
            shared.push(entry.clone());
        }
    }
    let index = helps
        .iter()
        .map(|help| format!("[{}](#muster-{})", help.name, anchor(&help.name)));
    let sections = helps.iter().map(|help| section(help, &global, &shared));
    format!(
        "{COMMANDS_HEAD}{}\n## Global options\n{}\n## Shared options\n\n\
         Each command below names those of these options that it takes.\n{}{}",
        paragraph(&Vec::from_iter(index).join(", ")),
        table(&described),
        table(&shared),
        String::from_iter(sections)
    )
}

#[test]
fn the_command_reference_is_the_help() {
    let reference = command_reference();
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        std::fs::write(format!("{ROOT}/docs/commands.md"), &reference).unwrap();
    }
    assert!(
        page("docs/commands.md") == reference,
        "docs/commands.md differs from the help; run again with UPDATE_GOLDEN=1"
    );
}

/// The fixed text in the string literals of one function, cut at each placeholder.
fn phrases(file: &str, function: &str) -> Vec<String> {
    let source = page(file);
    let (_, rest) = source.split_once(&format!("fn {function}(")).unwrap();
    let body = rest.split("fn ").next().unwrap().replace("\\n", "{}");
    let mut phrases = Vec::new();
    for literal in body.split('"').skip(1).step_by(2) {
        let fixed = literal.split(['{', '}']).step_by(2).map(str::trim);
        phrases.extend(fixed.filter(|text| text.len() > 1).map(str::to_owned));
    }
    assert!(!phrases.is_empty(), "{function} in {file} has no text");
    phrases
}

/// These functions turn a state into words, and the compiler makes them cover every new variant.
#[test]
fn the_runbook_names_every_state_that_is_reported() {
    let reporters = [
        ("failure", &["state_word", "state_sentence", "text"][..]),
        ("status", &["node", "etcd", "service", "cells"]),
        ("history", &["heading"]),
    ];
    let runbook = page("docs/runbook.md").replace('\n', " ");
    let mut missing = Vec::new();
    for (module, functions) in reporters {
        for function in functions {
            for phrase in phrases(&format!("src/report/{module}.rs"), function) {
                // A single word could be there by chance, so it has to be quoted.
                let is_named = runbook.contains(&format!("`{phrase}`"))
                    || (phrase.contains(' ') && runbook.contains(&phrase));
                if !is_named && phrase != "after" {
                    missing.push(phrase);
                }
            }
        }
    }
    assert_eq!(missing, [""; 0]);
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let mut anchor = heading.trim().to_lowercase().replace(' ', "-");
    anchor.retain(|c| c.is_alphanumeric() || "-_".contains(c));
    anchor
}

/// A page without its fenced blocks.
fn prose(text: &str) -> String {
    text.split("```").step_by(2).collect()
}

fn anchors(text: &str) -> Vec<String> {
    let mut anchors = Vec::new();
    for line in prose(text).lines().filter(|line| line.starts_with('#')) {
        let plain = anchor(line.trim_start_matches('#'));
        let mut unique = plain.clone();
        let mut repeats = 0;
        while anchors.contains(&unique) {
            repeats += 1;
            unique = format!("{plain}-{repeats}");
        }
        anchors.push(unique);
    }
    anchors
}

fn resolves(from: &str, link: &str) -> bool {
    let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
    let mut target = Path::new(ROOT).join(from);
    if !file.is_empty() {
        target = target.parent().unwrap().join(file);
    }
    if fragment.is_empty() {
        return target.exists();
    }
    std::fs::read_to_string(target).is_ok_and(|text| anchors(&text).contains(&fragment.to_owned()))
}

#[test]
fn every_section_that_an_error_links_to_is_in_the_runbook() {
    let sections = anchors(&page("docs/runbook.md"));
    for function in ["of_failure", "of_code", "section"] {
        for anchor in phrases("src/report/runbook.rs", function) {
            assert!(sections.contains(&anchor), "{anchor}");
        }
    }
}

#[test]
fn every_relative_link_resolves() {
    let mut broken = Vec::new();
    for name in pages() {
        for rest in prose(&page(&name)).split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            if !link.contains("://") && !resolves(&name, link) {
                broken.push(format!("{name}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
