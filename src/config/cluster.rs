//! Sorts the documents into the cluster, its k0s configuration and its manifests, and checks what
//! concerns more than one host.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::diagnostic::{Diagnostics, Place};
use super::file::{is_cluster, is_k0s_config};
use super::k0s_yaml::Layers;
use super::source::SourceText;
use super::subst::{self, NoteKind};
use super::tree::{self, Body, YamlNode};
use super::uploads::LocalFiles;
use super::{
    Cluster, Host, HostId, LoadContext, Unset, airgap, file, groups, host, host_flags,
    host_k0s_yaml, manifests, mistakes, options, proxy, registries, shape, template, unready,
    unset,
};
use crate::digest::Digest;
use crate::k0s::{Role, Version};
use crate::secret;

const MAX_HOSTS: usize = 10_000;

pub struct Document<'a> {
    source: &'a SourceText,
    root: YamlNode,
}

/// What became of the variables of all the sources.
#[derive(Default)]
pub struct Variables {
    unset: Vec<Unset>,
    values: Vec<String>,
}

impl Variables {
    /// A command prints what it is given, and what comes from the environment is often a secret.
    fn remember_those_in_commands(&self, cluster: &Cluster) {
        let hooks = cluster.hosts.iter().flat_map(|host| host.hooks.values());
        let options = &cluster.options;
        let copy = options.backups.iter().flat_map(|backups| &backups.copy);
        let commands: BTreeSet<&String> =
            hooks.flatten().chain(&options.checks).chain(copy).collect();
        for value in BTreeSet::from_iter(&self.values) {
            if commands
                .iter()
                .any(|command| command.contains(value.trim()))
            {
                secret::remember(value);
            }
        }
    }
}

impl<'a> Document<'a> {
    pub fn all_in(
        source: &'a SourceText,
        context: &LoadContext,
        variables: &mut Variables,
        found: &mut Diagnostics,
    ) -> Vec<Self> {
        if let Some(problem) = unready::wrapping(source) {
            found.error(&Place::file(&source.name), problem);
            return Vec::new();
        }
        let filled = subst::substitute(&source.unix_text(), context.variable);
        let mut unset = Vec::new();
        for note in &filled.notes {
            let place = Place {
                line: note.line,
                column: note.column,
                ..Place::file(&source.name)
            };
            match &note.kind {
                NoteKind::Unclosed => found.error(
                    &place,
                    "`${` is not closed on this line; write `$$` for a dollar sign",
                ),
                NoteKind::Nested => found.error(
                    &place,
                    "a default is plain text or one `$NAME`; no `${` or longer expression can be nested in it",
                ),
                NoteKind::Required { name, message } => {
                    let problem = format!("`${name}` is required, and has no value: {message}");
                    found.error(&place, problem.trim_end_matches([':', ' ']));
                }
                NoteKind::Unset(name) => unset.push(Unset {
                    place,
                    name: name.clone(),
                    usages: BTreeSet::new(),
                }),
            }
        }
        if !unset.is_empty() {
            let marked = tree::parse(&source.name, &filled.marked, &filled.lines).ok();
            for variable in unset::trace(unset, marked) {
                found.warn(&variable.place, variable.diagnostic(false).message);
                variables.unset.push(variable);
            }
        }
        variables.values.extend(filled.values);
        let roots = tree::parse(&source.name, &filled.text, &filled.lines);
        let roots = roots
            .inspect_err(|(place, message)| found.error(place, message))
            .unwrap_or_default();
        for root in &roots {
            for scalar in root.scalars() {
                secret::remember_credentials(scalar.text().unwrap_or_default());
            }
            unready::check_values(root, found);
            template::check_values(root, found);
        }
        roots
            .into_iter()
            .map(|root| Self { source, root })
            .collect()
    }
}

/// Whether a document that would be applied as a manifest is more likely a mistyped k0s.yaml.
fn is_near_k0s_config(api_version: &str, kind: &str) -> bool {
    let group = api_version
        .split('/')
        .next()
        .unwrap_or_default()
        .to_lowercase();
    let is_near = |text: &str, known: &str| strsim::damerau_levenshtein(text, known) <= 2;
    let is_config = is_near(&kind.to_lowercase(), "clusterconfig");
    is_near(&group, "k0s.k0sproject.io")
        || (is_config && (group.contains("k0s") || !group.contains('.')))
}

