//! A host's `installFlags`, together with the fields that stand for flags.

use super::diagnostic::Diagnostics;
use super::tree::YamlNode;
use super::values::{add_variable, host_path, is_unsendable};
use super::{Environment, Taint, file};
use crate::k0s::flags::{self, split_item};
use crate::k0s::table::{self, FlagKind};
use crate::k0s::{Flags, Role, Version};
use crate::secret;

/// The value of `NAME="value"` as a shell reads it. Quotes inside a quoted `item` are the value's own.
fn unquoted(value: &str, item: &str) -> Option<String> {
    let value = value.trim_end();
    let is_wrapped = ['"', '\'']
        .iter()
        .any(|&quote| value.starts_with(quote) && value.ends_with(quote));
    if !is_wrapped || !item.trim_end().ends_with(value) {
        return None;
    }
    let [word] = <[String; 1]>::try_from(shlex::split(value)?).ok()?;
    Some(word)
}

/// The name of a flag that stands in the unquoted value of another, unless that one takes flags.
fn second_flag<'a>(name: &str, value: Option<&'a str>, item: &str) -> Option<&'a str> {
    if name == "env" || name.contains("args") || item.trim_end().ends_with(['"', '\'']) {
        return None;
    }
    let word = value?
        .split_whitespace()
        .find(|word| word.starts_with("--"))?;
    word.split('=').next()
}

/// Collects one host's flags, and validates each against the role and the k0s version.
struct FlagReader<'a> {
    role: Role,
    version: Option<&'a Version>,
    flags: Flags,
    found: &'a mut Diagnostics,
}

impl FlagReader<'_> {
    /// What the table rejects is an error only where the table describes the pinned version.
    fn report_rejection(&mut self, node: &YamlNode, problem: String) {
        if self.version.is_some_and(table::describes) {
            self.found.error(&node.place, problem);
        } else {
            self.found.warn(&node.place, problem);
        }
    }

    fn add(&mut self, name: &str, value: Option<&str>, node: &YamlNode) {
        let value = value.map(|value| self.validate_value(name, value, node));
        if let Some(problem) = table::reject_flag(name, self.role, self.version) {
            self.report_rejection(node, problem);
        }
        if table::kind(name) == Some(FlagKind::Args) && self.flags.pairs(name).next().is_some() {
            self.found.warn(
                &node.place,
                format!("this `--{name}` replaces the earlier one; k0s does not merge them"),
            );
        }
        if let Err(error) = self.flags.add(name, value.as_deref(), self.version) {
            self.found.error(&node.place, error.to_string());
        }
    }

    /// Returns the value as k0s is to get it.
    fn validate_value(&mut self, name: &str, value: &str, node: &YamlNode) -> String {
        if value.contains(is_unsendable) {
            self.found.error(
                &node.place,
                format!("`--{name}` holds a character that systemd refuses, such as NUL"),
            );
            return value.to_owned();
        }
        // No label or taint can hold a quote, so any is the shell's.
        let plain = value.replace(['"', '\''], "");
        let value = if matches!(name, "labels" | "taints") {
            &plain
        } else {
            value
        };
        match (name, table::kind(name)) {
            (_, Some(FlagKind::Path)) => {
                return host_path(value, &format!("`--{name}`"), node, self.found);
            }
            (_, Some(FlagKind::Args)) => return self.validate_nested_args(name, value, node),
            ("disable-components", _) => self.validate_components(value, node),
            ("taints", _) => self.validate_taints(value, node),
            ("cri-socket", _) => self.validate_runtime(value, node),
            ("logging", _) => self.validate_logging(value, node),
            _ => {}
        }
        value.to_owned()
    }

    fn validate_components(&mut self, value: &str, node: &YamlNode) {
        for component in flags::entries(value) {
            if let Some(problem) = table::reject_component(component, self.version) {
                self.report_rejection(node, problem);
            }
        }
    }

    /// Only old versions of k0s know the type `docker`.
    fn validate_runtime(&mut self, value: &str, node: &YamlNode) {
        let has_docker = self.version.is_some_and(|version| version.line() < (1, 31));
        match value.split_once(':') {
            Some(("remote", socket)) if !socket.is_empty() => {}
            Some(("docker", _)) if has_docker => {}
            _ => self.found.error(
                &node.place,
                "`--cri-socket` is `remote:` and the runtime's socket, as in remote:unix:///run/crio/crio.sock",
            ),
        }
    }

    fn validate_taints(&mut self, value: &str, node: &YamlNode) {
        for taint in flags::entries(value) {
            if let Err(error) = taint.parse::<Taint>() {
                self.found.error(&node.place, error.to_string());
                return;
            }
        }
    }

    fn validate_logging(&mut self, value: &str, node: &YamlNode) {
        if self.version.is_some_and(|version| version.line() < (1, 31)) {
            return;
        }
        let known = table::LOG_LEVELS.map(|(component, _)| component);
        let all_known = flags::entries(value).all(|entry| match entry.split_once('=') {
            Some((component, _)) => known.contains(&component),
            None => false,
        });
        if !all_known {
            let problem = format!("`--logging` takes name=level for {}", known.join(", "));
            self.report_rejection(node, problem);
        }
    }

    /// Returns the arguments as k0s is to get them.
    fn validate_nested_args(&mut self, name: &str, value: &str, node: &YamlNode) -> String {
        let has_stray_word = value
            .split_whitespace()
            .any(|word| !word.trim_start_matches(['"', '\'']).starts_with('-'));
        if has_stray_word {
            self.found.warn(
                &node.place,
                format!("k0s cuts `--{name}` at every space; write --name=value in it"),
            );
        }
        // k0sctl takes the quotes out of the kubelet's arguments, and k0s would pass them on.
        if name == "kubelet-extra-args"
            && value.contains(['"', '\''])
            && let Some(words) = shlex::split(value)
        {
            return words.join(" ");
        }
        value.to_owned()
    }

    fn add_item(&mut self, item: &str, environment: &mut Environment, node: &YamlNode) {
        let (name, value) = match split_item(item) {
            Ok(parts) => parts,
            Err(error) => return self.found.error(&node.place, error.to_string()),
        };
        if let Some(second) = second_flag(&name, value.as_deref(), item) {
            let problem = format!(
                "`{second}` would be part of the value of `--{name}`; give it an item of its own, or quote the value"
            );
            return self.found.error(&node.place, problem);
        }
        match name.as_str() {
            "env" => match value.as_deref().and_then(|value| value.split_once('=')) {
                Some((name, written)) => {
                    let value = unquoted(written, item);

                    add_variable(
                        environment,
                        name,
                        value.as_deref().unwrap_or(written),
                        node,
                        self.found,
                    );
                }
                None => self.found.error(&node.place, "`--env` takes NAME=value"),
            },
            // These steer `k0s install`, whose work muster does itself.
            "force" | "start" => {}
            "init-only" => self.found.error(
                &node.place,
                "`--init-only` makes k0s exit, so a service cannot have it",
            ),
            _ => self.add(&name, value.as_deref(), node),
        }
    }
}

