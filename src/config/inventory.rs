//! Lists of hosts that `init` reads: plain addresses, ssh_config text and Ansible inventories.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::tree::{self, Body, Node};
use crate::k0s::Role;

/// One host of a list, with what the list says about reaching it.
#[derive(Default)]
pub struct Entry {
    pub address: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub key_path: Option<String>,
    pub options: BTreeMap<String, String>,
    /// What its name or its groups suggest.
    pub role: Option<Role>,
}

fn port(text: &str) -> Result<u16, String> {
    text.parse().map_err(|_| format!("`{text}` is not a port"))
}

/// Reads `[user@]address[:port]`.
pub fn address(text: &str) -> Result<Entry, String> {
    let mut entry = Entry::default();
    let mut rest = text;
    if let Some((user, place)) = rest.rsplit_once('@') {
        entry.user = Some(user.to_owned());
        rest = place;
    }
    if let Some((address, number)) = rest.rsplit_once(':')
        && (!address.contains(':') || address.ends_with(']'))
    {
        entry.port = Some(port(number)?);
        rest = address;
    }
    entry.address = rest.trim_matches(['[', ']']).to_owned();
    Ok(entry)
}

/// The lines that say something, with their numbers.
fn lines(text: &str) -> Vec<(usize, &str)> {
    let mut lines = Vec::new();
    for (index, line) in text.lines().enumerate() {
        let line = line.split(" #").next().unwrap_or(line).trim();
        if !line.is_empty() && !line.starts_with(['#', ';']) {
            lines.push((index + 1, line));
        }
    }
    lines
}

/// Reads addresses that white space separates.
pub fn addresses(text: &str) -> Result<Vec<Entry>, String> {
    let mut entries = Vec::new();
    for (_, line) in lines(text) {
        for word in line.split_whitespace() {
            entries.push(address(word)?);
        }
    }
    Ok(entries)
}

fn mentions(names: &[&str], words: &[&str]) -> bool {
    names.iter().any(|name| {
        let name = name.to_lowercase();
        words.iter().any(|word| name.contains(word))
    })
}

fn suggested_role(names: &[&str]) -> Option<Role> {
    let controller = mentions(names, &["control", "master"]);
    let worker = mentions(names, &["worker", "kube_node", "kube-node", "agent"]);
    if controller && worker {
        Some(Role::ControllerWorker)
    } else if controller {
        Some(Role::Controller)
    } else if worker {
        Some(Role::Worker)
    } else {
        None
    }
}

/// The ssh_config settings that become a host's `ssh.options`.
const CARRIED: [&str; 7] = [
    "StrictHostKeyChecking",
    "UserKnownHostsFile",
    "IdentitiesOnly",
    "ProxyJump",
    "ProxyCommand",
    "HostKeyAlias",
    "CertificateFile",
];

/// A `Host` line of ssh_config, and the settings under it.
struct HostBlock<'a> {
    patterns: Vec<&'a str>,
    /// By lower-case name, each with the first value that the block gives it.
    settings: BTreeMap<String, &'a str>,
}

fn glob_matches(pattern: &str, name: &str) -> bool {
    glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(name))
}

impl<'a> HostBlock<'a> {
    fn new(patterns: &'a str) -> Self {
        Self {
            patterns: patterns.split_whitespace().collect(),
            settings: BTreeMap::new(),
        }
    }

    /// The first pattern that names one host.
    fn alias(&self) -> Option<&'a str> {
        self.patterns
            .iter()
            .copied()
            .find(|pattern| !pattern.contains(['*', '?', '!']))
    }

    fn applies_to(&self, alias: &str) -> bool {
        let mut negated = self
            .patterns
            .iter()
            .filter_map(|pattern| pattern.strip_prefix('!'));
        if negated.any(|pattern| glob_matches(pattern, alias)) {
            return false;
        }
        self.patterns
            .iter()
            .any(|pattern| glob_matches(pattern, alias))
    }
}

fn unquote(value: &str) -> &str {
    let inside = value
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    inside.unwrap_or(value)
}

