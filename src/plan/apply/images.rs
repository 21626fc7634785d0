//! Gets a version's images onto every node before the controllers have that version. They then
//! update kube-proxy and the network provider everywhere, also on nodes that have yet to restart.

use super::hops::Hop;
use super::{Draft, HostDraft, Target};
use crate::config::{Content, Upload};
use crate::k0s::release;
use crate::plan::{Bundle, HostTask, Phase, PhaseName, Stage, StagedFile, Step};
use crate::render::{self, File, HostInputs, Kind};

impl Target<'_> {
    fn holds_bundle(&self, path: &str) -> bool {
        let directory = path.rsplit_once('/').map(|(directory, _)| directory);
        directory == Some(&format!("{}/images", self.desired.paths.data_dir))
    }

    /// The bundles that it does not have yet.
    pub(super) fn new_bundles(&self) -> Vec<File> {
        let uploads = self
            .files
            .put
            .iter()
            .filter(|file| file.kind == Kind::Upload);
        let bundles = uploads.filter(|file| self.holds_bundle(&file.path) && file.is_bulky());
        bundles.cloned().collect()
    }

    fn bundle(&self, staged: String) -> Bundle {
        Bundle {
            paths: self.facts.paths.clone(),
            staged,
            architecture: release::architecture(&self.facts.machine).to_owned(),
            is_discarded: false,
        }
    }
}

impl<'a> HostDraft<'a> {
    /// Its target, if k0s runs a containerd on it now.
    pub(super) fn importer(&self) -> Option<&Target<'a>> {
        let target = self.target.as_ref()?;
        let has_own_runtime = target.facts.flags()?.text("cri-socket").is_some();
        (self.host.role.runs_pods() && !self.plan.down && !has_own_runtime).then_some(target)
    }

    /// Those that `via` lists, or else its own that have the version in their URL.
    pub(super) fn bundles_of(&self, hop: &Hop, target: &Target) -> Vec<Content> {
        if let Some(via) = hop.via.filter(|via| !via.images.is_empty()) {
            return via.images.clone();
        }
        let bundles = self
            .host
            .files
            .iter()
            .filter(|file| target.holds_bundle(&file.path));
        let contents = bundles.map(|file| file.content.clone());
        contents.filter(Content::names_the_version).collect()
    }
}

impl Draft<'_> {
    fn import_task(&self, draft: &HostDraft) -> Option<HostTask> {
        let target = draft.importer()?;
        let bundles = target.new_bundles();
        let mut steps = Vec::new();
        if draft.held.is_some() {
            steps.extend(self.stage_step(draft.host, target, &bundles));
        }
        for file in &bundles {
            steps.push(Step::ImportImages(
                target.bundle(target.place(&file.path).staged),
            ));
        }
        (!steps.is_empty()).then(|| HostTask::new(draft.host.id, steps))
    }

    /// For the version that the file names, from the staged `files`.
    pub(super) fn import_images(&self) -> Option<Phase> {
        if self.upgraded_controllers().next().is_none() || self.purpose.hop().is_some() {
            return None;
        }

        let tasks = self.hosts.iter().filter_map(|one| self.import_task(one));
        Phase::on_hosts(PhaseName::ImportImages, self.parallel(), tasks.collect())
    }

    fn hop_import_task(&self, draft: &HostDraft, hop: &Hop) -> Option<HostTask> {
        let (host, target) = (draft.host, draft.importer()?);
        let inputs = HostInputs {
            host,
            facts: Some(target.facts),
            version: Some(hop.version.clone()),
            is_bootstrap: false,
        };
        let mut steps = Vec::new();
        for (number, content) in (1..).zip(draft.bundles_of(hop, target)) {
            let path = format!(
                "{}/bundle-{number}-of-{}",
                target.facts.paths.data_dir, hop.version
            );
            let place = StagedFile::beside(&path);
            let file = render::upload(
                &Upload::plain(path, content),
                &self.inputs.observed.local,
                &inputs,
            );
            let bundle = Bundle {
                is_discarded: true,
                ..target.bundle(place.staged.clone())
            };
            steps.push(Step::Stage(Stage {
                version: Some(hop.version.clone()),
                environment: host.environment_for_downloads(),
                ..Stage::of_one(file, place)
            }));
            steps.push(Step::ImportImages(bundle));
        }
        (!steps.is_empty()).then(|| HostTask::new(host.id, steps))
    }

    /// For a version on the way, whose bundles do not stay on the hosts.
    pub(super) fn import_images_of(&self, hop: &Hop) -> Option<Phase> {
        if !hop.moves_controllers {
            return None;
        }
        let tasks = self
            .hosts
            .iter()
            .filter_map(|one| self.hop_import_task(one, hop));
        Phase::on_hosts(PhaseName::ImportImages, self.parallel(), tasks.collect())
    }
}
