//! When the new k0s is asked about its host, and which of its answers count.
//!
//! It is asked once it is staged, before any host changes. Where a hook or a new file may change
//! the answer, it is asked again between the commit and the restart.

use crate::config::PreflightCheck;
use crate::k0s::requirements::{self, CGROUP_PROBE, DROP_IN_PROBE, HOSTS_PROBE};
use crate::plan::decisions::Decisions;
use crate::plan::diff::Target;
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Inputs, Replan, Step, Sysinfo};

/// The probes that read a file which is about to change.
fn probes_of_changing_files(target: &Target) -> Vec<&'static str> {
    let put = target.files.put.iter().map(|file| &file.path);
    let mut probes = Vec::new();
    for path in put.chain(&target.files.prune) {
        if requirements::is_containerd_drop_in(path) {
            probes.push(DROP_IN_PROBE);
        } else if path == "/etc/hosts" {
            probes.push(HOSTS_PROBE);
        }
    }
    probes
}

/// Asks the live binary.
fn sysinfo(inputs: Inputs, work: &HostWork, target: &Target) -> Option<Sysinfo> {
    let desired = &target.desired;
    let is_ignored = desired.flags.is_on(requirements::IGNORE_FLAG);
    if !work.gets_version() || is_ignored || inputs.skips(PreflightCheck::Sysinfo) {
        return None;
    }
    let mut excused = Vec::new();
    if inputs.skips(PreflightCheck::Cgroups) {
        excused.push(CGROUP_PROBE);
    }
    if inputs.skips(PreflightCheck::Containerd) {
        excused.push(DROP_IN_PROBE);
    }
    Some(Sysinfo {
        binary: desired.paths.binary().to_owned(),
        role: desired.role,
        data_dir: desired.paths.data_dir.clone(),
        excused,
        is_binding: true,
    })
}

pub fn when_staged(scope: &Scope, work: &HostWork, target: &Target) -> Option<Step> {
    let mut sysinfo = sysinfo(scope.inputs, work, target)?;
    sysinfo.binary = target.candidate_binary();
    sysinfo.excused.extend(probes_of_changing_files(target));
    // A rebuild's reset, which is yet to come, may delete a drop-in.
    if scope.diff.purpose.kept_file().is_some() && !scope.inputs.done.has(Replan::HostsReset) {
        sysinfo.excused.push(DROP_IN_PROBE);
    }
    sysinfo.is_binding = !work.is_prepared_by_hook();
    Some(Step::Sysinfo(sysinfo))
}

/// The checks that are made again between the hooks and the start of k0s.
pub fn when_committed(decided: &Decisions, work: &HostWork, target: &Target) -> Vec<Step> {
    let mut steps = Vec::new();
    if work.is_prepared_by_hook() || !probes_of_changing_files(target).is_empty() {
        steps.extend(sysinfo(decided.inputs, work, target).map(Step::Sysinfo));
    }
    steps.extend(
        decided
            .rechecks
            .get(&work.host.id)
            .cloned()
            .map(Step::Recheck),
    );
    steps
}
