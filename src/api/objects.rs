//! Objects of any kind: finding their place in the API, applying them, and the inventory of those
//! that muster applied. Only the inventory says what is ours; labels and annotations get copied to
//! children, so they never do.

use std::collections::{BTreeMap, BTreeSet};

use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{Api, ApiError, JSON, Page, encode, get, with_body};
use crate::facts::objects::{Inventory, InventoryEntry, Provenance};
use crate::k8s::objects::{MANAGER, ObjectId, uid};

const INVENTORY: &str = "/api/v1/namespaces/kube-system/configmaps/muster-inventory";
const INVENTORY_FORMAT: u32 = 1;

/// One kind, as discovery lists it.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Resource {
    pub name: String,
    pub kind: String,
    namespaced: bool,
    pub verbs: BTreeSet<String>,
}

/// An object's ID with its namespace settled, and its path.
pub struct Location {
    pub id: ObjectId,
    pub path: String,
    /// The path that lists its kind in its namespace.
    pub collection: String,
    /// The path that lists its kind in all namespaces.
    pub kind: String,
}

pub(super) fn prefix(api_version: &str) -> String {
    if api_version.contains('/') {
        format!("/apis/{api_version}")
    } else {
        format!("/api/{api_version}")
    }
}

impl Resource {
    fn locate(&self, id: &ObjectId) -> Location {
        let mut id = id.clone();
        let api = prefix(&id.api_version);
        let kind = format!("{api}/{}", self.name);
        let mut collection = kind.clone();
        if self.namespaced {
            if id.namespace.is_empty() {
                id.namespace = "default".to_owned();
            }
            collection = format!("{api}/namespaces/{}/{}", encode(&id.namespace), self.name);
        } else {
            id.namespace.clear();
        }
        Location {
            path: format!("{collection}/{}", encode(&id.name)),
            id,
            collection,
            kind,
        }
    }
}

/// The keys of the inventory that list the objects of each origin. Either may be missing.
const ORIGINS: [(&str, Provenance); 2] = [
    ("created", Provenance::Created),
    ("adopted", Provenance::Adopted),
];

fn parse_list<T: serde::de::DeserializeOwned>(text: &Value) -> Result<Vec<T>, ApiError> {
    serde_json::from_str(text.as_str().unwrap_or_default())
        .map_err(|error| ApiError::DamagedInventory(error.to_string()))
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
    let entries: Vec<(ObjectId, String)> = parse_list(&map["data"]["objects"])?;
    let listings = entries.into_iter().map(|(id, uid)| {
        (
            id,
            InventoryEntry {
                uid,
                origin: Provenance::Unknown,
            },
        )
    });
    let mut inventory: Inventory = listings.collect();
    for (key, origin) in ORIGINS
        .into_iter()
        .filter(|(key, _)| !map["data"][key].is_null())
    {
        for id in parse_list::<ObjectId>(&map["data"][key])? {
            inventory
                .entry(id)
                .and_modify(|listing| listing.origin = origin);
        }
    }
    Ok(inventory)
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

    pub(super) async fn discover(&self, api_version: &str) -> Result<Vec<Resource>, ApiError> {
        let listing = self.api.get::<Value>(&prefix(api_version)).await;
        let listing = listing.map_err(|error| error.about(&format!("the API {api_version}")))?;
        let listing = listing.unwrap_or_default();
        let listed = Option::<Vec<Resource>>::deserialize(&listing["resources"]);
        let listed = listed.map_err(|error| ApiError::Unreadable {
            path: prefix(api_version),
            cause: error.to_string(),
        })?;
        let mut resources = listed.unwrap_or_default();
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
        let path = format!("{path}?fieldManager={MANAGER}&force=true{query}");
        let request = with_body(Method::PATCH, &path, "application/apply-patch+yaml", object);
        self.api.call(request).await
    }

    /// Applies server-side, and returns the object as it is then.
    pub async fn apply(&self, path: &str, object: &Value) -> Result<Value, ApiError> {
        self.patch(path, "", object).await
    }

    /// What `apply` would return. Nothing is stored.
    pub async fn preview(&self, path: &str, object: &Value) -> Result<Value, ApiError> {
        self.patch(path, "&dryRun=All", object).await
    }

    /// Creates the object that `path` names.
    pub async fn create(&self, path: &str, object: &Value) -> Result<Value, ApiError> {
        let (collection, _name) = path.rsplit_once('/').unwrap_or_default();
        let path = format!("{collection}?fieldManager={MANAGER}-rebuild");
        self.api
            .call(with_body(Method::POST, &path, JSON, object))
            .await
    }

    /// `None` if there is no such object, or no such kind.
    pub async fn get(&self, id: &ObjectId) -> Result<Option<Value>, ApiError> {
        match self.locate(id).await? {
            Some(location) => self.api.get(&location.path).await,
            None => Ok(None),
        }
    }

    /// The first `limit` objects of a collection, each with the kind of `like`, which a list omits.
    pub async fn first_of(
        &self,
        collection: &str,
        like: &ObjectId,
        limit: usize,
    ) -> Result<Vec<Value>, ApiError> {
        let request = get(&format!("{collection}?limit={limit}"));
        let page: Page<Value> = self.api.call(request).await?;
        let mut objects = page.items.unwrap_or_default();
        for object in objects.iter_mut().filter_map(Value::as_object_mut) {
            object.insert("apiVersion".to_owned(), like.api_version.as_str().into());
            object.insert("kind".to_owned(), like.kind.as_str().into());
        }
        Ok(objects)
    }

    /// What tells this cluster from one that was built in its place.
    pub async fn cluster_uid(&self) -> Result<String, ApiError> {
        let namespace: Option<Value> = self.api.get("/api/v1/namespaces/kube-system").await?;
        Ok(uid(&namespace.unwrap_or_default()).to_owned())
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
        let objects = json!(Vec::from_iter(
            inventory.iter().map(|(id, listing)| (id, &listing.uid))
        ))
        .to_string();
        let mut map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "muster-inventory"},
            "data": {"formatVersion": INVENTORY_FORMAT.to_string(), "objects": objects},
        });
        for (key, origin) in ORIGINS {
            let listed = inventory
                .iter()
                .filter(|(_, listing)| listing.origin == origin);
            map["data"][key] = json!(Vec::from_iter(listed.map(|(id, _)| id)))
                .to_string()
                .into();
        }
        self.apply(INVENTORY, &map).await.map(drop)
    }
}
