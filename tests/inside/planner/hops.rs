//! Which hops an upgrade takes, and when it can take none.

use std::collections::BTreeMap;

use serde_json::json;

use super::refusals::check_refusals;
use super::{Given, check, failed, id};
use crate::config::PreflightCheck;
use crate::facts::Known;
use crate::plan::policy::drain::Fate;
use crate::plan::saved::Saved;
use crate::plan::{Code, Need, Step};
use crate::render::Source;

/// From v1.33.9 to v1.36.3, with a channel that has every version on the way.
fn far(given: &mut Given) {
    given.spec["k0s"]["version"] = "v1.36.3+k0s.0".into();
    let releases =
        ["1.34.2", "1.34.10", "1.35.7", "1.36.3"].map(|version| version.parse().unwrap());
    given.observed.local.releases = Known::Is(releases.into());
    (0..5).for_each(|host| _ = given.preflight(host));
}

#[test]
fn the_route() {
    check(
        &[
            ("the channel's newest", far, "v1.34.10 3+0, v1.35.7 3+0"),
            (
                "the list first",
                |given| {
                    far(given);
                    given.spec["options"]["upgrade"]["via"] = json!(["v1.30.1", "v1.35.2"]);
                },
                "v1.34.10 3+0, v1.35.2 3+0",
            ),
            (
                "a hop that has begun",
                |given| {
                    far(given);
                    given.runs(1, "v1.34.2+k0s.0");
                },
                "v1.34.2 2+0, v1.35.7 3+0",
            ),
            (
                "one worker further behind",
                |given| {
                    far(given);
                    given.runs(4, "v1.31.1+k0s.0");
                },
                "v1.34.10 3+1, v1.35.7 3+0",
            ),
            (
                "a worker that has to catch up first",
                |given| {
                    far(given);
                    given.spec["k0s"]["version"] = "v1.34.3".into();
                    given.runs(4, "v1.30.1+k0s.0");
                },
                "v1.33.9 0+1",
            ),
            (
                "a controller that has not come up",
                |given| {
                    far(given);
                    given.stop(0);
                },
                "v1.33.9 1+0, v1.34.10 3+0, v1.35.7 3+0",
            ),
            (
                "one minor",
                |given| {
                    far(given);
                    given.spec["k0s"]["version"] = "v1.34.3".into();
                },
                "",
            ),
        ],
        |plan, expected| {
            let hops = plan.hops.iter().map(|hop| {
                format!(
                    "{} {}+{}",
                    hop.version.kubernetes(),
                    hop.controllers.len(),
                    hop.workers.len()
                )
            });
            match hops.collect::<Vec<_>>().join(", ") {
                hops if hops == *expected && !plan.is_refused() => Ok(()),
                hops => Err(format!(
                    "{hops} {:?} {:?}",
                    plan.findings.refusals().lines(),
                    plan.needs
                )),
            }
        },
    );
}

#[test]
fn the_channel_is_asked_only_for_what_the_list_lacks() {
    let mut given = Given::healthy();
    given.spec["k0s"]["version"] = "v1.35.4+k0s.0".into();
    assert!(given.plan().needs.contains(&Need::Releases));
    given.spec["options"]["upgrade"]["via"] = json!(["v1.34.1"]);
    assert!(!given.plan().needs.contains(&Need::Releases));
}

#[test]
fn the_pod_ranges_of_a_dual_stack_cluster_keep_their_order() {
    let mut given = Given::healthy();
    let dual_stack =
        json!({"enabled": true, "IPv6podCIDR": "fd00::/108", "IPv6serviceCIDR": "fd01::/108"});
    given.config()["network"]["dualStack"] = dual_stack;
    (0..5).for_each(|host| given.runs(host, "v1.35.4+k0s.0"));
    given.node(3).spec.pod_ranges = vec!["fd00::/117".into(), "10.244.0.0/24".into()];
    given.spec["k0s"]["version"] = "v1.36.3+k0s.0".into();
    let findings = given.plan().findings;
    assert!(findings.has(Code::PodRangesSwapped));
    assert!(
        findings
            .lines()
            .concat()
            .contains("cluster-cidr: fd00::/108,10.244.0.0/16")
    );

    given.config()["controllerManager"]["extraArgs"]["cluster-cidr"] =
        "fd00::/108,10.244.0.0/16".into();
    assert!(!given.plan().findings.has(Code::PodRangesSwapped));
}

