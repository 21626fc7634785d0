//! Who can read which Secret, and who trusts whom. Each process has the keys that it started with, and
//! each pod the CAs and the token that it was first given.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::api::index;
use super::host::{Host, PKI};
use super::world::World;
use crate::config::tree;
use crate::digest::Digest;
use crate::facts::x509::{fingerprints, public_keys};
use crate::host::HttpRequest;
use crate::k8s::kubeconfig::Kubeconfig;
use crate::pki::{self, Key};

pub const KUBELET_CONF: &str = "/var/lib/k0s/kubelet.conf";
/// How long a controller manager takes to hand out its CAs.
const PUBLISHING: Duration = Duration::from_secs(40);

type Cas = BTreeSet<Digest>;

/// What a controller has read.
pub struct Server {
    providers: Vec<Value>,
    pub ca: Cas,
    client_cas: Cas,
    etcd_ca: Cas,
    peer_cas: Cas,
    /// What it gives pods, in PEM.
    root_cas: String,
    /// The public key of its tokens, and those that it accepts.
    pub signer: String,
    verifiers: String,
}

/// What a kubelet or a pod has to reach the API with.
#[derive(Clone)]
pub struct Client {
    /// In PEM.
    pub trusted: String,
    trusted_keys: Cas,
    certified_by: Option<Cas>,
    token_by: Option<String>,
}

#[derive(Default)]
pub struct Trust {
    pub servers: BTreeMap<usize, Server>,
    pub kubelets: BTreeMap<usize, Client>,
    pub pods: BTreeMap<String, Client>,
    /// The provider that each is stored with.
    pub secrets: BTreeMap<String, Value>,
    published: String,
    /// The hosts that were off during a rotation.
    pub excused: BTreeSet<usize>,
    /// A Secret whose writes a webhook refuses.
    pub frozen: Option<&'static str>,
    /// One for which the API reports a write, and makes none.
    pub stuck: Option<&'static str>,
}

impl Host {
    fn pki(&self, name: &str) -> String {
        self.text(&format!("{PKI}/{name}")).unwrap_or_default()
    }

    /// The text of the file that an argument in k0s.yaml names, or else of `usual`.
    fn named(&self, pointer: &str, usual: &str) -> String {
        let config = tree::value(&self.text("/etc/k0s/k0s.yaml").unwrap()).unwrap();
        match config.pointer(pointer).and_then(Value::as_str) {
            Some(path) => self.text(path).unwrap_or_default(),
            None => self.pki(usual),
        }
    }

    fn providers(&self) -> Vec<Value> {
        let text = self.named("/spec/api/extraArgs/encryption-provider-config", "none");
        let file: Value = serde_json::from_str(&text).unwrap_or_default();
        let listed = file["resources"][0]["providers"].as_array().cloned();
        listed.unwrap_or(vec![json!({"identity": {}})])
    }

    fn server(&self) -> Server {
        let argv = &self.process.as_ref().unwrap().argv;
        let root = argv
            .iter()
            .find_map(|flag| flag.split_once("--root-ca-file="));
        Server {
            providers: self.providers(),
            ca: public_keys(&self.pki("ca.crt")),
            client_cas: public_keys(&self.named("/spec/api/extraArgs/client-ca-file", "ca.crt")),
            etcd_ca: public_keys(&self.pki("etcd/ca.crt")),
            peer_cas: public_keys(&self.named(
                "/spec/storage/etcd/extraArgs/peer-trusted-ca-file",
                "etcd/ca.crt",
            )),
            root_cas: root.map_or(self.pki("ca.crt"), |(_, path)| self.text(path).unwrap()),
            signer: Key::parse(&self.pki("sa.key"))
                .unwrap()
                .public_pem()
                .unwrap(),
            verifiers: self.pki("sa.pub"),
        }
    }
}

impl Client {
    fn new(trusted: String) -> Self {
        Self {
            trusted_keys: public_keys(&trusted),
            trusted,
            certified_by: None,
            token_by: None,
        }
    }

    fn can_call(&self, server: &Server) -> bool {
        server.ca.is_subset(&self.trusted_keys)
            && self
                .certified_by
                .as_ref()
                .is_none_or(|ca| ca.is_subset(&server.client_cas))
            && self
                .token_by
                .as_ref()
                .is_none_or(|key| server.verifiers.contains(key))
    }

    /// Whether it has these very certificates, with their dates.
    pub fn has(&self, pem: &str) -> bool {
        fingerprints(pem).is_subset(&fingerprints(&self.trusted))
    }
}

/// How a value that is stored with `provider` begins.
fn prefix(provider: &Value) -> String {
    match provider["secretbox"]["keys"][0]["name"].as_str() {
        Some(name) => format!("k8s:enc:secretbox:v1:{name}:"),
        None => "k8s\0".to_owned(),
    }
}

impl World {
    /// Gives the first host real CAs, and has the world follow the keys from now on.
    pub fn follow_keys(&mut self) {
        let validity = pki::validity(0, Duration::from_secs(1000 * 86_400)).unwrap();
        let host = &mut self.hosts[0];
        for name in ["ca", "etcd/ca"] {
            let (certificate, key) = pki::replace(include_str!("ca.crt"), validity).unwrap();
            host.write(&format!("{PKI}/{name}.crt"), &certificate, 0o644);
            host.write(&format!("{PKI}/{name}.key"), &key.pem, 0o640);
        }
        let key = Key::new().unwrap();
        host.write(&format!("{PKI}/sa.pub"), &key.public_pem().unwrap(), 0o644);
        host.write(&format!("{PKI}/sa.key"), &key.pem, 0o640);
        self.trust = Some(Trust::default());
    }

