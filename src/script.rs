//! A POSIX script from a template. This is the one place where values meet shell syntax: they are
//! assigned to variables and positional parameters, quoted, ahead of the template's text.

macro_rules! libraries {
    ($($name:literal),*) => {
        [$((concat!(". ./", $name), include_str!(concat!("../templates/scripts/", $name)))),*]
    };
}

/// The files that a template may source, by the line that does.
const LIBRARIES: [(&str, &str); 11] = libraries!(
    "add-users.sh",
    "archive.sh",
    "common.sh",
    "copy-inside.sh",
    "copy-outside.sh",
    "detached.sh",
    "download.sh",
    "move.sh",
    "reboot-pending.sh",
    "staging.sh",
    "stop.sh"
);

pub fn quote(value: &str) -> String {
    format!("'{}'", value.replace('\'', r"'\''"))
}

/// The value that `Script::set` has given `name` at the top of `script`.
pub fn value_in(script: &str, name: &str) -> Option<String> {
    let mut assignments = shlex::Shlex::new(script).take_while(|word| word.contains('='));
    assignments.find_map(|word| Some(word.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
}

/// A script's text so far.
#[derive(Default)]
pub struct Script(pub String);

impl Script {
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.0 += &format!("{name}={}\n", quote(&value.to_string()));
        self
    }

    pub fn arguments<S: AsRef<str>>(mut self, values: impl IntoIterator<Item = S>) -> Self {
        self.0 += "set --";
        for value in values {
            self.0 += &format!(" {}", quote(value.as_ref()));
        }
        self.0.push('\n');
        self
    }

    /// Appends a template, with what it sources in place and without comments and indentation.
    pub fn text(mut self, template: &str) -> Self {
        for line in template.lines().map(str::trim_start) {
            match LIBRARIES.iter().find(|(sourcing, _)| *sourcing == line) {
                Some((_, library)) => self = self.text(library),
                None if line.is_empty() || line.starts_with('#') => {}
                None => self.0 += &format!("{line}\n"),
            }
        }
        self
    }
}