#[test]
fn refusals() {
    check_refusals(&[
        (
            "a stopped worker",
            |given| {
                far(given);
                given.stop(4);
            },
            "hop-blocked",
        ),
        (
            "a worker with bundles that is left out",
            |given| {
                far(given);
                given.entry(4)["files"] =
                    json!([{"src": "http://mirror/%v", "dstDir": "/var/lib/k0s/images"}]);
                given.select(&[0, 1, 2, 3]);
            },
            "preflight-failed h4",
        ),
        (
            "its own k0s",
            |given| {
                far(given);
                *given.entry(1) = json!({"role": "controller", "ssh": {"address": "10.0.0.2"}, "useExistingK0s": true});
            },
            "hop-unavailable",
        ),
        (
            "room for one binary of three",
            |given| {
                far(given);
                given.leave_free(0, "/", 1000);
            },
            "preflight-failed h0",
        ),
        (
            "no channel",
            |given| {
                far(given);
                given.observed.local.releases = Known::Unknown(failed());
            },
            "hop-unavailable",
        ),
        (
            "no release",
            |given| {
                far(given);
                given.observed.local.releases = Known::Is(Vec::new());
            },
            "hop-unavailable",
        ),
        (
            "a URL of one version",
            |given| {
                far(given);
                given.entry(1)["k0sDownloadURL"] = "http://mirror/k0s".into();
            },
            "hop-unavailable",
        ),
        (
            "a later hop's binary on disk, which the first hop replaces",
            |given| {
                far(given);
                given.spec["options"]["upgrade"]["via"] = json!([
                    {"version": "v1.34.3+k0s.0", "k0sBinaryPath": "/bin/true"},
                    "v1.35.4+k0s.0"
                ]);
                given.entry(1)["k0sDownloadURL"] = "http://mirror/k0s".into();
                let binary = given.facts(1).files.get_mut("/usr/local/bin/k0s");
                binary.unwrap().tag = "v1.35.4+k0s.0".into();
            },
            "hop-unavailable",
        ),
        (
            "a canary",
            |given| {
                far(given);
                given.apply().intent.canary = true;
            },
            "hop-blocked",
        ),
        (
            "a dead member",
            |given| {
                far(given);
                given.wipe(2);
            },
            "hop-blocked h2",
        ),
        (
            "a controller left out",
            |given| {
                far(given);
                given.select(&[0, 1, 3, 4]);
            },
            "version-skew h0 h1 h3 h4",
        ),
        (
            "bundles for the last version only",
            |given| {
                far(given);
                given.entry(3)["files"] =
                    json!([{"src": "http://mirror/b", "dstDir": "/var/lib/k0s/images"}]);
            },
            "preflight-failed h3",
        ),
    ]);
}

/// One minor to go, with a worker that is two behind.
fn nearly_there(given: &mut Given) {
    given.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
    given.runs(3, "v1.32.1+k0s.0");
}

#[test]
fn the_last_round() {
    check(
        &[
            (
                "waits for the DaemonSets",
                nearly_there,
                "roll controllers, wait for DaemonSets, roll workers",
            ),
            (
                "unless a node holds them up",
                |given| {
                    nearly_there(given);
                    given.stop(4);
                },
                "roll controllers, roll workers",
            ),
            (
                "or that is skipped",
                |given| {
                    nearly_there(given);
                    given.skipped.push(PreflightCheck::Daemonsets);
                },
                "roll controllers, roll workers",
            ),
            (
                "replaces a dead controller first",
                |given| {
                    nearly_there(given);
                    given.wipe(2);
                },
                "join controllers, taint pending nodes, roll controllers",
            ),
        ],
        |plan, expected| {
            let names: Vec<String> = plan
                .phases
                .iter()
                .map(|phase| phase.name.to_string())
                .collect();
            if names.join(", ").contains(expected) {
                Ok(())
            } else {
                Err(names.join(", "))
            }
        },
    );
}

