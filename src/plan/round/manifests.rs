//! The phase that applies and prunes the manifests, and restores a rebuild's kept objects among them.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use crate::k8s::objects::ObjectId;
use crate::plan::scope::Scope;
use crate::plan::{ClusterStep, Inputs, Phase, PhaseName};

/// A kind, or a namespace, may come from a definition applied a moment ago or from a Helm chart.
const KIND_PATIENCE: Duration = Duration::from_secs(120);

/// The kept objects, in the order of creation.
struct Restoring<'a> {
    file: Option<&'a Path>,
    objects: Vec<(ObjectId, &'a Value)>,
    patience: Duration,
}

impl<'a> Restoring<'a> {
    pub fn new(inputs: Inputs<'a>, file: Option<&'a Path>, patience: Duration) -> Self {
        let saved = inputs
            .observed
            .local
            .kept
            .value()
            .into_iter()
            .flat_map(|kept| &kept.objects);
        let mut objects: Vec<_> = saved.map(|object| (ObjectId::of(object), object)).collect();
        objects.sort_by_key(|(id, _)| id.rank());
        Self {
            file,
            objects,
            patience,
        }
    }

    fn step(&self, patience: Duration, picks: impl Fn(&ObjectId) -> bool) -> Option<ClusterStep> {
        let picked = self.objects.iter().filter(|(id, _)| picks(id));
        let objects: Vec<Value> = picked.map(|(_, object)| (*object).clone()).collect();
        if objects.is_empty() {
            return None;
        }
        Some(ClusterStep::RestoreKept {
            file: self.file?.to_owned(),
            objects,
            patience,
        })
    }

    /// A kept Secret has to be back before whatever would make a new one. A webhook without its
    /// server would refuse the manifests.
    pub fn first(&self) -> Option<ClusterStep> {
        self.step(Duration::ZERO, |id| !id.is_interceptor())
    }

    /// The file has the last word on an object that is kept too.
    pub fn before_manifest(&self, manifest: &ObjectId) -> Option<ClusterStep> {
        self.step(self.patience, |id| manifest.names(id))
    }

    pub fn last(&self) -> Vec<ClusterStep> {
        let mut steps = Vec::from_iter(self.step(self.patience, |id| !id.is_interceptor()));
        if let Some(interceptors) = self.step(self.patience, ObjectId::is_interceptor) {
            steps.push(interceptors);
            // An APIService brings kinds of its own.
            steps.extend(self.step(self.patience, ObjectId::is_custom));
        }
        if !steps.is_empty() {
            steps.extend(
                self.file
                    .map(|file| ClusterStep::FinishKept(file.to_owned())),
            );
        }
        steps
    }
}

pub fn phase(scope: &Scope) -> Option<Phase> {
    let objects = scope.objects()?;
    let patience = KIND_PATIENCE.min(scope.inputs.options().health_timeout);
    let kept = Restoring::new(scope.inputs, scope.diff.purpose.kept_file(), patience);
    let mut steps = Vec::from_iter(kept.first());
    if !objects.apply.is_empty() || !objects.prune.is_empty() {
        let add = objects.apply.iter().map(|(id, _)| id.clone()).collect();
        steps.push(ClusterStep::Track {
            add,
            forget: objects.forget.clone(),
        });
        for (id, manifest) in &objects.apply {
            steps.extend(kept.before_manifest(id));
            steps.push(ClusterStep::Apply {
                manifest: (*manifest).clone(),
                patience,
            });
        }
        if !objects.prune.is_empty() {
            steps.push(ClusterStep::Prune(objects.prune.clone()));
        }
        steps.push(ClusterStep::SaveInventory);
    }
    steps.extend(kept.last());
    Phase::on_cluster(PhaseName::Manifests, steps)
}
