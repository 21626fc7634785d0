//! The secrets that a new file names as `${NAME}`, and does not hold.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::{Value, json};

use crate::config::tree;

/// Stands around a variable's name until the file is text. YAML can only write it in double quotes.
const MARK: char = '\u{1}';
static MARKED_NAME: LazyLock<Regex> =
    LazyLock::new(|| crate::text::pattern(r"\\(?:x|u00)01(\w+)\\(?:x|u00)01"));

/// Variables that the operator's own shell has, with other values.
const OPERATORS_OWN: [&str; 8] = [
    "DEBUG", "HOME", "LANG", "PATH", "SHELL", "TMPDIR", "TRACE", "USER",
];

/// A value as YAML, in which only the variables are substituted.
pub fn to_yaml(value: &Value) -> String {
    let text = tree::to_yaml(value).trim_end().replace('$', "$$");
    MARKED_NAME.replace_all(&text, "$${$1}").into_owned()
}

/// The values by their names.
#[derive(Clone, Default)]
pub struct Variables(pub BTreeMap<String, String>);

impl Variables {
    /// What stands for `secret` in a value for `to_yaml`. Its name is made from `hint`.
    pub fn hide(&mut self, hint: &str, secret: &str) -> String {
        let mut base = hint.trim_start_matches('-').to_uppercase();
        base = base.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if OPERATORS_OWN.contains(&base.as_str())
            || base.ends_with("_PROXY")
            || !base.starts_with(char::is_alphabetic)
        {
            base.insert_str(0, "HOST_");
        }
        // Variables are filled in before the YAML is read, so the value is spelt as between quotes.
        let quoted = json!(secret).to_string();
        let value = &quoted[1..quoted.len() - 1];
        let mut names =
            std::iter::once(base.clone()).chain((2..).map(|number| format!("{base}_{number}")));
        let name = names.find(|name| self.0.get(name).is_none_or(|taken| taken == value));
        let name = name.expect("the names do not end");
        self.0.insert(name.clone(), value.to_owned());
        format!("{MARK}{name}{MARK}")
    }

    /// A script that sets them.
    pub fn exports(&self) -> String {
        let lines = self.0.iter().map(|(name, value)| {
            format!(
                "export {name}={}\n",
                shlex::try_quote(value).unwrap_or_default()
            )
        });
        lines.collect()
    }
}
