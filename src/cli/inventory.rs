//! Lists of hosts that `init` reads: plain addresses, ssh_config text and Ansible inventories.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::tree::{self, Body, Node};
use crate::k0s::Role;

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

pub fn address(text: &str) -> Result<Entry, String> {
    let (user, place) = text
        .rsplit_once('@')
        .map_or((None, text), |(user, place)| (Some(user.to_owned()), place));
    let with_port = place
        .rsplit_once(':')
        .filter(|(address, _)| !address.contains(':') || address.ends_with(']'));
    let address = with_port
        .map_or(place, |(address, _)| address)
        .trim_matches(['[', ']'])
        .to_owned();
    Ok(Entry {
        address,
        user,
        port: with_port.map(|(_, number)| port(number)).transpose()?,
        ..Entry::default()
    })
}

/// The lines that say something, with their numbers.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.lines()
        .map(|line| line.split(" #").next().unwrap_or(line).trim())
        .zip(1..)
        .filter(|(line, _)| !line.is_empty() && !line.starts_with(['#', ';']))
        .map(|(line, number)| (number, line))
}

pub fn addresses(text: &str) -> Result<Vec<Entry>, String> {
    lines(text)
        .flat_map(|(_, line)| line.split_whitespace())
        .map(address)
        .collect()
}

fn suggested_role<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Option<Role> {
    let says = |words: &[&str]| {
        names
            .clone()
            .any(|name| words.iter().any(|word| name.to_lowercase().contains(word)))
    };
    match (
        says(&["control", "master"]),
        says(&["worker", "kube_node", "kube-node", "agent"]),
    ) {
        (true, true) => Some(Role::ControllerWorker),
        (true, false) => Some(Role::Controller),
        (false, worker) => worker.then_some(Role::Worker),
    }
}

pub fn ssh_config(text: &str) -> Result<Vec<Entry>, String> {
    const CARRIED: [&str; 7] = [
        "StrictHostKeyChecking",
        "UserKnownHostsFile",
        "IdentitiesOnly",
        "ProxyJump",
        "ProxyCommand",
        "HostKeyAlias",
        "CertificateFile",
    ];
    type Block<'a> = (Vec<&'a str>, Vec<(String, &'a str)>);
    let mut blocks: Vec<Block> = vec![(vec!["*"], Vec::new())];
    for (number, line) in lines(text) {
        let (key, value) = line
            .split_once([' ', '\t', '='])
            .ok_or(format!("line {number} has no value"))?;
        let value = value.trim_start_matches([' ', '\t', '=']);
        match key.to_lowercase().as_str() {
            "host" => blocks.push((value.split_whitespace().collect(), Vec::new())),
            "match" | "include" => {
                return Err(format!(
                    "line {number}: `{key}` cannot be followed here; give the aliases as addresses, and ssh resolves them"
                ));
            }
            key => blocks.last_mut().into_iter().for_each(|(_, settings)| {
                settings.push((
                    key.to_owned(),
                    value
                        .strip_prefix('"')
                        .and_then(|v| v.strip_suffix('"'))
                        .unwrap_or(value),
                ))
            }),
        }
    }
    let mut seen = BTreeSet::new();
    let names = blocks
        .iter()
        .filter_map(|(patterns, _)| patterns.iter().find(|name| !name.contains(['*', '?', '!'])))
        .filter(|name| seen.insert(**name));
    let entry = |name: &&str| {
        let fits =
            |pattern: &str| glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(name));
        let applies = |patterns: &[&str]| {
            patterns.iter().any(|pattern| fits(pattern))
                && !patterns
                    .iter()
                    .filter_map(|pattern| pattern.strip_prefix('!'))
                    .any(fits)
        };
        let settings = || {
            blocks
                .iter()
                .filter(|(patterns, _)| applies(patterns))
                .flat_map(|(_, settings)| settings)
        };
        let get = |key: &str| {
            settings()
                .find(|(name, _)| name.eq_ignore_ascii_case(key))
                .map(|(_, value)| (*value).to_owned())
        };
        Ok(Entry {
            address: get("hostname")
                .map_or_else(|| (*name).to_owned(), |address| address.replace("%h", name)),
            user: get("user"),
            port: get("port").as_deref().map(port).transpose()?,
            key_path: get("identityfile"),
            options: CARRIED
                .iter()
                .filter_map(|key| Some(((*key).to_owned(), get(key)?)))
                .collect(),
            role: suggested_role([*name].into_iter()),
        })
    };
    names.map(entry).collect()
}

type Variables = BTreeMap<String, String>;

#[derive(Default)]
struct Ansible {
    hosts: Vec<(String, Variables)>,
    /// The groups that each host or group is directly in.
    parents: BTreeMap<String, BTreeSet<String>>,
    group_variables: BTreeMap<String, Variables>,
}

/// `node[01:03]` as its three names.
fn expand_range(name: &str) -> Result<Vec<String>, String> {
    let Some((head, (range, tail))) = name
        .split_once('[')
        .and_then(|(head, rest)| Some((head, rest.split_once(']')?)))
    else {
        return Ok(vec![name.to_owned()]);
    };
    let bounds = range.split_once(':').and_then(|(from, to)| {
        Some((
            from.len(),
            from.parse::<u16>().ok()?,
            to.parse::<u16>().ok()?,
        ))
    });
    let (width, from, to) = bounds.ok_or(format!(
        "`{name}`: only ranges of numbers, such as [01:20], are understood"
    ))?;
    Ok((from..=to)
        .map(|n| format!("{head}{n:0width$}{tail}"))
        .collect())
}

