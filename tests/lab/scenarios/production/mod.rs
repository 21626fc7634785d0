//! What the stand-in cannot show, or CI has no time for. `make lab-production` runs these on real k0s.

mod balancing;
mod dynamic;
mod endurance;
mod external;
mod leadership;
mod mixed;
mod networking;
mod vm;

use serde_json::json;

use crate::harness::{Lab, NEW, NEXT};
use crate::runner::Suite;

pub fn suites() -> Vec<Suite> {
    vec![
        networking::suite(),
        balancing::suite(),
        dynamic::suite(),
        endurance::suite(),
        leadership::suite(),
        mixed::suite(),
        external::suite(),
        vm::suite(),
    ]
}

impl Lab {
    /// Builds k0s's system images, and returns the bundle of a version's kube-proxy.
    fn kube_proxy_bundle(&self, version: &str) -> String {
        self.control(&["images", version])
    }

    /// From v1.35 a controller on cgroup v1 refuses any other profile, wherever its workers run.
    fn allow_cgroup_v1(&self) {
        self.edit(|spec| {
            spec["k0s"]["config"]["spec"]["workerProfiles"][0]["values"]["failCgroupV1"] =
                false.into()
        });
    }

    /// From v1.33 to v1.35, with no download.
    fn ask_for_two_minors(&self) {
        self.use_version(NEXT);
        let via = json!([{"version": NEW, "k0sBinaryPath": self.k0s(NEW), "images": self.kube_proxy_bundle(NEW)}]);
        self.edit(|spec| spec["options"]["upgrade"]["via"] = via);
    }
}
