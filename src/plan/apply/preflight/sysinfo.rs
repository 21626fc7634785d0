//! When the new k0s is asked about its host, and which of its answers count.
//!
//! It is asked once it is staged, before any host changes. Where a hook or a new file may change
//! the answer, it is asked again between the commit and the restart.

use crate::config::PreflightCheck;
use crate::k0s::requirements::{self, CGROUP_PROBE, DROP_IN_PROBE, HOSTS_PROBE};
use crate::plan::apply::{Draft, HostDraft, Purpose, Target};
use crate::plan::{Replan, Step, Sysinfo};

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

impl Draft<'_> {
    /// For the live binary.
    fn sysinfo(&self, draft: &HostDraft) -> Option<Sysinfo> {
        let desired = &draft.target.as_ref()?.desired;
        let is_ignored = desired.flags.is_on(requirements::IGNORE_FLAG);
        if !draft.gets_version() || is_ignored || self.skips(PreflightCheck::Sysinfo) {
            return None;
        }
        let mut excused = Vec::new();
        if self.skips(PreflightCheck::Cgroups) {
            excused.push(CGROUP_PROBE);
        }
        if self.skips(PreflightCheck::Containerd) {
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

    pub(in crate::plan::apply) fn sysinfo_when_staged(&self, draft: &HostDraft) -> Option<Step> {
        let target = draft.target.as_ref()?;
        let mut sysinfo = self.sysinfo(draft)?;
        sysinfo.binary = target.candidate_binary();
        sysinfo.excused.extend(probes_of_changing_files(target));
        // The reset that comes first may delete one.
        if matches!(self.purpose, Purpose::Rebuild(_))
            && !self.inputs.history.has(Replan::HostsReset)
        {
            sysinfo.excused.push(DROP_IN_PROBE);
        }
        sysinfo.is_binding = !draft.is_prepared_by_hook();
        Some(Step::Sysinfo(sysinfo))
    }

    /// The checks that are made again between the hooks and the start of k0s.
    pub(in crate::plan::apply) fn preflight_when_committed(&self, draft: &HostDraft) -> Vec<Step> {
        let recheck = self
            .rechecks
            .get(&draft.host.id)
            .cloned()
            .map(Step::Recheck);
        self.sysinfo_when_committed(draft)
            .into_iter()
            .chain(recheck)
            .collect()
    }

    fn sysinfo_when_committed(&self, draft: &HostDraft) -> Option<Step> {
        let target = draft.target.as_ref()?;
        if !draft.is_prepared_by_hook() && probes_of_changing_files(target).is_empty() {
            return None;
        }
        self.sysinfo(draft).map(Step::Sysinfo)
    }
}
