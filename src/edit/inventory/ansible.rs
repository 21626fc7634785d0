//! Ansible inventories, in INI or YAML, or as `ansible-inventory --list` prints them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::num::NonZeroUsize;

use super::members::{self, Listed};
use super::{InventoryHost, address, lines, port};
use crate::config::tree::{self, YamlNode};

type AnsibleVariables = BTreeMap<String, String>;

/// An Ansible inventory, whichever format it came in.
#[derive(Default)]
struct Ansible {
    hosts: Vec<(String, AnsibleVariables)>,
    /// The groups that each host or group is directly in.
    parents: BTreeMap<String, BTreeSet<String>>,
    group_variables: BTreeMap<String, AnsibleVariables>,
}

/// A pattern that stands for more hosts is a mistake.
const MOST_NAMES: usize = 10_000;

/// `node[01:03]` as its three names. Each further range multiplies them.
fn expand_ranges(pattern: &str) -> Result<Vec<String>, String> {
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while let Some((head, inside)) = rest.split_once('[')
        && let Some((range, tail)) = inside.split_once(']')
    {
        let Some(numbers) = range_values(range) else {
            return Err(format!(
                "`{pattern}`: a range is written [01:20], [a:f] or [1:9:2]"
            ));
        };
        if names.len() * numbers.len() > MOST_NAMES {
            return Err(format!(
                "`{pattern}` stands for more than {MOST_NAMES} hosts"
            ));
        }
        let each = names.iter().flat_map(|name| {
            numbers
                .iter()
                .map(move |number| format!("{name}{head}{number}"))
        });
        (names, rest) = (each.collect(), tail);
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

/// What `01:03`, `a:c` or `1:9:2` stands for. Numbers are as wide as the first.
fn range_values(range: &str) -> Option<Vec<String>> {
    let (from, rest) = range.split_once(':')?;
    let (to, step) = rest.split_once(':').unwrap_or((rest, "1"));
    let step: NonZeroUsize = step.parse().ok()?;
    let all: Vec<String> = match (from.parse::<char>(), to.parse::<char>()) {
        (Ok(from), Ok(to)) if from.is_ascii_alphabetic() && to.is_ascii_alphabetic() => {
            (from..=to).map(String::from).collect()
        }
        _ => {
            let width = from.len();
            let numbers = from.parse::<u16>().ok()?..=to.parse().ok()?;
            numbers.map(|number| format!("{number:0width$}")).collect()
        }
    };
    (!all.is_empty()).then(|| all.into_iter().step_by(step.get()).collect())
}

fn ini_variables(words: &[String]) -> AnsibleVariables {
    let mut variables = AnsibleVariables::new();
    for word in words {
        if let Some((name, value)) = word.split_once('=') {
            variables.insert(name.trim().to_owned(), value.trim().to_owned());
        }
    }
    variables
}

fn yaml_entries(node: Option<&YamlNode>) -> &[tree::MapEntry] {
    node.map_or(&[], YamlNode::entries)
}

fn yaml_variables(node: Option<&YamlNode>) -> AnsibleVariables {
    let mut variables = AnsibleVariables::new();
    for entry in yaml_entries(node) {
        if let Some(text) = entry.value.text() {
            variables.insert(entry.key.clone(), text.to_owned());
        }
    }
    variables
}

/// The variables that apply to one host, nearest first.
struct Scopes<'a> {
    host: &'a str,
    variables: Vec<&'a AnsibleVariables>,
}

impl Scopes<'_> {
    /// The value of `ansible_ssh_{key}` at any level, or else of `ansible_{key}`, as Ansible picks.
    fn get(&self, key: &str) -> Result<Option<String>, String> {
        for name in [format!("ansible_ssh_{key}"), format!("ansible_{key}")] {
            let Some(value) = self.variables.iter().find_map(|scope| scope.get(&name)) else {
                continue;
            };
            if value.contains("{{") {
                return Err(format!(
                    "{}: {name} is a template, which only Ansible can fill in",
                    self.host
                ));
            }
            return Ok((!value.is_empty()).then(|| value.clone()));
        }
        Ok(None)
    }
}

impl Ansible {
    fn add_to_group(&mut self, member: &str, group: &str) {
        let parents = self.parents.entry(member.to_owned()).or_default();
        parents.insert(group.to_owned());
    }

    fn add_group_variables(&mut self, group: &str, variables: AnsibleVariables) {
        let known = self.group_variables.entry(group.to_owned()).or_default();
        known.extend(variables);
    }

    fn add_host(
        &mut self,
        pattern: &str,
        group: &str,
        variables: &AnsibleVariables,
    ) -> Result<(), String> {
        for name in expand_ranges(pattern)? {
            self.add_to_group(&name, group);
            match self.hosts.iter_mut().find(|(known, _)| *known == name) {
                Some((_, known)) => known.extend(variables.clone()),
                None => self.hosts.push((name, variables.clone())),
            }
        }
        Ok(())
    }

    fn read_ini(&mut self, text: &str) -> Result<(), String> {
        let mut section = "ungrouped";
        for (number, line) in lines(text) {
            if let Some(rest) = line.strip_prefix('[')
                && let Some((name, _)) = rest.split_once(']')
            {
                section = name;
                continue;
            }
            let (group, kind) = section.split_once(':').unwrap_or((section, ""));
            let words = shlex::split(line);
            if kind == "vars" {
                // The value is the rest of the line, and need not be quoted.
                let line = words.map_or(line.to_owned(), |words| words.join(" "));
                self.add_group_variables(group, ini_variables(&[line]));
                continue;
            }
            let words = words.unwrap_or_default();
            let Some((first, rest)) = words.split_first() else {
                return Err(format!("line {number} has an unbalanced quote"));
            };
            match kind {
                "children" => self.add_to_group(first, group),
                _ => self
                    .add_host(first, group, &ini_variables(rest))
                    .map_err(|problem| format!("line {number}: {problem}"))?,
            }
        }
        Ok(())
    }