#[test]
fn what_only_the_last_version_may_know_is_kept_from_a_hop() {
    let mut given = Given::healthy();
    far(&mut given);
    given.runs(4, "v1.31.1+k0s.0");
    given.config()["workerProfiles"] = json!([{"name": "fresh", "values": {"maxPods": 9}}]);
    given.config()["featureGates"] = json!([{"name": "Fresh", "enabled": true}]);
    given.entry(4)["installFlags"] = json!(["--profile=fresh"]);
    given.entry(4)["files"] =
        json!([{"data": "version = 3 # fresh", "dst": "/etc/k0s/containerd.d/a.toml"}]);
    let plan = given.plan();
    for host in [0, 4] {
        let steps = plan
            .tasks()
            .filter(|task| task.host == id(host))
            .flat_map(|task| &task.steps);
        let mut staged = BTreeMap::new();
        for step in steps {
            let Step::Stage(stage) = step else { continue };
            for one in &stage.files {
                if let Source::Text(text) = &one.file.source {
                    staged.insert(&one.file.path, text.to_lowercase());
                }
            }
        }
        assert!(
            !staged.is_empty() && staged.values().all(|text| !text.contains("fresh")),
            "{staged:?}"
        );
    }
}

#[test]
fn a_workload_that_only_a_hop_interrupts_is_shown() {
    let mut given = Given::healthy();
    far(&mut given);
    given.runs(3, "v1.31.1+k0s.0");
    given.wipe(4);
    let Known::Is(nodes) = &mut given.observed.nodes else {
        panic!()
    };
    nodes.remove("h4");
    let plan = given.plan();
    assert!(
        plan.workloads
            .iter()
            .any(|workload| workload.fate == Fate::Interrupt),
        "{:?}",
        plan.workloads
    );
}

#[test]
fn the_switch_for_cgroup_v1_does_not_wait() {
    let mut given = Given::healthy();
    far(&mut given);
    given.runs(4, "v1.32.1+k0s.0");
    given.preflight(4).has_cgroup_v1 = true;
    given.entry(4)["installFlags"] = json!(["--ignore-pre-flight-checks"]);
    let refusals = given.plan().findings.refusals().lines().concat();
    assert!(
        refusals.contains("on the way through v1.35.7+k0s.0"),
        "{refusals}"
    );
    given.config()["workerProfiles"] =
        json!([{"name": "default", "values": {"failCgroupV1": false}}]);
    assert_eq!(given.plan().findings.refusals().lines(), [""; 0]);
}

#[test]
fn a_saved_plan_covers_a_loss_whichever_hop_raises_it() {
    let mut given = Given::healthy();
    far(&mut given);
    let cluster = given.cluster();
    let losing = |hop: &str, message: &str| {
        let mut plan = given.plan();
        let loss = Code::BreakBudgets.about(&cluster[id(0)], message);
        plan.findings.add(loss.on_hop(&hop.parse().unwrap()));
        plan
    };
    for (shown, later) in [("v1.34.10", "v1.35.7"), ("v1.35.7", "v1.34.10")] {
        let plan = losing(shown, "budget web is broken");
        let saved = Saved::new(
            Default::default(),
            String::new(),
            &cluster,
            &given.observed,
            &plan,
        );
        let excess =
            |message| saved.exceeded_by(&cluster, &given.observed, &losing(later, message));
        assert_eq!(excess("budget web is broken"), [""; 0]);
        assert_eq!(excess("web is broken").len(), 1);
    }
}
