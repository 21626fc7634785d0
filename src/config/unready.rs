//! Files that are not fit to be read yet: still encrypted, wrapped by Terraform, or pasted from a web page.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::diagnostic::{Diagnostics, Place};
use super::source::SourceText;
use super::tree::YamlNode;
use crate::text::{pattern, some_of};

const SOPS_VALUE: &str = "ENC[AES256_GCM,";
const SOPS: &str = "sops -d FILE";

/// How a file that is encrypted as a whole begins, and the command that decrypts it.
const ENVELOPES: [(&str, &str); 3] = [
    ("$ANSIBLE_VAULT;", "ansible-vault view FILE"),
    ("-----BEGIN AGE ENCRYPTED FILE-----", "age -d -i KEY FILE"),
    ("-----BEGIN PGP MESSAGE-----", "gpg -d FILE"),
];

fn advice(command: &str) -> String {
    format!("this is still encrypted; decrypt it first, as with `{command} | muster apply -c -`")
}

/// How `terraform output` begins without `-raw`: as a here-document, or as a quoted string, with the
/// output's name or without; as a hidden value; or as the JSON of all outputs.
static TERRAFORM_OUTPUT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"^([\w-]+ = )?(<<-?EOT|<sensitive>|"[^\n]*apiVersion[^\n]*\\n)|^\{\s*"[\w-]+":\s*\{\s*"sensitive":"#,
    )
});

/// Why the file as a whole is not yet the text that it stands for.
pub fn wrapping(source: &SourceText) -> Option<String> {
    let text = &console::strip_ansi_codes(source.text.trim_start());
    if let Some((_, command)) = ENVELOPES.iter().find(|(start, _)| text.starts_with(start)) {
        Some(advice(command))
    } else if TERRAFORM_OUTPUT.is_match(text) {
        Some(
            "this is `terraform output` without `-raw`; run `terraform output -raw NAME`"
                .to_owned(),
        )
    } else if text.starts_with("```") {
        Some(
            "this is still in a Markdown code fence; delete its first line and its last".to_owned(),
        )
    } else if text
        .lines()
        .take(3)
        .any(|line| line.ends_with("No outputs found"))
    {
        Some(
            "this is Terraform's warning that it has no outputs; run `terraform apply` first"
                .to_owned(),
        )
    } else {
        None
    }
}

fn is_encrypted(node: &&YamlNode) -> bool {
    node.text().is_some_and(|text| text.starts_with(SOPS_VALUE))
}

/// A custom resource may hold such values for an operator to decrypt, so it is not checked.
pub fn check_values(document: &YamlNode, found: &mut Diagnostics) {
    let api_version = document.text_at("apiVersion");
    let is_plain_text = api_version == "v1"
        || api_version.contains(".k0sproject.io/")
        || api_version.starts_with(SOPS_VALUE);
    if is_plain_text && let Some(node) = document.scalars().into_iter().find(is_encrypted) {
        found.error(&node.place, advice(SOPS));
    }
}

/// It looks like a space, or like nothing, and to YAML it is a letter.
fn is_false_space(c: char) -> bool {
    (c.is_whitespace() && !c.is_ascii()) || matches!(c, '\u{200b}' | '\u{2060}' | '\u{feff}')
}

/// The file as it looks, if that is not what it holds.
pub fn with_plain_spaces(source: &SourceText) -> Option<SourceText> {
    let visible = source
        .text
        .replace(|c: char| is_false_space(c) && !c.is_whitespace(), "");
    let mut plain = source.clone();
    plain.text = visible.replace(is_false_space, " ");
    (plain.text != source.text).then_some(plain)
}

pub fn report_false_spaces(source: &SourceText, found: &mut Diagnostics) {
    let mut places: Vec<Place> = Vec::new();
    for (line, text) in (1..).zip(source.text.lines()) {
        let before_comment = text.split('#').next().unwrap_or_default();
        if let Some(position) = before_comment.chars().position(is_false_space) {
            places.push(Place {
                line,
                column: position + 1,
                ..Place::file(&source.name)
            });
        }
    }
    if let Some(first) = places.first() {
        let lines = some_of(places.iter().map(|place| place.line), 12);
        found.error(
            first,
            format!("no-break spaces or other unusual ones, as from a web page, are on line {lines}; type plain spaces in their place"),
        );
    }
}