#[derive(Default)]
struct Sorted<'a> {
    cluster: Option<&'a Document<'a>>,
    configs: Vec<&'a YamlNode>,
    manifests: Vec<Value>,
}

fn sort<'a>(documents: &'a [Document<'a>], found: &mut Diagnostics) -> Sorted<'a> {
    let mut sorted = Sorted::default();
    for document in documents {
        let root = &document.root;
        match (root.text_at("apiVersion"), root.text_at("kind")) {
            ("", _) | (_, "") => {
                found.error(&root.place, "every document needs `apiVersion` and `kind`")
            }
            (api, kind) if is_cluster(api, kind) && api == file::API_VERSION => {
                match sorted.cluster {
                    Some(first) => found.error(
                        &root.place,
                        format!("a second cluster; the first is at {}", first.root.place),
                    ),
                    None => sorted.cluster = Some(document),
                }
            }
            (api, _) if api.starts_with("k0sctl.") => {
                found.error(
                    &root.place,
                    format!(
                        "expected `apiVersion: {}` and `kind: Cluster`",
                        file::API_VERSION
                    ),
                );
            }
            (api, kind) if is_k0s_config(api, kind) => sorted.configs.push(root),
            (api, kind) if is_near_k0s_config(api, kind) => found.error(
                &root.place,
                "expected `apiVersion: k0s.k0sproject.io/v1beta1` and `kind: ClusterConfig`",
            ),
            _ => manifests::read(root, &mut sorted.manifests, found),
        }
    }
    sorted
}

fn check_fleet(
    hosts: &[(Host, &YamlNode)],
    list: &YamlNode,
    complete: bool,
    found: &mut Diagnostics,
) {
    let mut seen: BTreeMap<String, &Place> = BTreeMap::new();
    for (host, node) in hosts {
        let mut identities = vec![format!("the host {}", host.name)];
        if !host.reset {
            identities.extend(
                host.hostname
                    .iter()
                    .map(|name| format!("the hostname {}", name.to_lowercase())),
            );
            let addresses = host.private_address.iter().flat_map(|pair| pair.split(','));
            identities.extend(addresses.map(|address| format!("the private address {address}")));
        }
        for identity in identities {
            if let Some(first) = seen.insert(identity.clone(), &node.place) {
                found.error(
                    &node.place,
                    format!(
                        "{identity} is listed twice; it is also on line {}",
                        first.line
                    ),
                );
            }
        }
        if host.role == Role::Single && hosts.len() > 1 {
            found.error(
                &node.place,
                "a `single` host must be the only host; make it a `controller+worker`",
            );
        }
    }
    let mut controllers = hosts
        .iter()
        .filter(|(host, _)| host.role.is_controller())
        .peekable();
    if complete && controllers.peek().is_none() {
        found.error(&list.place, "`spec.hosts` needs at least one controller");
    } else if complete && controllers.all(|(host, _)| host.reset) {
        found.error(
            &list.place,
            "`reset: true` cannot remove the last controller; `muster reset` takes a cluster down",
        );
    }
}

fn take_hosts(root: &mut YamlNode) -> Vec<YamlNode> {
    match root.get_mut("spec").and_then(|spec| spec.get_mut("hosts")) {
        Some(YamlNode {
            body: Body::List(hosts),
            ..
        }) => std::mem::take(hosts),
        _ => Vec::new(),
    }
}

pub fn build(
    sources: &[SourceText],
    documents: &[Document],
    variables: Variables,
    context: &LoadContext,
    found: &mut Diagnostics,
) -> Option<Cluster> {
    let sorted = sort(documents, found);
    let Some(document) = sorted.cluster else {
        if !found.has_errors() {
            let place = Place::file(sources.first().map_or("", |source| &source.name));
            found.error(
                &place,
                format!(
                    "no document has `apiVersion: {}` and `kind: Cluster`",
                    file::API_VERSION
                ),
            );
        }
        return None;
    };
    let mut root = groups::flatten(&document.root, found);
    // Hosts are read one by one, so that what they share is never in memory once for each.
    let entries = take_hosts(&mut root);
    let schema = file::schema();
    let conformed = shape::conform(&root, &schema, found);
    let raw = serde_json::from_value::<file::File>(conformed);
    let raw = raw
        .inspect_err(|e| found.error(&document.root.place, e.to_string()))
        .ok()?;
    let (metadata, spec) = (
        raw.metadata.unwrap_or_default(),
        raw.spec.unwrap_or_default(),
    );
    let raw_k0s = spec.k0s.unwrap_or_default();
    let at = root.at("spec");
    if entries.len() > MAX_HOSTS {
        found.error(
            &at.at("hosts").place,
            format!("more hosts than the limit of {MAX_HOSTS}"),
        );
        return None;
    }

    let pinned = raw_k0s
        .version
        .filter(|text| !text.is_empty())
        .and_then(|text| {
            text.parse::<Version>()
                .inspect_err(|e| found.error(&at.at("k0s").at("version").place, e.to_string()))
                .ok()
        });
    let version = context.version.clone().or(pinned);
    if !matches!(
        raw_k0s.version_channel.as_deref(),
        None | Some("" | "stable" | "latest")
    ) {
        found.error(
            &at.at("k0s").at("versionChannel").place,
            "`versionChannel` is `stable` or `latest`",
        );
    }

    let groups = spec.groups.unwrap_or_default();
    for group in groups.values().flatten() {
        host_flags::note_secrets(group, at);
    }

    let mut local = LocalFiles::new(document.source.directory());
    let mut hosts: Vec<(Host, &YamlNode)> = Vec::new();
    for (position, node) in entries.iter().enumerate() {
        let raw =
            serde_json::from_value::<Option<file::Host>>(shape::conform_host(node, &schema, found));
        let raw = raw
            .inspect_err(|error| found.error(&node.place, error.to_string()))
            .ok()?
            .unwrap_or_default();
        let id = HostId::at(position);
        if let Some(host) = host::build(id, raw, node, version.as_ref(), &mut local, found) {
            hosts.push((host, node));
        }
    }
    let mut raw_options = spec.options.unwrap_or_default();
    let (directory, options_at) = (document.source.directory(), at.at("options"));
    let raw_registries = raw_options.registries.take().unwrap_or_default();
    let registries = registries::build(
        raw_registries,
        directory,
        options_at.at("registries"),
        found,
    );
    let is_airgapped = raw_options.airgap == Some(true);
    if is_airgapped && version.is_none() {
        found.error(
            &options_at.at("airgap").place,
            "`airgap` needs `spec.k0s.version`",
        );
    }
    let mut registry_files = registries::RegistryFiles::new(&registries);
    for (host, node) in &mut hosts {
        registry_files.add_to(host, node, found);
        if is_airgapped {
            airgap::supply(host);
        }
    }
    check_fleet(&hosts, at.at("hosts"), hosts.len() == entries.len(), found);

    let mut everything: Vec<Value> = documents
        .iter()
        .map(|document| document.root.to_value())
        .collect();
    everything.extend(
        registries
            .values()
            .filter_map(|registry| Some(registry.ca.clone()?.into())),
    );
    let flagged = hosts
        .iter()
        .any(|(host, _)| host.flags.is_on("enable-dynamic-config"));
    let layers = Layers::new(at.below(&["k0s", "config"]), &sorted.configs, found);
    let k0s_config = layers.config();
    let (hosts, nodes): (Vec<Host>, Vec<&YamlNode>) = hosts.into_iter().unzip();
    let mut cluster = Cluster {
        name: metadata
            .name
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| "k0s-cluster".to_owned()),
        user: metadata
            .user
            .filter(|user| !user.is_empty())
            .unwrap_or_else(|| "admin".to_owned()),
        version: version.clone(),
        prerelease: raw_k0s.version_channel.as_deref() == Some("latest"),
        dynamic_config: flagged || raw_k0s.dynamic_config == Some(true),

        k0s_config,
        mistakes: Vec::new(),
        unset: Vec::new(),
        variable_values: Vec::new(),
        options: options::build(raw_options, options_at, &mut local, found),
        hosts,
        groups: groups.into_keys().collect(),
        manifests: sorted.manifests,
        directory: std::path::absolute(std::path::Path::new(".").join(document.source.directory()))
            .unwrap_or_default(),
        digest: Digest::of(Value::from(everything).to_string()),
    };

    for (host, node) in cluster.hosts.iter().zip(&nodes) {
        host_k0s_yaml::check(&cluster, host, node, found);
    }
    cluster.mistakes = mistakes::find(&cluster, &nodes, &layers, found);
    if found.has_errors() {
        for mistake in &cluster.mistakes {
            found.error(&mistake.place, &mistake.message);
        }
    }
    proxy::check(&cluster, &nodes, found);
    variables.remember_those_in_commands(&cluster);
    cluster.unset = variables.unset;
    cluster.variable_values = variables.values;
    Some(cluster)
}
