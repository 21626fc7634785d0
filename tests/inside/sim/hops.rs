//! Upgrades across several minor versions. `versions` holds every start to Kubernetes' rules.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::rounds::save;
use super::versions::{DaemonSet, minor};
use super::world::{Fault, address};
use super::{Sim, block_on, config_map, run_case};
use crate::plan::{Approval, Code};
use crate::report::failure;
use crate::report::plan::{Detail, text};

const CLUSTER: [&str; 5] = ["controller", "controller", "controller", "worker", "worker"];

pub fn version(minor: u32) -> String {
    format!("v1.{minor}.9+k0s.0")
}

/// A cluster on `from`, with a file that says `to`.
pub async fn behind(roles: &[&str], from: u32, to: u32) -> Sim {
    let mut sim = Sim::new(0, roles);
    sim.spec["k0s"]["version"] = version(from).into();
    sim.apply().await.unwrap();
    sim.world().deploy(4);
    sim.world().daemon_set = Some(DaemonSet {
        version: version(from),
        updated_at: None,
        needs_bundles: false,
    });
    sim.take_starts();
    sim.spec["k0s"]["version"] = version(to).into();
    sim.spec["options"]["upgrade"]["via"] = (from + 1..to).map(version).collect();
    sim
}

fn starts(sim: &Sim) -> Vec<usize> {
    let starts = sim.take_starts();
    let size = sim.world().hosts.len();
    (0..size)
        .map(|host| starts.iter().filter(|one| **one == host).count())
        .collect()
}

fn minors(sim: &Sim) -> Vec<u32> {
    let world = sim.world();
    world
        .hosts
        .iter()
        .filter_map(|host| Some(minor(host.process.as_ref()?.version())))
        .collect()
}

#[test]
fn controllers_take_every_minor_and_workers_as_few_as_the_skew_allows() {
    for (from, to, of_workers) in [
        (32, 34, 1),
        (31, 34, 1),
        (30, 34, 2),
        (28, 34, 2),
        (27, 36, 3),
    ] {
        block_on(async {
            let sim = behind(&CLUSTER, from, to).await;
            sim.converge().await;
            let hops = (to - from) as usize;
            assert_eq!(starts(&sim), [hops, hops, hops, of_workers, of_workers]);
            assert_eq!(minors(&sim), [to; 5]);
            let backup = |name: String| {
                let path = format!("/var/lib/muster/before-{name}.tar.gz");
                sim.world().hosts[0].text(&path).unwrap()
            };
            for hop in from + 1..to {
                assert_eq!(backup(format!("v1.{hop}")), version(hop - 1));
            }
            assert_eq!(backup("upgrade".to_owned()), version(to - 1));
        });
    }
}

/// Returns how many steps the first run took.
async fn resumed(fault: Option<(usize, Fault)>) -> usize {
    let sim = behind(&["controller", "worker", "worker"], 29, 33).await;
    sim.world().fault = fault;
    let _ = sim.apply().await;
    let steps = sim.world().steps;
    sim.world().fault = None;
    sleep(Duration::from_secs(1)).await;
    sim.converge().await;
    assert_eq!(minors(&sim), [33; 3]);
    if !matches!(fault, Some((_, Fault::Reboot))) {
        assert_eq!(starts(&sim), [4, 2, 2]);
    }
    steps
}

#[test]
fn a_run_that_is_cut_short_resumes_at_its_hop() {
    let run = |fault| run_case(fault, resumed(fault));
    // The steps of one restart each get every fault in `faults`.
    for (number, step) in (1..=run(None)).step_by(3).enumerate() {
        run(Some((step, Fault::ALL[4 + number % 4])));
    }
}

#[test]
fn profiles_manifests_and_members_wait_and_other_edits_do_not() {
    block_on(async {
        let mut sim = behind(&CLUSTER, 31, 34).await;
        sim.world().hosts.push(Default::default());
        let mut new = sim.spec["hosts"][0].clone();
        new["ssh"]["address"] = address(5).into();
        sim.spec["hosts"].as_array_mut().unwrap().push(new);
        sim.spec["hosts"][2]["reset"] = true.into();
        sim.set_env([0], "A", "1");
        sim.spec["hosts"][0]["installFlags"] = json!(["--feature-gates=IPv6SingleStack=true"]);
        sim.spec["hosts"][0]["hooks"]["apply"] =
            json!({"before": ["echo before >> /log"], "after": ["echo after >> /log"]});
        sim.spec["k0s"]["config"]["spec"]["workerProfiles"] =
            json!([{"name": "default", "values": {"maxPods": 99}}]);
        sim.manifests = vec![config_map("new", "1")];

        let watch = async {
            while minors(&sim)[3..5] != [34, 34] {
                {
                    let world = sim.world();
                    assert_eq!(world.members, [0, 1, 2]);
                    assert!(!world.objects.maps.contains_key("new"));
                    let host = &world.hosts[0];
                    let process = host.process.as_ref().unwrap();
                    assert_eq!(host.has("A"), minor(process.version()) > 31);
                    assert_eq!(
                        process.argv.concat().contains("feature-gates"),
                        minor(process.version()) == 34
                    );
                    let has_profile = host.text("/etc/k0s/k0s.yaml").unwrap().contains("maxPods");
                    assert!(!has_profile || minor(process.version()) >= 33);
                }
                sleep(Duration::from_millis(500)).await;
            }
        };
        tokio::join!(sim.converge(), watch);
        assert_eq!(starts(&sim), [3, 3, 2, 1, 1, 1]);
        assert_eq!(sim.world().members, [0, 1, 5]);
        assert_eq!(
            sim.world().hosts[0].text("/log").unwrap(),
            "before\nafter\n"
        );
    });
}

