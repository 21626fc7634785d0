//! Objects of any kind: finding their place in the API, applying them, and the inventory of those
//! that muster applied. Only the inventory says what is ours; labels and annotations get copied to
//! children, so they never do.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{Api, ApiError, encode};

const INVENTORY: &str = "/api/v1/namespaces/kube-system/configmaps/muster-inventory";
const STRATEGY_KEYS: [&str; 2] = ["muster/delete-strategy", "kapp.k14s.io/delete-strategy"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectId {
    pub api_version: String,
    pub kind: String,
    /// Empty for an object outside namespaces.
    pub namespace: String,
    pub name: String,
}

impl ObjectId {
    pub fn of(object: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (namespace, name) = (
            text(&object["metadata"]["namespace"]),
            text(&object["metadata"]["name"]),
        );
        Self {
            api_version: text(&object["apiVersion"]),
            kind: text(&object["kind"]),
            namespace,
            name,
        }
    }

    pub fn group(&self) -> &str {
        self.api_version
            .split_once('/')
            .map_or("", |(group, _)| group)
    }

    /// The same for every API version of one object.
    pub fn key(&self) -> (String, String, String, String) {
        (
            self.group().to_owned(),
            self.kind.clone(),
            self.namespace.clone(),
            self.name.clone(),
        )
    }

    /// Its place in the order of creation: what others need comes first, and what could get in
    /// their way last.
    pub fn rank(&self) -> u8 {
        match self.kind.as_str() {
            "Namespace" | "CustomResourceDefinition" => 0,
            "ServiceAccount" | "ClusterRole" | "Role" | "PriorityClass" | "StorageClass"
            | "ResourceQuota" | "LimitRange" => 1,
            "ClusterRoleBinding"
            | "RoleBinding"
            | "Secret"
            | "ConfigMap"
            | "PersistentVolume"
            | "PersistentVolumeClaim" => 2,
            "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" | "APIService" => 5,
            _ if !self.group().contains('.') || self.group().ends_with(".k8s.io") => 3,
            _ => 4,
        }
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}{}{}",
            self.kind,
            self.namespace,
            if self.namespace.is_empty() { "" } else { "/" },
            self.name
        )
    }
}

pub fn is_orphan(object: &Value) -> bool {
    STRATEGY_KEYS
        .iter()
        .any(|key| object["metadata"]["annotations"][key] == "orphan")
}

pub fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap_or_default()
}

/// Each object that muster applied, with the UID it had.
pub type Inventory = BTreeMap<ObjectId, String>;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Resource {
    name: String,
    kind: String,
    namespaced: bool,
    verbs: BTreeSet<String>,
}

fn prefix(api_version: &str) -> String {
    format!(
        "/api{}/{api_version}",
        if api_version.contains('/') { "s" } else { "" }
    )
}

/// The API with what discovery has found so far.
pub struct Objects<'a> {
    pub api: &'a Api,
    known: Mutex<BTreeMap<String, Vec<Resource>>>,
}

impl<'a> Objects<'a> {
    pub fn new(api: &'a Api) -> Self {
        Self {
            api,
            known: Mutex::default(),
        }
    }

    async fn discover(&self, api_version: &str) -> Result<Vec<Resource>, ApiError> {
        let listing: Value = self
            .api
            .get(&prefix(api_version))
            .await?
            .unwrap_or_default();
        let resources: Vec<Resource> = Vec::deserialize(&listing["resources"]).unwrap_or_default();
        Ok(resources
            .into_iter()
            .filter(|resource| !resource.name.contains('/'))
            .collect())
    }