    /// Call when k0s has started on a host. `has_joined` says that it has just got its certificates.
    pub fn load_keys(&mut self, i: usize, has_joined: bool) {
        let (Some(trust), host) = (&mut self.trust, &self.hosts[i]) else {
            return;
        };
        if self.members.contains(&i) {
            let server = host.server();
            trust
                .secrets
                .entry("old".to_owned())
                .or_insert(server.providers[0].clone());
            if trust.published.is_empty() {
                trust.published.clone_from(&server.root_cas);
            }
            trust.servers.insert(i, server);
        } else if let Ok(text) = host.text(KUBELET_CONF) {
            let mut kubelet = Client::new(Kubeconfig::parse(&text).authority().unwrap());
            // Its certificate is put aside and brought back with the kubeconfig, whose first CA it is from.
            let first = kubelet
                .trusted
                .split_inclusive("END CERTIFICATE-----")
                .next();
            kubelet.certified_by = first.map(public_keys);
            trust.kubelets.insert(i, kubelet);
            if has_joined {
                trust.excused.remove(&i);
            }
        }
        self.judge_keys();
    }

    /// Gives new pods their credentials, and has the first controller that is up publish its CAs.
    pub fn hand_out_credentials(&mut self) {
        let leader = self
            .members
            .iter()
            .copied()
            .find(|i| self.hosts[*i].is_up());
        let (Some(trust), Some(leader)) = (&mut self.trust, leader) else {
            return;
        };
        let server = &trust.servers[&leader];
        if self.hosts[leader]
            .process
            .as_ref()
            .unwrap()
            .started
            .elapsed()
            > PUBLISHING
        {
            trust.published.clone_from(&server.root_cas);
        }
        trust
            .pods
            .retain(|name, _| self.pods.get(name).is_some_and(|pod| pod.gone_at.is_none()));
        for (name, pod) in &self.pods {
            if !pod.app.is_empty() && pod.gone_at.is_none() && !trust.pods.contains_key(name) {
                let mut client = Client::new(trust.published.clone());
                client.token_by = Some(server.signer.clone());
                trust.pods.insert(name.clone(), client);
            }
        }
    }

    /// Each API server writes a Secret, and then everything has to work with each of them.
    pub fn judge_keys(&mut self) {
        let Some(mut trust) = self.trust.take() else {
            return;
        };
        trust.servers.retain(|i, _| self.members.contains(i));
        for (i, server) in &trust.servers {
            trust
                .secrets
                .insert(format!("by{i}"), server.providers[0].clone());
        }
        let is_judged = |i: usize| !trust.excused.contains(&i);
        for (i, server) in &trust.servers {
            let reads_all =
                |providers: &[Value]| trust.secrets.values().all(|own| providers.contains(own));
            self.require(
                reads_all(&server.providers),
                "an API server cannot read a Secret",
            );
            self.require(
                reads_all(&self.hosts[*i].providers()),
                "a controller's disk lacks the key of a Secret",
            );
            let mut peers = trust.servers.values();
            self.require(
                peers.all(|peer| peer.etcd_ca.is_subset(&server.peer_cas)),
                "an etcd member turns a peer away",
            );
            let mut kubelets = trust.kubelets.iter().filter(|(i, _)| is_judged(**i));
            self.require(
                kubelets.all(|(_, kubelet)| kubelet.can_call(server)),
                "a kubelet is cut off",
            );
            let is_cut_off = trust.pods.iter().any(|(name, client)| {
                let pod = self
                    .pods
                    .get(name)
                    .filter(|pod| pod.gone_at.is_none() && !pod.node.is_empty());
                pod.is_some_and(|pod| is_judged(index(&pod.node))) && !client.can_call(server)
            });
            self.require(!is_cut_off, "a pod is cut off");
        }
        self.trust = Some(trust);
    }

    /// What the API server of `host`, or its etcd member, says of Secrets and CAs.
    pub fn serve_keys(&mut self, host: usize, request: &HttpRequest) -> Option<(u16, Value)> {
        let trust = self.trust.as_mut()?;
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let in_default = |name: &str| json!({"name": name, "namespace": "default"});
        let items = match &path.split('/').skip(1).collect::<Vec<_>>()[..] {
            ["v3", "kv", "range"] => {
                let pairs = trust.secrets.iter().map(|(name, provider)| {
                    json!({"key": BASE64_STANDARD.encode(name), "value": BASE64_STANDARD.encode(prefix(provider))})
                });
                return Some((200, json!({"kvs": pairs.collect::<Value>()})));
            }
            [.., "secrets", name] if trust.frozen == Some(name) => {
                return Some((400, json!({"message": "denied"})));
            }
            [.., "secrets", name] => {
                if trust.stuck != Some(name) {
                    trust.secrets.insert(
                        (*name).to_owned(),
                        trust.servers[&host].providers[0].clone(),
                    );
                }
                return Some((200, json!({})));
            }
            [.., "secrets"] if query.contains("service-account-token") => json!([]),
            [.., "secrets"] => trust
                .secrets
                .keys()
                .map(|name| json!({"metadata": in_default(name)}))
                .collect(),
            ["api", "v1", "namespaces"] => json!([{"metadata": {"name": "default"}}]),
            [.., "configmaps"] if query.contains("kube-root-ca.crt") => {
                json!([{"metadata": in_default("kube-root-ca.crt"), "data": {"ca.crt": trust.published}}])
            }
            [.., "extension-apiserver-authentication"] => return Some((200, json!({}))),
            _ => return None,
        };
        Some((200, json!({"items": items})))
    }
}
