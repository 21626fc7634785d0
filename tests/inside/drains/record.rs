//! What the API's watches have said of one case's pods and Nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::Value;

/// A pod, with only what the judge and the kubelets go by.
#[derive(Clone, PartialEq, Eq)]
pub struct Pod {
    pub uid: String,
    pub name: String,
    pub workload: String,
    pub node: Option<String>,
    pub has_started: bool,
    pub is_ready: bool,
    pub is_unschedulable: bool,
    /// Whether it lacks its controller or its revision's label, or has muster's annotation.
    pub is_detached: bool,
    /// The reason of its `DisruptionTarget` condition, which an eviction and a preemption set.
    pub disruption: Option<String>,
    /// Whether it is terminating, or has gone.
    pub is_deleted: bool,
    pub is_gone: bool,
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn condition<'a>(pod: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    items(&pod["status"]["conditions"])
        .find(|condition| condition["type"] == kind && condition["status"] == status)
}

impl Pod {
    pub fn of(pod: &Value, is_gone: bool) -> Self {
        let metadata = &pod["metadata"];
        let is_owned = items(&metadata["ownerReferences"]).any(|owner| owner["controller"] == true);
        let has_revision = ["pod-template-hash", "controller-revision-hash"]
            .iter()
            .any(|label| metadata["labels"][label].is_string());
        let is_marked = metadata["annotations"]["muster/detached"].is_string();
        Self {
            uid: text(&metadata["uid"]).unwrap(),
            name: text(&metadata["name"]).unwrap(),
            workload: text(&metadata["labels"]["app"]).unwrap_or_default(),
            node: text(&pod["spec"]["nodeName"]),
            has_started: pod["status"]["phase"] == "Running",
            is_ready: condition(pod, "Ready", "True").is_some(),
            is_unschedulable: condition(pod, "PodScheduled", "False").is_some(),
            is_detached: !is_owned || !has_revision || is_marked,
            disruption: condition(pod, "DisruptionTarget", "True")
                .and_then(|condition| text(&condition["reason"])),
            is_deleted: is_gone || metadata["deletionTimestamp"].is_string(),
            is_gone,
        }
    }

    pub fn serves(&self) -> bool {
        self.is_ready && !self.is_deleted
    }

    pub fn was_evicted(&self) -> bool {
        self.disruption.as_deref() == Some("EvictionByEvictionAPI")
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match &self.disruption {
            _ if self.is_gone => "gone",
            Some(reason) => reason,
            None if self.is_deleted => "deleted",
            None if self.is_ready => "Ready",
            None if self.is_unschedulable => "unschedulable",
            None => "not Ready",
        };
        let node = self.node.as_deref().unwrap_or("no node");
        let detached = if self.is_detached { ", detached" } else { "" };
        write!(f, "{} on {node}: {state}{detached}", self.name)
    }
}

#[derive(Clone)]
pub enum Change {
    Pod(Pod),
    Node { name: String, is_cordoned: bool },
}

/// The pods and Nodes at one moment.
#[derive(Clone, Default)]
pub struct State {
    /// By UID, with those that have gone.
    pub pods: BTreeMap<String, Pod>,
    pub cordoned: BTreeSet<String>,
}

impl State {
    /// Returns whether anything differs afterwards.
    pub fn apply(&mut self, change: &Change) -> bool {
        match change {
            Change::Pod(pod) => {
                self.pods.insert(pod.uid.clone(), pod.clone()).as_ref() != Some(pod)
            }
            Change::Node { name, is_cordoned } if *is_cordoned => {
                self.cordoned.insert(name.clone())
            }
            Change::Node { name, .. } => self.cordoned.remove(name),
        }
    }

    /// The pods that have not been deleted.
    pub fn live(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values().filter(|pod| !pod.is_deleted)
    }

    pub fn live_of(&self, workload: &str) -> impl Iterator<Item = &Pod> {
        self.live().filter(move |pod| pod.workload == workload)
    }
}

/// The changes since a first state.
#[derive(Default)]
pub struct Record {
    pub first: State,
    pub latest: State,
    /// By resource version. That is etcd's revision, so it orders the changes of both watches.
    pub changes: BTreeMap<u64, Change>,
}

impl Record {
    /// Notes a change to `object`, and returns whether it is news.
    pub fn add(&mut self, object: &Value, change: Change) -> bool {
        let version = object["metadata"]["resourceVersion"].as_str().unwrap();
        let is_news = self.latest.apply(&change);
        if is_news {
            self.changes.insert(version.parse().unwrap(), change);
        }
        is_news
    }

    /// Makes the latest state the first.
    pub fn restart(&mut self) {
        self.first = self.latest.clone();
        self.changes.clear();
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for change in self.changes.values() {
            match change {
                Change::Pod(pod) => writeln!(f, "  {pod}")?,
                Change::Node { name, is_cordoned } if *is_cordoned => {
                    writeln!(f, "{name} is cordoned")?
                }
                Change::Node { name, .. } => writeln!(f, "{name} is uncordoned")?,
            }
        }
        Ok(())
    }
}
