//! Holds the manual's list of findings to the source.

use std::fmt::Write;

use crate::plan::{Code, Severity};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/findings.md");
const FIRST_TABLE: &str = "## Needs consent\n";

fn tables() -> String {
    let mut text = String::new();
    for (severity, title) in [
        (Severity::NeedsConsent, "Needs consent"),
        (Severity::Refused, "Refused"),
        (Severity::Blocked, "Blocked"),
        (Severity::Warning, "Warnings"),
        (Severity::Note, "Notes"),
    ] {
        write!(
            text,
            "## {title}\n\n| Code | Meaning | Fix |\n|---|---|---|\n"
        )
        .unwrap();
        let codes = Code::ALL.iter().filter(|code| code.severity() == severity);
        let rows = codes.map(|code| {
            format!(
                "| `{code}` | {} | {} |\n",
                code.meaning(),
                code.fix().replace('|', "\\|")
            )
        });
        let mut rows = Vec::from_iter(rows);
        rows.sort();
        text += &(rows.concat() + "\n");
    }
    text.trim_end().to_owned() + "\n"
}

#[test]
fn the_manual_lists_every_code() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let introduction = page.split(FIRST_TABLE).next().unwrap();
    let expected = format!("{introduction}{}", tables());
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        return std::fs::write(PAGE, expected).unwrap();
    }
    for code in Code::ALL {
        assert!(
            page.contains(&format!("| `{code}` |")),
            "docs/findings.md lacks {code}"
        );
    }
    assert!(
        page == expected,
        "docs/findings.md is out of date; run again with UPDATE_GOLDEN=1"
    );
}