    /// The object's ID with its namespace settled, and its path; `None` while its kind is not served.
    pub async fn locate(&self, id: &ObjectId) -> Result<Option<(ObjectId, String)>, ApiError> {
        let mut known = self.known.lock().await;
        let find = |resources: &Vec<Resource>| {
            resources
                .iter()
                .find(|resource| resource.kind == id.kind)
                .cloned()
        };
        if known.get(&id.api_version).and_then(find).is_none() {
            known.insert(
                id.api_version.clone(),
                self.discover(&id.api_version).await?,
            );
        }
        Ok(find(&known[&id.api_version]).map(|resource| {
            let namespace = match (resource.namespaced, id.namespace.as_str()) {
                (false, _) => "",
                (true, "") => "default",
                (true, named) => named,
            };
            let scope = if resource.namespaced {
                format!("/namespaces/{}", encode(namespace))
            } else {
                String::new()
            };
            let path = format!(
                "{}{scope}/{}/{}",
                prefix(&id.api_version),
                resource.name,
                encode(&id.name)
            );
            (
                ObjectId {
                    namespace: namespace.to_owned(),
                    ..id.clone()
                },
                path,
            )
        }))
    }

    async fn patch(&self, path: &str, query: &str, object: &Value) -> Result<Value, ApiError> {
        let path = format!("{path}?fieldManager=muster&force=true{query}");
        self.api
            .call(
                "PATCH",
                &path,
                Some(("application/apply-patch+yaml", object)),
            )
            .await
    }

    /// Applies server-side, and returns the object as it is then.
    pub async fn apply(&self, path: &str, object: &Value) -> Result<Value, ApiError> {
        self.patch(path, "", object).await
    }

    /// What `apply` would return. Nothing is stored.
    pub async fn preview(&self, path: &str, object: &Value) -> Result<Value, ApiError> {
        self.patch(path, "&dryRun=All", object).await
    }

    pub async fn inventory(&self) -> Result<Inventory, ApiError> {
        let Some(map) = self.api.get::<Value>(INVENTORY).await? else {
            return Ok(Inventory::new());
        };
        let unreadable = |cause: String| ApiError::Unreadable {
            path: INVENTORY.to_owned(),
            cause,
        };
        if map["data"]["formatVersion"] != "1" {
            return Err(unreadable("a newer muster wrote it".to_owned()));
        }
        let entries = serde_json::from_str::<Vec<(ObjectId, String)>>(
            map["data"]["objects"].as_str().unwrap_or_default(),
        );
        Ok(entries
            .map_err(|e| unreadable(e.to_string()))?
            .into_iter()
            .collect())
    }

    pub async fn store_inventory(&self, inventory: &Inventory) -> Result<(), ApiError> {
        if inventory.is_empty() {
            return self.api.delete(INVENTORY, None).await;
        }
        let data =
            json!({"formatVersion": "1", "objects": json!(Vec::from_iter(inventory)).to_string()});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "muster-inventory"}, "data": data});
        self.apply(INVENTORY, &map).await.map(drop)
    }

    async fn orphans_in(&self, api_version: &str) -> Result<Vec<Value>, ApiError> {
        let mut orphans = Vec::new();
        for resource in self.discover(api_version).await? {
            if resource.verbs.contains("list")
                && resource.verbs.contains("patch")
                && resource.kind != "Event"
            {
                let items: Vec<Value> = self
                    .api
                    .list(&format!("{}/{}", prefix(api_version), resource.name), "")
                    .await?;
                orphans.extend(items.into_iter().filter(is_orphan).map(|mut item| {
                    (item["apiVersion"], item["kind"]) =
                        (api_version.into(), resource.kind.clone().into());
                    item
                }));
            }
        }
        Ok(orphans)
    }

    /// Every object in the cluster that is annotated to be kept.
    pub async fn orphans(&self) -> Result<Vec<Value>, ApiError> {
        let groups: Value = self.api.call("GET", "/apis", None).await?;
        let groups = groups["groups"].as_array().into_iter().flatten();
        // The metrics APIs store nothing, and are down whenever their pod is.
        let versions = groups
            .filter_map(|group| group["preferredVersion"]["groupVersion"].as_str())
            .filter(|v| !v.contains("metrics.k8s.io/"));
        let found = stream::iter(versions.chain(["v1"]))
            .map(|version| self.orphans_in(version))
            .buffered(4);
        found.try_concat().await
    }
}