fn host_blocks(text: &str) -> Result<Vec<HostBlock<'_>>, String> {
    let mut blocks = Vec::new();
    let mut block = HostBlock::new("*");
    for (number, line) in lines(text) {
        let Some((key, value)) = line.split_once([' ', '\t', '=']) else {
            return Err(format!("line {number} has no value"));
        };
        let value = value.trim_start_matches([' ', '\t', '=']);
        match key.to_lowercase().as_str() {
            "host" => {
                blocks.push(block);
                block = HostBlock::new(value);
            }
            "match" | "include" => {
                return Err(format!(
                    "line {number}: `{key}` cannot be followed here; give the aliases as addresses, and ssh resolves them"
                ));
            }
            key => {
                block
                    .settings
                    .entry(key.to_owned())
                    .or_insert(unquote(value));
            }
        }
    }
    blocks.push(block);
    Ok(blocks)
}

/// As in ssh, the first value wins.
fn setting(blocks: &[&HostBlock], key: &str) -> Option<String> {
    let key = key.to_lowercase();
    let value = blocks.iter().find_map(|block| block.settings.get(&key))?;
    Some((*value).to_owned())
}

fn ssh_config_entry(alias: &str, all: &[HostBlock]) -> Result<Entry, String> {
    let blocks: Vec<&HostBlock> = all.iter().filter(|block| block.applies_to(alias)).collect();
    let address = match setting(&blocks, "HostName") {
        Some(address) => address.replace("%h", alias),
        None => alias.to_owned(),
    };
    let mut options = BTreeMap::new();
    for key in CARRIED {
        if let Some(value) = setting(&blocks, key) {
            options.insert(key.to_owned(), value);
        }
    }
    Ok(Entry {
        address,
        user: setting(&blocks, "User"),
        port: setting(&blocks, "Port").as_deref().map(port).transpose()?,
        key_path: setting(&blocks, "IdentityFile"),
        options,
        role: suggested_role(&[alias]),
    })
}

/// Reads ssh_config text: one host for each `Host` line that names one.
pub fn ssh_config(text: &str) -> Result<Vec<Entry>, String> {
    let blocks = host_blocks(text)?;
    let mut seen = BTreeSet::new();
    let mut entries = Vec::new();
    for block in &blocks {
        if let Some(alias) = block.alias()
            && seen.insert(alias)
        {
            entries.push(ssh_config_entry(alias, &blocks)?);
        }
    }
    Ok(entries)
}

type Variables = BTreeMap<String, String>;

/// An Ansible inventory, whichever format it came in.
#[derive(Default)]
struct Ansible {
    hosts: Vec<(String, Variables)>,
    /// The groups that each host or group is directly in.
    parents: BTreeMap<String, BTreeSet<String>>,
    group_variables: BTreeMap<String, Variables>,
}

/// `node[01:03]` as its three names.
fn expand_range(name: &str) -> Result<Vec<String>, String> {
    if let Some((head, rest)) = name.split_once('[')
        && let Some((range, tail)) = rest.split_once(']')
    {
        let Some(numbers) = numbers_in(range) else {
            return Err(format!(
                "`{name}`: only ranges of numbers, such as [01:20], are understood"
            ));
        };
        return Ok(numbers.iter().map(|n| format!("{head}{n}{tail}")).collect());
    }
    Ok(vec![name.to_owned()])
}

/// The numbers of `01:03`, each as wide as the first.
fn numbers_in(range: &str) -> Option<Vec<String>> {
    let (from, to) = range.split_once(':')?;
    let width = from.len();
    let from: u16 = from.parse().ok()?;
    let to: u16 = to.parse().ok()?;
    Some((from..=to).map(|n| format!("{n:0width$}")).collect())
}

fn ini_variables(words: &[String]) -> Variables {
    let mut variables = Variables::new();
    for word in words {
        if let Some((name, value)) = word.split_once('=') {
            variables.insert(name.trim().to_owned(), value.trim().to_owned());
        }
    }
    variables
}

fn yaml_entries(node: Option<&Node>) -> &[tree::Entry] {
    match node.map(|node| &node.body) {
        Some(Body::Map(entries)) => entries,
        _ => &[],
    }
}

fn yaml_variables(node: Option<&Node>) -> Variables {
    let mut variables = Variables::new();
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
    variables: Vec<&'a Variables>,
}

