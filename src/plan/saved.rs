//! A saved plan: the plan as it was reviewed, and fingerprints of all that it rested on. It holds
//! no secret, so applying it means planning again and finding that nothing has moved.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Intent, Plan};
use crate::config::{Cluster, HostName};
use crate::digest::Digest;
use crate::k0s::Version;
use crate::observe::{Facts, Survey};

const FORMAT: u32 = 1;

/// The command line that made the plan.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Invocation {
    pub config: Vec<String>,
    pub hosts: Vec<String>,
    pub k0s_version: Option<Version>,
    pub no_drain: bool,
    pub intent: Intent,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Saved {
    format_version: u32,
    pub invocation: Invocation,
    /// Goes into every fingerprint, so that none can be looked up or compared across plans.
    salt: String,
    config: Digest,
    local_files: BTreeMap<String, Digest>,
    hosts: BTreeMap<HostName, Digest>,
    plan: Value,
}

#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("it is not a saved plan: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("it has format version {0}, and this muster reads version {FORMAT}")]
    Newer(Value),
}

/// What a plan takes from a host. Clocks, free space and renewed certificates are left out.
fn state(facts: &Facts) -> Value {
    let own = facts
        .files
        .iter()
        .filter(|(path, _)| !path.starts_with(&format!("{}/pki/", facts.site.data_dir)));
    let files: Vec<Value> = own
        .map(|(path, file)| json!([path, file.digest, file.mode, file.user, file.group]))
        .collect();
    let process = facts.process.as_ref().map(|process| &process.instance);
    json!([
        files,
        process,
        facts.drop_ins,
        facts.environment_files,
        facts.enabled,
        facts.cluster_id()
    ])
}

impl Saved {
    pub fn new(
        invocation: Invocation,
        salt: String,
        cluster: &Cluster,
        survey: &Survey,
        plan: &Plan,
    ) -> Self {
        let print = |value: Value| Digest::of(format!("{salt}{value}"));
        // Relative to the config, so that a checkout in another directory is the same.
        let name = |path: &std::path::Path| {
            path.strip_prefix(&cluster.directory)
                .unwrap_or(path)
                .display()
                .to_string()
        };
        let selected = survey.seen().filter(|(i, _)| survey.selected[*i]);
        Self {
            format_version: FORMAT,
            invocation,
            config: print(json!(cluster.digest)),
            local_files: survey
                .local
                .files
                .iter()
                .map(|(path, file)| (name(path), print(json!(file.digest))))
                .collect(),
            hosts: selected
                .map(|(i, facts)| (cluster.hosts[i].name.clone(), print(state(facts))))
                .collect(),
            plan: json!(plan),
            salt,
        }
    }

    pub fn parse(text: &str) -> Result<Self, Unusable> {
        let value: Value = serde_json::from_str(text)?;
        if value["formatVersion"]
            .as_u64()
            .is_some_and(|version| version > FORMAT.into())
        {
            return Err(Unusable::Newer(value["formatVersion"].clone()));
        }
        Ok(serde_json::from_value(value)?)
    }

    /// What is no longer as it was when the plan was made.
    pub fn moved(&self, cluster: &Cluster, survey: &Survey, plan: &Plan) -> Vec<String> {
        fn changed<'a, K: Ord, V: PartialEq>(
            old: &'a BTreeMap<K, V>,
            new: &'a BTreeMap<K, V>,
        ) -> impl Iterator<Item = &'a K> {
            old.keys()
                .chain(new.keys().filter(|key| !old.contains_key(key)))
                .filter(|key| old.get(key) != new.get(key))
        }
        let now = Self::new(
            self.invocation.clone(),
            self.salt.clone(),
            cluster,
            survey,
            plan,
        );
        let mut moved: Vec<String> = Vec::from_iter(
            (now.config != self.config).then(|| "the config has changed".to_owned()),
        );
        moved.extend(
            changed(&self.local_files, &now.local_files)
                .map(|path| format!("the local file {path} has changed")),
        );
        moved.extend(
            changed(&self.hosts, &now.hosts).map(|host| format!("host {host} has changed")),
        );
        if moved.is_empty() {
            moved.extend(
                changed(&steps(&self.plan), &steps(&now.plan))
                    .map(|what| format!("the plan for {what} is no longer the same")),
            );
        }
        moved
    }
}

/// What a reviewer agreed to for each host and object. The order may follow etcd's leader.
fn steps(plan: &Value) -> BTreeMap<String, Value> {
    let list = |key: &str| plan[key].as_array().into_iter().flatten();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let on_node = |host: &Value| {
        host["changes"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|change| change["kind"] == "node")
            .map(|change| json!([change["subject"], change["to"]]))
            .collect::<Value>()
    };
    let hosts = list("hosts").map(|host| {
        (
            format!("host {}", text(&host["name"])),
            json!([
                host["action"],
                host["drain"],
                host["version"],
                on_node(host)
            ]),
        )
    });
    let objects = list("objects").map(|object| {
        (
            format!(
                "{} {}/{}",
                text(&object["kind"]),
                text(&object["namespace"]),
                text(&object["name"])
            ),
            object["action"].clone(),
        )
    });
    hosts.chain(objects).collect()
}
