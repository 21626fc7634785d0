//! Objects of any kind: finding their place in the API, applying them, and the inventory of those
//! that muster applied. Only the inventory says what is ours; labels and annotations get copied to
//! children, so they never do.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{Api, ApiError, encode, get, with_body};
use crate::facts::objects::{Inventory, ObjectId, is_orphan};

const INVENTORY: &str = "/api/v1/namespaces/kube-system/configmaps/muster-inventory";
const INVENTORY_FORMAT: u32 = 1;

/// One kind, as discovery lists it.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Resource {
    name: String,
    kind: String,
    namespaced: bool,
    verbs: BTreeSet<String>,
}

/// An object's ID with its namespace settled, and its path.
pub struct Location {
    pub id: ObjectId,
    pub path: String,
}

fn prefix(api_version: &str) -> String {
    if api_version.contains('/') {
        format!("/apis/{api_version}")
    } else {
        format!("/api/{api_version}")
    }
}

impl Resource {
    fn locate(&self, id: &ObjectId) -> Location {
        let mut id = id.clone();
        let mut path = prefix(&id.api_version);
        if self.namespaced {
            if id.namespace.is_empty() {
                id.namespace = "default".to_owned();
            }
            path += &format!("/namespaces/{}", encode(&id.namespace));
        } else {
            id.namespace.clear();
        }
        path += &format!("/{}/{}", self.name, encode(&id.name));
        Location { id, path }
    }

    fn can_be_kept(&self) -> bool {
        self.verbs.contains("list") && self.verbs.contains("patch") && self.kind != "Event"
    }
}

fn parse_inventory(map: &Value) -> Result<Inventory, ApiError> {
    let version = map["data"]["formatVersion"]
        .as_str()
        .and_then(|text| text.parse::<u32>().ok());
    match version {
        Some(INVENTORY_FORMAT) => {}
        Some(version) if version > INVENTORY_FORMAT => return Err(ApiError::NewerInventory),
        _ => {
            return Err(ApiError::DamagedInventory(
                "it has no format version".to_owned(),
            ));
        }
    }
    match serde_json::from_str::<Vec<(ObjectId, String)>>(
        map["data"]["objects"].as_str().unwrap_or_default(),
    ) {
        Ok(entries) => Ok(entries.into_iter().collect()),
        Err(error) => Err(ApiError::DamagedInventory(error.to_string())),
    }
}

/// The API with what discovery has found so far.
pub struct Objects<'a> {
    pub api: &'a Api,
    /// A failure is kept too, so that a group that is down is waited for once.
    discovered: Mutex<BTreeMap<String, Result<Vec<Resource>, ApiError>>>,
}

impl<'a> Objects<'a> {
    pub fn new(api: &'a Api) -> Self {
        Self {
            api,
            discovered: Mutex::default(),
        }
    }

    async fn discover(&self, api_version: &str) -> Result<Vec<Resource>, ApiError> {
        let listing: Value = match self.api.get(&prefix(api_version)).await {
            Err(ApiError::Refused { status, message }) => {
                return Err(ApiError::Refused {
                    status,
                    message: format!("the API {api_version}: {message}"),
                });
            }
            listing => listing?.unwrap_or_default(),
        };
        let mut resources: Vec<Resource> =
            Vec::deserialize(&listing["resources"]).unwrap_or_default();
        resources.retain(|resource| !resource.name.contains('/'));
        Ok(resources)
    }

    /// `None` while the object's kind is not served.
    pub async fn locate(&self, id: &ObjectId) -> Result<Option<Location>, ApiError> {
        let mut discovered = self.discovered.lock().await;
        let is_settled = match discovered.get(&id.api_version) {
            Some(Ok(resources)) => resources.iter().any(|resource| resource.kind == id.kind),
            Some(Err(_)) => true,
            None => false,
        };
        if !is_settled {
            discovered.insert(id.api_version.clone(), self.discover(&id.api_version).await);
        }
        let resources = discovered[&id.api_version].as_ref().map_err(Clone::clone)?;
        Ok(resources
            .iter()
            .find(|resource| resource.kind == id.kind)
            .map(|resource| resource.locate(id)))
    }

    async fn patch(&self, path: &str, query: &str, object: &Value) -> Result<Value, ApiError> {
        let path = format!("{path}?fieldManager=muster&force=true{query}");
        self.api
            .call(with_body(
                Method::PATCH,
                &path,
                "application/apply-patch+yaml",
                object,
            ))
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

    pub async fn has_namespace(&self, name: &str) -> Result<bool, ApiError> {
        Ok(self
            .api
            .get::<Value>(&format!("/api/v1/namespaces/{}", encode(name)))
            .await?
            .is_some())
    }

    pub async fn inventory(&self) -> Result<Option<Inventory>, ApiError> {
        self.api
            .get::<Value>(INVENTORY)
            .await?
            .as_ref()
            .map(parse_inventory)
            .transpose()
    }

    pub async fn store_inventory(&self, inventory: &Inventory) -> Result<(), ApiError> {
        if inventory.is_empty() {
            return self.api.delete(INVENTORY, None).await;
        }
        let objects = json!(Vec::from_iter(inventory)).to_string();
        let map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "muster-inventory"},
            "data": {"formatVersion": INVENTORY_FORMAT.to_string(), "objects": objects},
        });
        self.apply(INVENTORY, &map).await.map(drop)
    }

    async fn orphans_in(&self, api_version: &str) -> Result<Vec<Value>, ApiError> {
        let mut orphans = Vec::new();
        for resource in self
            .discover(api_version)
            .await?
            .into_iter()
            .filter(Resource::can_be_kept)
        {
            let items: Vec<Value> = self
                .api
                .list(&format!("{}/{}", prefix(api_version), resource.name), "")
                .await?;
            for mut item in items.into_iter().filter(is_orphan) {
                item["apiVersion"] = api_version.into();
                item["kind"] = resource.kind.as_str().into();
                orphans.push(item);
            }
        }
        Ok(orphans)
    }

    /// Every object in the cluster that is annotated to be kept.
    pub async fn orphans(&self) -> Result<Vec<Value>, ApiError> {
        let listing: Value = self.api.call(get("/apis")).await?;
        let groups = listing["groups"].as_array().into_iter().flatten();
        let mut versions: Vec<&str> = groups
            .filter_map(|group| group["preferredVersion"]["groupVersion"].as_str())
            .collect();
        // The metrics APIs store nothing, and are down whenever their pod is.
        versions.retain(|version| !version.contains("metrics.k8s.io/"));
        versions.push("v1");
        stream::iter(versions)
            .map(|version| self.orphans_in(version))
            .buffered(4)
            .try_concat()
            .await
    }
}
