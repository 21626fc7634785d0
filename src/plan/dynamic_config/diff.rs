//! The configuration in the API against the file, and what a controller still reads at its start.

use std::collections::BTreeMap;

use crate::config::{Host, HostId};
use crate::k0s::{Version, dynamic_config};
use crate::plan::diff::{Purpose, RunningK0s, Target};
use crate::plan::reason::setting_changes;
use crate::plan::{Code, Findings, Inputs, Intent, Prunable, Reason, ReasonKind};
use crate::render::{ClusterInputs, DynamicEdit, Timing, stamp};

/// Whether the configuration is dynamic. It stays so whatever the file says, as going back would
/// lose what was edited in the API.
pub fn is_on(inputs: Inputs) -> bool {
    let mut flags = inputs
        .observed
        .joined_controllers()
        .filter_map(|(_, facts)| facts.flags());
    inputs.cluster.dynamic_config || flags.any(|flags| flags.is_on("enable-dynamic-config"))
}

pub fn changes(edit: &DynamicEdit) -> Vec<Reason> {
    setting_changes(
        &dynamic_config::settings(&edit.before),
        &dynamic_config::settings(&edit.after),
    )
}

/// The configuration belongs to no host, so a run that is narrowed to some leaves it alone. So does a
/// hop, as the file is written for the last version.
pub fn edit(
    inputs: Inputs,
    intent: Intent,
    purpose: Purpose,
    versions: &BTreeMap<HostId, Version>,
) -> Option<DynamicEdit> {
    let may_store = !inputs.is_narrowed() && purpose.hop().is_none();
    let mut controllers = inputs.observed.joined_controllers();
    let upgrades = controllers.any(|(id, facts)| {
        versions
            .get(&id)
            .is_some_and(|new| Some(new) != facts.version().as_ref())
    });
    let timing = if upgrades {
        Timing::AfterControllers
    } else {
        Timing::BeforeControllers
    };
    DynamicEdit::new(
        inputs.cluster,
        inputs.observed,
        may_store.then_some(timing),
        intent.prunes(Prunable::Objects),
    )
}

/// Whether it adds a setting that k0s reads from both k0s.yaml and the API.
fn adds_shared_setting(reason: &Reason) -> bool {
    dynamic_config::is_in_both(&reason.subject) && reason.from.is_none()
}

/// The settings that a controller lacks, of the few that it reads from k0s.yaml. `None` unless the
/// configuration is dynamic, and the process is known to have those that are on disk.
pub fn settings_read_at_start(
    running: &RunningK0s,
    host: &Host,
    shared: &ClusterInputs,
    findings: &mut Findings,
) -> Option<Vec<Reason>> {
    let Target { facts, desired, .. } = running.target;
    let (k0s_yaml, file) = (
        desired.k0s_yaml.as_ref()?,
        facts.files.get(&desired.paths.config),
    );
    let hash = stamp::hash(k0s_yaml.on_disk.as_ref()?);
    if !shared.dynamic_config || running.lacks(running.stamped(stamp::CONFIG), &hash, file, true) {
        return None;
    }
    let mut reasons = setting_changes(k0s_yaml.whole_on_disk.as_ref()?, &k0s_yaml.whole);
    reasons.retain(|reason| dynamic_config::is_read_at_start(&reason.subject));
    let is_edited = shared
        .dynamic
        .as_ref()
        .is_some_and(DynamicEdit::changes_settings_in_both);
    if is_edited && reasons.is_empty() && !running.has_read(file) {
        let statement =
            "it may have started without the file's feature gates or konnectivity settings";
        reasons.push(Reason::new(ReasonKind::Config, statement));
    } else if !is_edited && running.stamp.is_none() && reasons.iter().any(adds_shared_setting) {
        let message = "k0sctl left `featureGates` or `konnectivity` out of its k0s.yaml; it gets them at its next restart";
        findings.add(Code::OldReading.about(host, message));
        reasons.retain(|reason| !adds_shared_setting(reason));
    }
    Some(reasons)
}