    fn read_yaml(&mut self, groups: &YamlNode, parent: &str) -> Result<(), String> {
        for group in yaml_entries(Some(groups)) {
            self.add_to_group(&group.key, parent);
            self.add_group_variables(&group.key, yaml_variables(group.value.get("vars")));
            for host in yaml_entries(group.value.get("hosts")) {
                self.add_host(&host.key, &group.key, &yaml_variables(Some(&host.value)))?;
            }
            if let Some(children) = group.value.get("children") {
                self.read_yaml(children, &group.key)?;
            }
        }
        Ok(())
    }

    /// Reads what `ansible-inventory --list` prints, in which each host has all of its variables.
    fn read_list(&mut self, list: &YamlNode) -> Result<(), String> {
        let all_variables = list.at("_meta").at("hostvars");
        for group in list.entries() {
            let names = |key: &str| {
                group
                    .value
                    .get(key)
                    .into_iter()
                    .flat_map(YamlNode::items)
                    .filter_map(YamlNode::text)
            };
            for child in names("children") {
                self.add_to_group(child, &group.key);
            }
            for host in names("hosts") {
                self.add_host(host, &group.key, &yaml_variables(all_variables.get(host)))?;
            }
        }
        Ok(())
    }

    /// Every group but `all` that a host or a group is in, directly or not.
    fn groups_of<'a>(&'a self, host: &'a str) -> Vec<&'a str> {
        let mut groups = Vec::new();
        let mut members = VecDeque::from([host]);
        while let Some(member) = members.pop_front() {
            let Some(parents) = self.parents.get(member) else {
                continue;
            };
            for group in parents.iter().map(String::as_str) {
                if group != "all" && group != host && !groups.contains(&group) {
                    groups.push(group);
                    members.push_back(group);
                }
            }
        }
        groups
    }

    /// Whether a name is that of a group, written where `:children` was meant.
    fn is_group(&self, name: &str, own: &AnsibleVariables) -> bool {
        let mut members = self.parents.iter();
        own.is_empty() && members.any(|(member, groups)| member != name && groups.contains(name))
    }

    fn entry(
        &self,
        host: &str,
        own: &AnsibleVariables,
        warnings: &mut Vec<String>,
    ) -> Result<InventoryHost, String> {
        // A group's variables count before those of its parents, and of two peers the later name's.
        let mut groups = self.groups_of(host);
        groups.sort_by_key(|group| Reverse((self.groups_of(group).len(), *group)));
        let mut variables = vec![own];
        for group in groups.iter().chain(&["all"]) {
            if let Some(inherited) = self.group_variables.get(*group) {
                variables.push(inherited);
            }
        }
        let scopes = Scopes { host, variables };
        if scopes
            .get("common_args")?
            .or(scopes.get("extra_args")?)
            .is_some()
        {
            warnings.push(format!(
                "{host}: its extra ssh arguments are not carried over; see `ssh.bastion` and `ssh.options`"
            ));
        }
        let mut entry = address(host)?;
        if let Some(address) = scopes.get("host")? {
            entry.address = address;
        }
        entry.user = scopes.get("user")?;
        if let Some(number) = scopes.get("port")? {
            entry.port = Some(port(&number)?);
        }
        entry.key_path = scopes.get("private_key_file")?;
        let private = ["ip", "private_ip", "node_ip"]
            .iter()
            .find_map(|key| own.get(*key));
        match private {
            Some(text) if text.parse::<IpAddr>().is_err() => {
                warnings.push(format!(
                    "{host}: its `ip` is no plain address; see `privateAddress`"
                ));
            }
            _ => entry.private_address = private.cloned(),
        }
        Ok(entry)
    }
}

fn is_yaml(text: &str) -> bool {
    let first = lines(text).into_iter().find(|(_, line)| *line != "---");
    first.is_some_and(|(_, line)| line.ends_with(':') || line.starts_with('{'))
}

/// Reads an Ansible inventory. What cannot be carried over is added to `warnings`,
/// which the caller should show even if reading then fails.
pub fn ansible(text: &str, warnings: &mut Vec<String>) -> Result<Vec<InventoryHost>, String> {
    let mut inventory = Ansible::default();
    if is_yaml(text) {
        let documents = tree::parse("", text, &[])
            .map_err(|(place, problem)| format!("line {}: {problem}", place.line))?;
        for groups in &documents {
            match groups.get("_meta") {
                Some(_) => inventory.read_list(groups)?,
                None => inventory.read_yaml(groups, "all")?,
            }
        }
    } else {
        inventory.read_ini(text)?;
    }
    let mut hosts = Vec::new();
    for (name, variables) in &inventory.hosts {
        if inventory.is_group(name, variables) {
            warnings.push(format!("left out, as it is the name of a group: {name}"));
            continue;
        }
        let mut doubts = Vec::new();
        hosts.push(Listed {
            name,
            groups: inventory.groups_of(name),
            is_local: name == "localhost"
                || variables
                    .get("ansible_connection")
                    .is_some_and(|how| how == "local"),
            entry: inventory.entry(name, variables, &mut doubts),
            doubts,
        });
    }
    members::pick(hosts, warnings)
}
