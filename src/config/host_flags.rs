//! A host's `installFlags`, together with the fields that stand for flags.

use super::diagnostic::Findings;
use super::host::{add_variable, host_path, is_unsendable};
use super::tree::Node;
use super::{Environment, Taint, file};
use crate::k0s::flags::{self, split_item};
use crate::k0s::table::{self, Kind};
use crate::k0s::{Flags, Role, Version};
use crate::secret;

struct Reader<'a> {
    role: Role,
    version: Option<&'a Version>,
    flags: Flags,
    found: &'a mut Findings,
}

impl Reader<'_> {
    /// What the table rejects is an error only where the table describes the pinned version.
    fn doubt(&mut self, node: &Node, problem: Option<String>) {
        if let Some(problem) = problem {
            self.found.add(
                self.version.is_some_and(table::describes),
                &node.place,
                problem,
            );
        }
    }

    fn add(&mut self, name: &str, value: Option<&str>, node: &Node) {
        let value = value.map(|value| self.checked(name, value, node));
        self.doubt(node, table::reject_flag(name, self.role, self.version));
        if table::kind(name) == Some(Kind::Args) && self.flags.pairs(name).next().is_some() {
            self.found.warn(
                &node.place,
                format!("this `--{name}` replaces the earlier one; k0s does not merge them"),
            );
        }
        if let Err(error) = self.flags.add(name, value.as_deref(), self.version) {
            self.found.error(&node.place, error.to_string());
        }
    }

    fn checked(&mut self, name: &str, value: &str, node: &Node) -> String {
        let entries = || flags::entries(value);
        match name {
            _ if value.contains(is_unsendable) => {
                self.found.error(
                    &node.place,
                    format!("`--{name}` holds a character that systemd refuses, such as NUL"),
                );
            }
            _ if table::kind(name) == Some(Kind::Path) => {
                return host_path(value, &format!("`--{name}`"), node, self.found);
            }
            "disable-components" => entries()
                .for_each(|one| self.doubt(node, table::reject_component(one, self.version))),
            "taints" => {
                if let Some(error) = entries().find_map(|taint| taint.parse::<Taint>().err()) {
                    self.found.error(&node.place, error.to_string());
                }
            }
            "logging" if self.version.is_none_or(|version| version.line() >= (1, 31)) => {
                let known = table::LOG_LEVELS.map(|(component, _)| component);
                let stray = entries().any(|entry| {
                    entry
                        .split_once('=')
                        .is_none_or(|(key, _)| !known.contains(&key))
                });
                self.doubt(
                    node,
                    stray.then(|| format!("`--logging` takes name=level for {}", known.join(", "))),
                );
            }
            _ if table::kind(name) == Some(Kind::Args) => {
                if value
                    .split_whitespace()
                    .any(|word| !word.trim_start_matches(['"', '\'']).starts_with('-'))
                {
                    self.found.warn(
                        &node.place,
                        format!("k0s cuts `--{name}` at every space; write --name=value in it"),
                    );
                }
                // k0sctl takes the quotes out of the kubelet's arguments, and k0s would pass them on.
                if let Some(words) = shlex::split(value)
                    .filter(|_| name == "kubelet-extra-args" && value.contains(['"', '\'']))
                {
                    return words.join(" ");
                }
            }
            _ => {}
        }
        value.to_owned()
    }

    fn add_item(&mut self, item: &str, environment: &mut Environment, node: &Node) {
        let (name, value) = match split_item(item) {
            Ok(parts) => parts,
            Err(error) => return self.found.error(&node.place, error.to_string()),
        };
        match name.as_str() {
            "env" => match value.as_deref().and_then(|value| value.split_once('=')) {
                Some((name, value)) => add_variable(environment, name, value, node, self.found),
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

/// Returns the role as well, since a flag can change it.
pub fn build(
    raw: &file::Host,
    role: Role,
    environment: &mut Environment,
    node: &Node,
    version: Option<&Version>,
    found: &mut Findings,
) -> (Role, Flags) {
    let mut reader = Reader {
        role,
        version,
        flags: Flags::default(),
        found,
    };
    for (key, name, value) in [
        ("dataDir", "data-dir", &raw.data_dir),
        ("kubeletRootDir", "kubelet-root-dir", &raw.kubelet_root_dir),
    ] {
        if let Some(value) = value.as_deref().filter(|value| !value.is_empty()) {
            reader.add(name, Some(value), node.at(key));
        }
    }
    let mut from_flags = Environment::new();
    for (i, item) in raw.install_flags.iter().flatten().enumerate() {
        // An item may be a variable that is empty on purpose.
        if let Some(item) = item.as_deref().filter(|item| !item.trim().is_empty()) {
            reader.add_item(item, &mut from_flags, node.at("installFlags").item(i));
        }
    }
    // `environment` wins, as the drop-in that k0sctl writes does over the unit.
    from_flags.append(environment);
    *environment = from_flags;

    let Reader {
        mut flags, found, ..
    } = reader;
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
    for (item, value) in flags
        .meaning(version)
        .iter()
        .filter(|(item, _)| flags::is_free_form(item))
    {
        secret::remember(
            item.1
                .as_ref()
                .filter(|key| !key.starts_with('-'))
                .unwrap_or(value),
        );
    }
    (actual, flags)
}