impl Ansible {
    fn add_host(
        &mut self,
        pattern: &str,
        group: &str,
        variables: &Variables,
    ) -> Result<(), String> {
        for name in expand_range(pattern)? {
            self.parents
                .entry(name.clone())
                .or_default()
                .insert(group.to_owned());
            match self.hosts.iter_mut().find(|(known, _)| *known == name) {
                Some((_, known)) => known.extend(variables.clone()),
                None => self.hosts.push((name, variables.clone())),
            }
        }
        Ok(())
    }

    fn read_ini(&mut self, text: &str) -> Result<(), String> {
        let (mut group, mut kind) = ("ungrouped", "");
        for (number, line) in lines(text) {
            if let Some(section) = line
                .strip_prefix('[')
                .and_then(|rest| rest.split_once(']'))
                .map(|(section, _)| section)
            {
                (group, kind) = section.split_once(':').unwrap_or((section, ""));
                continue;
            }
            let words = shlex::split(line)
                .filter(|words| !words.is_empty())
                .ok_or(format!("line {number} has an unbalanced quote"))?;
            let pairs = |words: &[String]| {
                words
                    .iter()
                    .filter_map(|word| word.split_once('='))
                    .map(|(k, v)| (k.trim().to_owned(), v.trim().to_owned()))
                    .collect::<Variables>()
            };
            match kind {
                "vars" => self
                    .group_variables
                    .entry(group.to_owned())
                    .or_default()
                    .extend(pairs(&[words.join(" ")])),
                "children" => drop(
                    self.parents
                        .entry(words[0].clone())
                        .or_default()
                        .insert(group.to_owned()),
                ),
                _ => self
                    .add_host(&words[0], group, &pairs(&words[1..]))
                    .map_err(|problem| format!("line {number}: {problem}"))?,
            }
        }
        Ok(())
    }

    fn read_yaml(&mut self, groups: &Node, parent: &str) -> Result<(), String> {
        fn entries(node: Option<&Node>) -> &[tree::Entry] {
            if let Some(Body::Map(entries)) = node.map(|node| &node.body) {
                entries
            } else {
                &[]
            }
        }
        let variables = |node: Option<&Node>| {
            entries(node)
                .iter()
                .filter_map(|entry| Some((entry.key.clone(), entry.value.text()?.to_owned())))
                .collect::<Variables>()
        };
        for group in entries(Some(groups)) {
            self.parents
                .entry(group.key.clone())
                .or_default()
                .insert(parent.to_owned());
            self.group_variables
                .entry(group.key.clone())
                .or_default()
                .extend(variables(group.value.get("vars")));
            entries(group.value.get("hosts"))
                .iter()
                .try_for_each(|host| {
                    self.add_host(&host.key, &group.key, &variables(Some(&host.value)))
                })?;
            group
                .value
                .get("children")
                .into_iter()
                .try_for_each(|children| self.read_yaml(children, &group.key))?;
        }
        Ok(())
    }

    fn entry(&self, name: &str, own: &Variables) -> Result<Entry, String> {
        // Nearest first, which is also the order in which their variables count.
        let mut groups: Vec<&str> = vec![name];
        for i in 0.. {
            let Some(member) = groups.get(i) else { break };
            let new: Vec<&str> = self
                .parents
                .get(*member)
                .into_iter()
                .flatten()
                .map(String::as_str)
                .filter(|group| !groups.contains(group) && *group != "all")
                .collect();
            groups.extend(new);
        }
        let scopes = || {
            [own].into_iter().chain(
                groups[1..]
                    .iter()
                    .chain(&["all"])
                    .filter_map(|group| self.group_variables.get(*group)),
            )
        };
        let get = |keys: [&str; 2]| match scopes().find_map(|scope| {
            keys.iter()
                .find_map(|key| scope.get(&format!("ansible_{key}")))
        }) {
            Some(value) if value.contains("{{") => Err(format!(
                "{name}: ansible_{} is a template, which only Ansible can fill in",
                keys[0]
            )),
            value => Ok(value.cloned()),
        };
        if get(["ssh_common_args", "ssh_extra_args"])?.is_some() {
            crate::report::warning(format!(
                "{name}: its extra ssh arguments are not carried over; see `ssh.bastion` and `ssh.options`"
            ));
        }
        let named = address(name)?;
        Ok(Entry {
            address: get(["host", "ssh_host"])?.unwrap_or(named.address),
            user: get(["user", "ssh_user"])?,
            port: get(["port", "ssh_port"])?
                .as_deref()
                .map(port)
                .transpose()?
                .or(named.port),
            key_path: get(["ssh_private_key_file", "private_key_file"])?,
            options: BTreeMap::new(),
            role: suggested_role(groups[1..].iter().copied())
                .or_else(|| suggested_role([name].into_iter())),
        })
    }
}

pub fn ansible(text: &str) -> Result<Vec<Entry>, String> {
    let mut inventory = Ansible::default();
    let first = lines(text)
        .map(|(_, line)| line)
        .find(|line| *line != "---")
        .unwrap_or_default();
    if first.ends_with(':') || first.starts_with('{') {
        let documents = tree::parse("", text, &[])
            .map_err(|(place, problem)| format!("line {}: {problem}", place.line))?;
        documents
            .iter()
            .try_for_each(|groups| inventory.read_yaml(groups, "all"))?;
    } else {
        inventory.read_ini(text)?;
    }
    inventory
        .hosts
        .iter()
        .map(|(name, variables)| inventory.entry(name, variables))
        .collect()
}
