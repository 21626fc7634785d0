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
        // A finding prints its own fix. Those that avoid a loss are worth knowing before a run.
        let has_fixes = severity == Severity::NeedsConsent;
        let header = if has_fixes {
            "| Code | Meaning | To avoid the loss |\n|---|---|---|"
        } else {
            "| Code | Meaning |\n|---|---|"
        };
        writeln!(text, "## {title}\n\n{header}").unwrap();
        let codes = Code::ALL.iter().filter(|code| code.severity() == severity);
        let rows = codes.map(|code| {
            let mut row = format!("| `{code}` | {} |", code.meaning());
            if has_fixes {
                write!(row, " {}. |", code.fix().replace('|', "\\|")).unwrap();
            }
            row + "\n"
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