impl Scopes<'_> {
    /// The value of `ansible_{key}`, which may also be spelt `ansible_{synonym}`.
    fn get(&self, key: &str, synonym: &str) -> Result<Option<String>, String> {
        let key = format!("ansible_{key}");
        let synonym = format!("ansible_{synonym}");
        for variables in &self.variables {
            let Some(value) = variables.get(&key).or(variables.get(&synonym)) else {
                continue;
            };
            if value.contains("{{") {
                return Err(format!(
                    "{}: {key} is a template, which only Ansible can fill in",
                    self.host
                ));
            }
            return Ok(Some(value.clone()));
        }
        Ok(None)
    }
}

impl Ansible {
    fn add_to_group(&mut self, member: &str, group: &str) {
        let parents = self.parents.entry(member.to_owned()).or_default();
        parents.insert(group.to_owned());
    }

    fn add_group_variables(&mut self, group: &str, variables: Variables) {
        let known = self.group_variables.entry(group.to_owned()).or_default();
        known.extend(variables);
    }

    fn add_host(
        &mut self,
        pattern: &str,
        group: &str,
        variables: &Variables,
    ) -> Result<(), String> {
        for name in expand_range(pattern)? {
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
            let words = shlex::split(line).unwrap_or_default();
            let Some((first, rest)) = words.split_first() else {
                return Err(format!("line {number} has an unbalanced quote"));
            };
            let (group, kind) = section.split_once(':').unwrap_or((section, ""));
            match kind {
                "vars" => self.add_group_variables(group, ini_variables(&[words.join(" ")])),
                "children" => self.add_to_group(first, group),
                _ => self
                    .add_host(first, group, &ini_variables(rest))
                    .map_err(|problem| format!("line {number}: {problem}"))?,
            }
        }
        Ok(())
    }

    fn read_yaml(&mut self, groups: &Node, parent: &str) -> Result<(), String> {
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

    /// Every group but `all`, nearest first, which is also the order in which their variables count.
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

    fn entry(
        &self,
        host: &str,
        own: &Variables,
        warnings: &mut Vec<String>,
    ) -> Result<Entry, String> {
        let groups = self.groups_of(host);
        let mut variables = vec![own];
        for group in groups.iter().chain(&["all"]) {
            if let Some(inherited) = self.group_variables.get(*group) {
                variables.push(inherited);
            }
        }
        let scopes = Scopes { host, variables };
        if scopes.get("ssh_common_args", "ssh_extra_args")?.is_some() {
            warnings.push(format!(
                "{host}: its extra ssh arguments are not carried over; see `ssh.bastion` and `ssh.options`"
            ));
        }
        let mut entry = address(host)?;
        if let Some(address) = scopes.get("host", "ssh_host")? {
            entry.address = address;
        }
        entry.user = scopes.get("user", "ssh_user")?;
        if let Some(number) = scopes.get("port", "ssh_port")? {
            entry.port = Some(port(&number)?);
        }
        entry.key_path = scopes.get("ssh_private_key_file", "private_key_file")?;
        entry.role = suggested_role(&groups).or_else(|| suggested_role(&[host]));
        Ok(entry)
    }
}

fn is_yaml(text: &str) -> bool {
    let first = lines(text).into_iter().find(|(_, line)| *line != "---");
    first.is_some_and(|(_, line)| line.ends_with(':') || line.starts_with('{'))
}

/// Reads an Ansible inventory, in INI or YAML. What cannot be carried over is added to `warnings`,
/// which the caller should show even if reading then fails.
pub fn ansible(text: &str, warnings: &mut Vec<String>) -> Result<Vec<Entry>, String> {
    let mut inventory = Ansible::default();
    if is_yaml(text) {
        let documents = tree::parse("", text, &[])
            .map_err(|(place, problem)| format!("line {}: {problem}", place.line))?;
        for groups in &documents {
            inventory.read_yaml(groups, "all")?;
        }
    } else {
        inventory.read_ini(text)?;
    }
    let mut entries = Vec::new();
    for (host, variables) in &inventory.hosts {
        entries.push(inventory.entry(host, variables, warnings)?);
    }
    Ok(entries)
}
