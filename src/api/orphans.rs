//! Finds the objects that are annotated orphan, among every kind that the API serves.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::objects::{Resource, prefix};
use super::{ApiError, Objects, get};
use crate::facts::objects::Kept;
use crate::k8s::keep_mark::KeepMark;
use crate::k8s::objects::{ObjectId, is_orphan, is_remade_by, prerequisites};

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

fn can_be_kept(resource: &Resource) -> bool {
    resource.verbs.contains("list") && resource.verbs.contains("patch") && resource.kind != "Event"
}

/// A group's versions, the preferred one first.
fn versions(group: &Value) -> Vec<&str> {
    let preferred = &group["preferredVersion"];
    let all = group["versions"].as_array().into_iter().flatten();
    let ordered = [preferred]
        .into_iter()
        .chain(all.filter(|version| *version != preferred));
    ordered
        .filter_map(|version| version["groupVersion"].as_str())
        .collect()
}

/// The version in which a definition's objects are stored. Any other may lack some of their fields.
fn stored_version(definition: &Value) -> Option<String> {
    let spec = &definition["spec"];
    let mut versions = spec["versions"].as_array()?.iter();
    let stored =
        versions.find(|version| version["storage"] == true && version["served"] == true)?;
    Some(format!(
        "{}/{}",
        spec["group"].as_str()?,
        stored["name"].as_str()?
    ))
}

impl Objects<'_> {
    /// Each kind is listed once, in the first version that has it.
    async fn marked_in(&self, versions: Vec<&str>) -> Result<Vec<Value>, ApiError> {
        let mut seen = BTreeSet::new();
        let mut found = Vec::new();
        for version in versions {
            for resource in self.discover(version).await? {
                if !can_be_kept(&resource) || !seen.insert(resource.name.clone()) {
                    continue;
                }
                let path = format!("{}/{}", prefix(version), resource.name);
                let items = self
                    .api
                    .list_metadata(&path)
                    .await
                    .map_err(|error| error.about(&path))?;
                for mut item in items
                    .into_iter()
                    .filter(|item| KeepMark::of_object(item) != KeepMark::None)
                {
                    item["apiVersion"] = version.into();
                    item["kind"] = resource.kind.as_str().into();
                    found.push(item);
                }
            }
        }
        Ok(found)
    }

    /// The metadata of every object that is annotated to be kept, or seems meant to be. One kind that
    /// cannot be listed is an error.
    pub async fn marked(&self) -> Result<Vec<Value>, ApiError> {
        let listing: Value = self.api.call(get("/apis")).await?;
        let groups = listing["groups"].as_array().into_iter().flatten();
        let mut groups: Vec<Vec<&str>> = groups.map(versions).collect();
        // The metrics APIs store nothing, and are down whenever their pod is.
        groups.retain(|versions| {
            !versions
                .iter()
                .any(|version| version.contains("metrics.k8s.io/"))
        });
        groups.push(vec!["v1"]);
        stream::iter(groups)
            .map(|versions| self.marked_in(versions))
            .buffered(4)
            .try_concat()
            .await
    }

    /// `None` for a kind that is built in, or that an APIService serves.
    async fn definition(&self, id: &ObjectId) -> Result<Option<Value>, ApiError> {
        let resources = self.discover(&id.api_version).await?;
        let Some(resource) = resources.iter().find(|resource| resource.kind == id.kind) else {
            return Ok(None);
        };
        let path = format!("{DEFINITIONS}/{}.{}", resource.name, id.group());
        self.api.get(&path).await
    }

    /// The objects annotated orphan, as they are stored, and those that they cannot do without.
    pub async fn kept(&self) -> Result<Kept, ApiError> {
        let (marked, mismarked): (Vec<Value>, Vec<Value>) =
            self.marked().await?.into_iter().partition(is_orphan);
        let reads =
            stream::iter(&marked).map(async |metadata| self.get(&ObjectId::of(metadata)).await);
        let found: Vec<Option<Value>> = reads.buffered(4).try_collect().await?;
        let orphans = Vec::from_iter(found.into_iter().flatten());
        let objects = self.with_prerequisites(&orphans).await?;
        let mut mismarked: Vec<ObjectId> = mismarked.iter().map(ObjectId::of).collect();
        mismarked.retain(|id| !objects.iter().any(|kept| ObjectId::of(kept) == *id));
        Ok(Kept { objects, mismarked })
    }

    async fn with_prerequisites(&self, orphans: &[Value]) -> Result<Vec<Value>, ApiError> {
        let mut definitions = BTreeMap::new();
        let mut needed = BTreeSet::new();
        let mut kept = Vec::new();
        for found in orphans
            .iter()
            .filter(|orphan| !is_remade_by(orphan, orphans))
        {
            let mut object = found.clone();
            let mut id = ObjectId::of(&object);
            let kind = (id.group().to_owned(), id.kind.clone());
            if id.group().contains('.') && !definitions.contains_key(&kind) {
                definitions.insert(kind.clone(), self.definition(&id).await?);
            }
            if let Some(Some(definition)) = definitions.get(&kind)
                && let Some(version) = stored_version(definition)
                && version != id.api_version
            {
                id.api_version = version;
                object = self.get(&id).await?.unwrap_or(object);
            }
            needed.extend(prerequisites(&object));
            kept.push(object);
        }
        kept.extend(definitions.into_values().flatten());
        for id in needed {
            kept.extend(self.get(&id).await?);
        }
        let mut seen = BTreeSet::new();
        // Its kubelet registers a Node.
        kept.retain(|object| object["kind"] != "Node" && seen.insert(ObjectId::of(object).key()));
        Ok(kept)
    }
}