/// Returns the host's role, which a flag can change, and its flags.
pub fn build(
    raw: &file::Host,
    role: Role,
    environment: &mut Environment,
    node: &YamlNode,
    version: Option<&Version>,
    found: &mut Diagnostics,
) -> (Role, Flags) {
    let mut reader = FlagReader {
        role,
        version,
        flags: Flags::default(),

        found,
    };
    for (key, name, value) in [
        ("dataDir", "data-dir", &raw.data_dir),
        ("kubeletRootDir", "kubelet-root-dir", &raw.kubelet_root_dir),
    ] {
        if let Some(value) = value
            && !value.is_empty()
        {
            reader.add(name, Some(value), node.at(key));
        }
    }
    let mut from_flags = Environment::new();
    for (i, item) in raw.install_flags.iter().flatten().enumerate() {
        // An item may be a variable that is empty on purpose.
        if let Some(item) = item
            && !item.trim().is_empty()
        {
            reader.add_item(item, &mut from_flags, node.at("installFlags").item(i));
        }
    }

    // `environment` wins, as the drop-in that k0sctl writes does over the unit.
    from_flags.append(environment);
    *environment = from_flags;

    let mut flags = reader.flags;
    match role {
        Role::ControllerWorker => flags.set("enable-worker", "true"),
        Role::Single => flags.set("single", "true"),
        Role::Controller | Role::Worker => {}
    }
    let actual = Role::of(role.is_controller(), &flags);
    if actual != role {
        found.warn(
            &node.at("installFlags").place,
            format!("these flags make this {role} a `{actual}`; say so in `role`"),
        );
    }
    if raw.no_taints == Some(true) && actual == Role::ControllerWorker {
        flags.set("no-taints", "true");
    } else if raw.no_taints == Some(true) {
        found.warn(
            &node.at("noTaints").place,
            format!("`noTaints` has no effect on the role `{actual}`"),
        );
    }
    remember_secrets(&flags, version);
    (actual, flags)
}

/// For a group's flags, which no host may end up with.
pub fn note_secrets(raw: &file::Host, node: &YamlNode) {
    let (environment, found) = (&mut Environment::new(), &mut Diagnostics::default());
    build(raw, Role::ControllerWorker, environment, node, None, found);
}

fn remember_secrets(flags: &Flags, version: Option<&Version>) {
    for (item, value) in flags.meaning(version) {
        if !flags::is_free_form(&item) {
            continue;
        }
        match item {
            // A stray word among nested arguments is somebody's value.
            (_, Some(word)) if !word.starts_with('-') => secret::remember(&word),
            (name, key) => secret::remember_setting(&key.unwrap_or(name), &value),
        }
    }
}
