//! A saved plan: the plan as it was reviewed, and fingerprints of all that it rested on. It holds
//! no secret, so applying it means planning again and finding that nothing has moved.

use std::collections::{BTreeMap, BTreeSet};

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::reason::differing_keys;
use super::reviewed::Reviewed;
use super::{Consents, Intent, Plan};
use crate::config::{Cluster, HostName, PreflightCheck};
use crate::digest::Digest;
use crate::facts::{HostFacts, Observed};
use crate::k0s::Version;
use crate::k8s::resources::WorkloadId;
use crate::mask;

const FORMAT: u32 = 1;

/// The command line that made the plan.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Invocation {
    pub config: Vec<String>,
    pub hosts: Vec<String>,
    pub k0s_version: Option<Version>,
    pub no_drain: bool,
    /// Whether pods stay through a change that they are safe from. A plan without it shows full drains.
    #[serde(default)]
    pub leaves_pods: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skip_preflight: Vec<PreflightCheck>,
    pub intent: Intent,
    #[serde(default, skip_serializing_if = "Consents::is_empty")]
    pub allow: Consents,
    /// Absent where the file decides.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_timeout: Option<Duration>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_wait: bool,
}

/// The content of the file that `plan --out` writes.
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

/// Why a file cannot be applied as a saved plan.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("it is not a saved plan: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("it has format version {0}, and this muster reads version {FORMAT}")]
    Newer(Value),
}

/// What a plan takes from a host. Clocks, free space and renewed certificates are left out.
fn state(facts: &HostFacts) -> Value {
    let pki = format!("{}/pki/", facts.paths.data_dir);
    let own = facts
        .files
        .iter()
        .filter(|(path, _)| !path.starts_with(&pki));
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
        facts.ca().map(|ca| Digest::of(ca.trim_ascii()))
    ])
}

fn masked(plan: &Value) -> Value {
    let text = mask::without_credentials(&format!("{plan:#}"));
    serde_json::from_str(&text).expect("masking leaves JSON whole")
}

fn fingerprint(salt: &str, value: Value) -> Digest {
    Digest::of(format!("{salt}{value}"))
}

impl Saved {
    pub fn new(
        invocation: Invocation,
        salt: String,
        cluster: &Cluster,
        observed: &Observed,
        plan: &Plan,
    ) -> Self {
        let mut local_files = BTreeMap::new();
        for (path, file) in &observed.local.files {
            // Relative to the config, so that a checkout in another directory is the same.
            let name = path.strip_prefix(&cluster.directory).unwrap_or(path);
            local_files.insert(
                name.display().to_string(),
                fingerprint(&salt, json!(file.digest)),
            );
        }
        let mut hosts = BTreeMap::new();
        for (id, facts) in observed
            .reached()
            .filter(|(id, _)| observed.is_selected(*id) && !cluster[*id].maintenance)
        {
            hosts.insert(cluster[id].name.clone(), fingerprint(&salt, state(facts)));
        }
        Self {
            format_version: FORMAT,
            invocation,
            config: fingerprint(&salt, json!(cluster.digest)),
            local_files,
            hosts,
            plan: masked(&json!(plan)),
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
        let saved: Self = serde_json::from_value(value)?;
        Reviewed::deserialize(&saved.plan)?;
        Ok(Self {
            plan: masked(&saved.plan),
            ..saved
        })
    }

    fn reviewed(&self) -> Reviewed {
        Reviewed::deserialize(&self.plan).expect("it was checked when it was read")
    }

    /// The workloads that it shows may be interrupted; `None` if it binds none.
    pub fn interruptions(&self) -> Option<BTreeSet<WorkloadId>> {
        self.reviewed().interruptions()
    }

    fn again(&self, cluster: &Cluster, observed: &Observed, plan: &Plan) -> Self {
        Self::new(
            self.invocation.clone(),
            self.salt.clone(),
            cluster,
            observed,
            plan,
        )
    }

    fn moved_locally(&self, now: &Self) -> Vec<String> {
        let mut moved = Vec::new();
        if now.config != self.config {
            moved.push("the config has changed".to_owned());
        }
        for path in differing_keys(&self.local_files, &now.local_files) {
            moved.push(format!("the local file {path} has changed"));
        }
        moved
    }

    /// What is no longer as it was when the plan was made.
    pub fn moved(&self, cluster: &Cluster, observed: &Observed, plan: &Plan) -> Vec<String> {
        let now = self.again(cluster, observed, plan);
        let mut moved = self.moved_locally(&now);
        for host in differing_keys(&self.hosts, &now.hosts) {
            moved.push(format!("host {host} has changed"));
        }
        if moved.is_empty() {
            moved = self.reviewed().differences(&now.reviewed());
        }
        moved
    }

    /// What a later round would do that the saved plan did not show.
    pub fn exceeded_by(&self, cluster: &Cluster, observed: &Observed, plan: &Plan) -> Vec<String> {
        let now = self.again(cluster, observed, plan);
        [
            self.moved_locally(&now),
            self.reviewed().excess(&now.reviewed()),
        ]
        .concat()
    }
}
