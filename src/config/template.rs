//! Files that are still a template, or that hold a merge conflict. Their errors are of symptoms, and
//! this module puts the cause in their place.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::diagnostic::{Diagnostic, Diagnostics};
use super::source::SourceText;
use super::tree::YamlNode;
use crate::text::pattern;

const UNFILLED: &str = "this is still a template; fill it in first, and give muster the result";
const CONFLICT: &str = "this is a marker of a merge conflict; resolve that first";

/// The marks of Jinja, Go, ERB and Terraform, and a manual's `<your-address>`. Hooks and manifests may
/// hold these on purpose, so they only explain a fault that is found anyway.
static MARK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\{\{|\{%|%\{|<%|(^|[^$])\$\{\w+[.\[(]|[\s'\x22=]<[\w -]+>['\x22]?\s*$")
});
/// A value, or a flag's, that is nothing but a placeholder.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(--\S*=)?\$?\{\{ *\.?\w[^{}]*\}\}$"));

/// Reports the placeholders in a document of ours or of k0s's, which would reach a host as they are.
pub fn check_values(document: &YamlNode, found: &mut Diagnostics) {
    let api_version = document.text_at("apiVersion");
    if !api_version.starts_with("k0sctl.") && !api_version.starts_with("k0s.") {
        return;
    }
    for node in document.scalars() {
        if node.text().is_some_and(|text| PLACEHOLDER.is_match(text)) {
            found.error(&node.place, UNFILLED);
        }
    }
}

/// The column and the cause, if this line is not meant to be read as it is.
fn cause_in(line: &str) -> Option<(usize, &'static str)> {
    if ["<<<<<<< ", ">>>>>>> "]
        .iter()
        .any(|mark| line.starts_with(mark))
    {
        return Some((1, CONFLICT));
    }
    let code = line.split(" #").next().unwrap_or_default();
    let mark = MARK.find(code)?;
    Some((code[..mark.start()].chars().count() + 1, UNFILLED))
}

/// Gives each error on a line that is still a template that cause, in place of its own.
pub fn explain(sources: &[SourceText], diagnostics: &mut Vec<Diagnostic>) {
    for source in sources {
        let text = source.unix_text();
        let lines = Vec::from_iter(text.lines());
        for diagnostic in diagnostics
            .iter_mut()
            .filter(|diagnostic| *diagnostic.place.file == source.name)
        {
            let line = lines.get(diagnostic.place.line.wrapping_sub(1));
            if let Some((column, cause)) = line.and_then(|line| cause_in(line))
                && diagnostic.fatal
            {
                diagnostic.place.column = column;
                diagnostic.message = cause.to_owned();
            }
        }
    }
    diagnostics.sort();
    diagnostics.dedup();
}
