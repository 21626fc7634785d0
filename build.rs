//! Tells a release build which commit it is made from.

use std::path::Path;
use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim().to_owned())
}

/// The commit that `cargo package` has noted, or else that of the checkout.
fn commit() -> Option<String> {
    if let Ok(note) = std::fs::read_to_string(".cargo_vcs_info.json") {
        let note: serde_json::Value = serde_json::from_str(&note).ok()?;
        let mark = if note["git"]["dirty"] == true {
            "-dirty"
        } else {
            ""
        };
        return Some(format!("{}{mark}", note["git"]["sha1"].as_str()?));
    }
    // Without this, a copy of the source inside another repository would get that one's commit.
    if !Path::new(".git").exists() {
        return None;
    }
    let reflog = git(&["rev-parse", "--git-path", "logs/HEAD"])?;
    for path in ["src", "templates", "Cargo.toml", "Cargo.lock", &reflog] {
        println!("cargo::rerun-if-changed={path}");
    }
    git(&[
        "describe",
        "--always",
        "--dirty",
        "--abbrev=40",
        "--exclude=*",
    ])
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // A debug build goes without, or it would be compiled again after every commit.
    if std::env::var("PROFILE").is_ok_and(|profile| profile == "release")
        && let Some(commit) = commit()
    {
        println!("cargo::rustc-env=MUSTER_COMMIT={commit}");
    }
}