#[test]
fn every_node_has_a_versions_images_before_the_controllers_have_that_version() {
    let from_the_list = |sim: &mut Sim| {
        let images = |minor| format!("http://mirror/images-{}", version(minor));
        sim.spec["options"]["upgrade"]["via"] =
            json!([{"version": version(33), "images": images(33)}]);
        images(34)
    };
    let from_the_url = |_: &mut Sim| "http://mirror/images-%v".to_owned();
    type Case = (u32, fn(&mut Sim) -> String);
    let cases: [Case; 3] = [(32, from_the_list), (32, from_the_url), (33, from_the_url)];
    for (from, bundle) in cases {
        block_on(async {
            let mut sim = behind(&CLUSTER, from, 34).await;
            sim.world().daemon_set.as_mut().unwrap().needs_bundles = true;
            let files = json!([{"src": bundle(&mut sim), "dst": "/var/lib/k0s/images/bundle.tar"}]);
            (3..5).for_each(|i| sim.spec["hosts"][i]["files"] = files.clone());
            sim.converge().await;
            assert_eq!(starts(&sim)[3..], [1, 1]);
        });
    }
}

#[test]
fn a_daemon_set_that_is_stuck_stops_the_upgrade_at_its_hop() {
    block_on(async {
        let mut sim = behind(&CLUSTER, 32, 34).await;
        sim.world().has_stuck_daemon_set = true;
        for _ in 0..2 {
            let error = sim.failure().await;
            assert!(
                error.contains("konnectivity-agent has 1 new and 2 available pods of 2"),
                "{error}"
            );
            assert_eq!(minors(&sim), [33, 33, 33, 32, 32]);
            assert_eq!(sim.world().leftovers(), [""; 0]);
        }
        sim.world().has_stuck_daemon_set = false;
        let images = format!("http://mirror/images-{}", version(33));
        sim.spec["options"]["upgrade"]["via"] = json!([{"version": version(33), "images": images}]);
        sim.converge().await;
        assert!(
            sim.world().hosts[3]
                .images
                .contains(&format!("images {}", version(33)))
        );
    });
}

#[test]
fn what_a_later_version_would_refuse_is_found_before_the_first_hop() {
    type Case = (fn(&mut Sim), &'static str);
    let cases: [Case; 3] = [
        (
            |sim| drop(sim.world().served.insert(version(33), version(30))),
            "the version asked for is v1.33.9",
        ),
        (
            |sim| drop(sim.world().served.insert(version(35), version(30))),
            "the version asked for is v1.35.9",
        ),
        (
            |sim| sim.world().hosts[4].has_cgroup_v1 = true,
            "runs no worker on cgroup v1",
        ),
    ];
    for (spoil, cause) in cases {
        block_on(async {
            let mut sim = behind(&CLUSTER, 31, 35).await;
            spoil(&mut sim);
            let error = sim.failure().await;
            assert!(error.contains(cause), "{error}");
            assert_eq!(
                (starts(&sim), sim.world().leftovers()),
                (vec![0; 5], vec![])
            );
        });
    }
}

#[test]
fn the_plan_shows_the_hops_and_what_they_remove_and_a_saved_one_binds_them() {
    block_on(async {
        let mut sim = behind(&CLUSTER, 30, 34).await;
        let metric = |group: &str, removed: &str| {
            format!(
                "apiserver_requested_deprecated_apis{{group=\"{group}\",removed_release=\"{removed}\",resource=\"things\",subresource=\"\",version=\"v1beta3\"}} 1\n"
            )
        };
        sim.world().metrics =
            metric("gone.k8s.io", "1.32") + &metric("later.k8s.io", "1.35") + &metric("", "");
        let shown = text(&sim.look().await.plan, Detail::Changes);
        for line in [
            "~ k0s v1.31.9+k0s.0: 3 controllers\n",
            "~ k0s v1.33.9+k0s.0: 3 controllers, then 2 workers that would fall too far behind (h3 (10.0.0.4), h4 (10.0.0.5))\n",
            "~ k0s: v1.30.9+k0s.0 -> v1.34.9+k0s.0",
            "v1.32 no longer serves things.v1beta3.gone.k8s.io, which",
        ] {
            assert!(shown.contains(line), "{shown}");
        }
        assert!(!shown.contains("later.k8s.io"), "{shown}");

        assert!(sim.failure().await.contains("[remove-apis]"));
        sim.consents.insert(Code::RemoveApis);
        let saved = save(&sim).await;
        let other = json!(saved).to_string().replace("v1.32.9", "v1.32.4");
        let other = serde_json::from_str(&other).unwrap();
        let error = sim
            .run(sim.apply_command(), Approval::Saved(&other))
            .await
            .unwrap_err();
        assert!(
            failure::text(&error)
                .contains("host 10.0.0.1 to k0s v1.32.9+k0s.0 is no longer the same")
        );
        sim.run(sim.apply_command(), Approval::Saved(&saved))
            .await
            .unwrap();
        assert_eq!(minors(&sim), [34; 5]);
    });
}

#[test]
fn a_window_does_not_make_a_hop_a_maintenance_run() {
    block_on(async {
        let mut sim = behind(&["controller", "worker", "worker"], 31, 33).await;
        sim.window = Some(Duration::from_secs(3600));
        sim.converge().await;
        assert_eq!(starts(&sim), [2, 1, 1]);
        assert!(
            !sim.world().hosts[0]
                .files
                .contains_key(crate::facts::MAINTAINED)
        );
    });
}
