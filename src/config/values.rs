//! Checks of the values that several keys take: paths on a host, and variables.

use super::diagnostic::Diagnostics;
use super::tree::YamlNode;
use super::{Environment, limits};
use crate::k0s::flags::clean_path;
use crate::secret;

/// Checks a path on a host. Scripts list paths one a line, and reset deletes below some of them.
pub fn host_path(path: &str, what: &str, node: &YamlNode, found: &mut Diagnostics) -> String {
    let clean = clean_path(path);
    if !clean.starts_with('/') || clean == "/" || clean.split('/').any(|step| step == "..") {
        found.error(
            &node.place,
            format!("{what} must be an absolute path below `/`, without `..`"),
        );
    } else if clean.contains(|c: char| c.is_control() || c == '\\') {
        found.error(
            &node.place,
            format!("{what} may not hold a backslash or a control character"),
        );
    }
    clean
}

/// Checks one variable, and notes its value as a possible secret.
pub fn add_variable(
    environment: &mut Environment,
    name: &str,
    value: &str,
    node: &YamlNode,
    found: &mut Diagnostics,
) {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !plain || name.starts_with(|c: char| c.is_ascii_digit()) || name.is_empty() {
        secret::remember(value);
        return found.warn(
            &node.place,
            "this variable is left out: systemd passes on only names of letters, digits and `_`",
        );
    } else if name == "MUSTER_REVISION" {
        found.error(&node.place, "`MUSTER_REVISION` is set by muster");
    } else if value.contains(is_unsendable) {
        found.error(
            &node.place,
            format!("the value of `{name}` holds a character that systemd refuses, such as NUL"),
        );
    }
    limits::check_string(
        &format!("`{name}`"),
        name.len() + 1 + value.len(),
        node,
        found,
    );
    secret::remember_setting(name, value);
    environment.insert(name.to_owned(), value.to_owned());
}

/// NUL, and the code points that systemd's UTF-8 check rejects.
pub fn is_unsendable(c: char) -> bool {
    c == '\0' || ('\u{fdd0}'..='\u{fdef}').contains(&c) || u32::from(c) & 0xfffe == 0xfffe
}
