//! What the stand-in cannot show, or CI has no time for. `make lab-production` runs these on real k0s.

mod availability;
mod balancing;
mod dual_stack;
mod dynamic;
mod endurance;
mod external;
mod leadership;
mod mixed;
mod networking;
mod rotation;
mod vm;

use std::ops::RangeInclusive;

use serde_json::json;

use crate::harness::Lab;
use crate::kube_proxy;
use crate::runner::Suite;

/// The longest come first, so that the labs that run at once end at about the same time.
pub fn suites() -> Vec<Suite> {
    vec![
        rotation::suite(),
        networking::suite(),
        availability::suite(),
        vm::suite(),
        dynamic::suite(),
        balancing::suite(),
        mixed::suite(),
        endurance::suite(),
        leadership::suite(),
        external::suite(),
        dual_stack::suite(),
    ]
}

impl Lab {
    fn give_bundles(&self, workers: RangeInclusive<usize>, version: &str) {
        self.control(&["images"]);
        let bundles = [
            self.payload("idle.tar"),
            kube_proxy::bundle(self, version),
            self.payload("system.tar"),
        ];
        let files = bundles.map(|src| json!({"src": src, "dstDir": "/var/lib/k0s/images"}));
        self.edit_hosts(workers, |host| host["files"] = json!(files));
    }

    /// k0s's kube-router, kube-proxy, CoreDNS and konnectivity. The controllers come before `workers`.
    fn use_own_networking(&self, workers: RangeInclusive<usize>) {
        self.edit_hosts(1..*workers.start(), |host| {
            host["installFlags"] =
                json!(["--disable-components=metrics-server,autopilot,windows-node"])
        });
        for host in workers {
            // CoreDNS wants a server to forward to, though none answers.
            self.on(host, "rm /etc/cni/net.d/*; mkdir -p /lib/modules; echo nameserver 10.77.0.1 >/etc/resolv.conf");
        }
        self.edit(|spec| {
            let image =
                |name: &str| json!({"image": format!("lab.invalid/{name}"), "version": "1"});
            let config = &mut spec["k0s"]["config"]["spec"];
            config["network"]["provider"] = "kuberouter".into();
            // The kernel may lack IPIP, which hosts on one network do not need.
            config["network"]["kuberouter"] = json!({"extraArgs": {"enable-overlay": "false"}});
            config["workerProfiles"][0]["values"]["resolvConf"] = "/etc/resolv.conf".into();
            let images = &mut config["images"];
            images["repository"] = "lab.invalid".into();
            images["coredns"] = image("coredns");
            images["konnectivity"] = image("konnectivity-agent");
            images["kuberouter"] =
                json!({"cni": image("kube-router"), "cniInstaller": image("cni-node")});
        });
    }

    /// A k0s without its payload expects these where it would have put them.
    fn prepare_for_keepalived(&self, host: usize) {
        self.on(host, "mkdir -p /var/lib/k0s/bin; ln -s /usr/sbin/xtables-*-multi /var/lib/k0s/bin/; ln -s /opt/lab/balancers/etc/keepalived /etc/");
    }

    /// From v1.35 a controller on cgroup v1 refuses any other profile, wherever its workers run.
    fn allow_cgroup_v1(&self) {
        self.edit(|spec| {
            spec["k0s"]["config"]["spec"]["workerProfiles"][0]["values"]["failCgroupV1"] =
                false.into()
        });
    }

    /// Gives these hosts the lab's drop-in in the form for containerd 2, which v1.36 has.
    fn prepare_for_containerd_2(&self, workers: RangeInclusive<usize>) {
        let text = "version = 3\n[plugins.\"io.containerd.cri.v1.runtime\"]\nrestrict_oom_score_adj = true\n";
        self.add_file(
            workers,
            json!({"data": text, "dst": "/etc/k0s/containerd.d/lab.toml"}),
        );
    }

    /// Asks for `last` by way of `hop`, with no download.
    fn ask_for_two_minors(&self, hop: &str, last: &str) {
        self.use_version(last);
        let via = json!([{"version": hop, "k0sBinaryPath": self.k0s(hop), "images": kube_proxy::bundle(self, hop)}]);
        self.edit(|spec| spec["options"]["upgrade"]["via"] = via);
    }
}
