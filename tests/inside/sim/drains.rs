//! Drains in a cluster where more goes on than the plan saw: hosts die, the API is away, Jobs run,
//! and copies wait for a lead.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::pods::{App, NewPods};
use super::services::{cluster, pod_names, ready};
use super::world::Fault;
use super::{Sim, block_on};
use crate::config::select::Selector;
use crate::plan::Code;
use crate::report::{self, plan::Detail};

fn seconds(number: u64) -> Duration {
    Duration::from_secs(number)
}

async fn until(sim: &Sim, holds: impl Fn(&super::World) -> bool) {
    while !holds(&sim.world()) {
        sleep(Duration::from_millis(50)).await;
    }
}

fn has_detached_pod(world: &super::World) -> bool {
    world.pods.values().any(|pod| pod.detached.is_some())
}

#[test]
fn a_sibling_on_a_dead_host_does_not_count() {
    // In the second case the dead host is not asked, and its Lease tells.
    for selector in ["worker", "10.0.0.2"] {
        block_on(async {
            let mut sim = cluster(0, 3).await;
            sim.world().run_app("pair", App::new("StatefulSet", 2));
            sim.spec["options"]["drain"]["timeout"] = "30s".into();
            sim.reboot(selector);
            let dies = async {
                until(&sim, |world| {
                    world.nodes["h1"]["spec"]["unschedulable"] == true
                })
                .await;
                let host = &mut sim.world().hosts[2];
                (host.process, host.cut_until) = (None, Some(Instant::now() + seconds(600)));
            };
            let (error, ()) = tokio::join!(sim.failure(), dies);
            assert!(
                error.contains("waiting for a sign of life from h2"),
                "{error}"
            );
            assert_eq!(sim.world().evictions, 0);
        });
    }
}

#[test]
fn evictions_wait_for_the_proxies_after_an_outage_by_its_length() {
    for (outage, hold) in [(5, 45), (40, 90)] {
        block_on(async {
            let mut sim = cluster(0, 2).await;
            sim.world().run_app("one", App::new("Deployment", 1));
            sim.set_env([1], "A", "1");
            let api_is_away = async {
                until(&sim, has_detached_pod).await;
                let end = Instant::now() + seconds(outage);
                sim.world().hosts[0].cut_until = Some(end);
                end
            };
            let ((), end) = tokio::join!(sim.converge(), api_is_away);
            let waited = (sim.world().evicted_at[0] - end).as_secs();
            assert!((hold..hold + 10).contains(&waited), "{outage} s: {waited}");
        });
    }
}

#[test]
fn an_outage_before_the_run_shows_in_the_controller_managers_lease() {
    block_on(async {
        let mut sim = cluster(0, 2).await;
        sim.world().run_app("pair", App::new("StatefulSet", 2));
        sim.world()
            .serve_election("GET", "kube-controller-manager", "");
        sim.world().stop_component("kube-controller-manager", 0);
        let stopped = Instant::now();
        sim.set_env([1], "A", "1");
        sim.converge().await;
        let waited = (sim.world().evicted_at[0] - stopped).as_secs();
        assert!((100..115).contains(&waited), "{waited}");
    });
}

#[test]
fn a_copy_that_waits_for_the_lead_is_given_up_where_the_strategy_allows() {
    for max_unavailable in [0, 1] {
        block_on(async {
            let mut sim = cluster(0, 2).await;
            let leader = App {
                new_pods: NewPods::AwaitLead,
                max_unavailable,
                may_have_gap: true,
                ..App::new("Deployment", 1)
            };
            sim.world().run_app("leader", leader);
            let original = pod_names(&sim, "leader");
            sim.reboot("10.0.0.2");
            let plan = report::plan::text(&sim.look().await.plan, Detail::Changes);
            let may_go = max_unavailable > 0;
            assert_eq!(
                plan.contains("at worst, it is interrupted"),
                may_go,
                "{plan}"
            );
            assert_eq!(sim.apply().await.is_ok(), may_go);
            assert_eq!(pod_names(&sim, "leader") != original, may_go);
            assert_eq!(ready(&sim, "leader"), 1);
        });
    }
}

#[test]
fn a_paused_deployment_under_a_quota_says_why_it_gets_no_copy() {
    block_on(async {
        let mut sim = cluster(0, 2).await;
        let paused = App {
            new_pods: NewPods::HitQuota,
            is_paused: true,
            ..App::new("Deployment", 1)
        };
        sim.world().run_app("one", paused);
        sim.set_env([1], "A", "1");
        sim.converge().await;
        assert_eq!(
            sim.warnings("pod-fallback"),
            [
                "Deployment default/one: no second copy can be made: exceeded quota; so its pod here stays"
            ]
        );
    });
}

fn nodes_of(sim: &Sim, app: &str) -> Vec<String> {
    let mut nodes = Vec::from_iter(sim.world().pods_of(app).map(|(_, pod)| pod.node.clone()));
    nodes.sort();
    nodes
}

#[test]
fn a_replacement_prefers_a_node_with_no_sibling_to_one_that_is_done() {
    block_on(async {
        let mut sim = cluster(0, 3).await;
        sim.world().run_app("two", App::new("Deployment", 2));
        assert_eq!(nodes_of(&sim, "two"), ["h1", "h2"]);
        sim.set_env([2, 3], "A", "1");
        sim.converge().await;
        assert_eq!(nodes_of(&sim, "two"), ["h1", "h2"]);
        assert_eq!(sim.warnings("spread-lost"), [""; 0]);
    });
}

#[test]
fn a_replacement_is_not_steered_to_a_node_that_is_removed() {
    block_on(async {
        let mut sim = cluster(0, 3).await;
        sim.world().run_app("two", App::new("Deployment", 2));
        sim.remove(2);
        sim.remove(3);
        sim.apply().await.unwrap();
        assert_eq!(nodes_of(&sim, "two"), ["h1", "h1"]);
        assert_eq!(sim.world().evictions, 1);
    });
}

#[test]
fn replicas_that_end_on_one_node_are_reported() {
    block_on(async {
        let mut sim = cluster(0, 2).await;
        sim.world().run_app("two", App::new("Deployment", 2));
        sim.set_env([1, 2], "A", "1");
        sim.converge().await;
        assert_eq!(
            sim.warnings("spread-lost"),
            ["Deployment default/two was on several nodes, and now has all its pods on h1"]
        );
    });
}

#[test]
fn a_job_is_waited_for_up_to_the_limit_and_one_that_insists_stops_the_run() {
    const MINE: (&str, &str) = ("muster/drain", "finish-first");
    const KARPENTER: (&str, &str) = ("karpenter.sh/do-not-disrupt", "true");
    const AUTOSCALER: (&str, &str) = ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false");
    // Whether the run succeeds, and whether it evicts the pod.
    for (minutes, annotation, has_consent, expected) in [
        (8, None, false, (true, false)),
        (12, None, false, (true, true)),
        (8, Some(MINE), false, (true, false)),
        (12, Some(MINE), false, (false, false)),
        (12, Some(KARPENTER), false, (false, false)),
        (12, Some(AUTOSCALER), false, (false, false)),
        (12, Some(MINE), true, (true, true)),
    ] {
        block_on(async {
            let mut sim = cluster(0, 2).await;
            sim.world().run_job("h1", seconds(60 * minutes));
            sim.world()
                .pods
                .get_mut("job")
                .unwrap()
                .annotations
                .extend(annotation);
            sim.consents
                .extend(has_consent.then_some(Code::InterruptWorkloads));
            sim.reboot("10.0.0.2");
            let began = Instant::now();
            let outcome = (sim.apply().await.is_ok(), sim.world().evictions > 0);
            assert_eq!(outcome, expected, "{minutes} {annotation:?}");
            assert!(began.elapsed() >= seconds(60 * minutes.min(10)));
            assert_eq!(sim.take_starts().is_empty(), !expected.0);
        });
    }
}

#[test]
fn a_pod_that_stops_on_its_data_asks_a_budget_that_is_newer_than_the_plan() {
    block_on(async {
        let mut sim = cluster(0, 2).await;
        let store = App {
            writes_to_host: true,
            ..App::new("Deployment", 2)
        };
        sim.world().run_app("store", store);
        sim.reboot("10.0.0.2");
        let operator = async {
            until(&sim, |world| {
                world.nodes["h1"]["spec"]["unschedulable"] == true
            })
            .await;
            sim.world().app("store").min_available = Some(2);
            sleep(seconds(100)).await;
            assert_eq!(sim.take_starts(), [0; 0]);
            sim.world().app("store").min_available = None;
        };
        let (result, ()) = tokio::join!(sim.apply(), operator);
        result.unwrap();
        assert_eq!(sim.world().evictions, 0);
    });
}

#[test]
fn a_pod_that_a_killed_run_has_detached_is_shown_until_it_is_back() {
    block_on(async {
        let mut sim = cluster(0, 2).await;
        sim.world().run_app("one", App::new("Deployment", 1));
        sim.set_env([1], "A", "1");
        let kill = async {
            until(&sim, has_detached_pod).await;
            sim.world().killed.notify_one();
        };
        assert!(tokio::join!(sim.apply(), kill).0.is_err());
        sim.selector = Selector::new(&["controller".to_owned()]);
        let planned = sim.look().await;
        let status = sim.status().await.text(None);
        for shown in [status, report::plan::text(&planned.plan, Detail::Changes)] {
            assert!(
                shown.contains("of Deployment default/one is detached on h1"),
                "{shown}"
            );
        }
        sim.apply().await.unwrap();
        assert!(!sim.look().await.plan.findings.has(Code::PodDetached));
        let world = sim.world();
        assert!(
            !world.hosts[0]
                .files
                .keys()
                .any(|path| path.contains("/detached/"))
        );
    });
}

#[test]
fn a_pod_that_a_timer_hands_back_in_mid_drain_is_detached_again() {
    block_on(async {
        let mut sim = cluster(0, 2).await;
        sim.world().run_app("one", App::new("Deployment", 1));
        sim.set_env([1], "A", "1");
        let timer = async {
            until(&sim, has_detached_pod).await;
            sleep(seconds(5)).await;
            sim.world()
                .pods
                .values_mut()
                .for_each(|pod| pod.detached = None);
        };
        tokio::join!(sim.converge(), timer);
        assert_eq!(nodes_of(&sim, "one"), ["h2"]);
    });
}

#[test]
fn the_pause_image_of_v1_36_is_found_on_a_node_that_does_not_list_it() {
    block_on(async {
        let mut sim = cluster(0, 2).await;
        let config = "[plugins.'io.containerd.cri.v1.images'.pinned_images]\nsandbox = 'example.com/pause:3'\n";
        sim.world().lists_pause_image = false;
        sim.world().hosts[1].write("/etc/k0s/containerd.toml", config, 0o644);
        sim.set_env([1], "A", "1");
        sim.apply().await.unwrap();
        assert_eq!(sim.warnings("pod-check-skipped"), [""; 0]);
        sim.set_env([2], "A", "1");
        sim.apply().await.unwrap();
        assert_eq!(sim.warnings("pod-check-skipped").len(), 1);
    });
}

#[test]
fn an_unready_pod_that_no_other_node_takes_is_evicted() {
    block_on(async {
        let mut sim = cluster(0, 2).await;
        let broken = App {
            new_pods: NewPods::NeverGetReady,
            pin: Some("h1"),
            ..App::new("StatefulSet", 1)
        };
        sim.world().apps.insert("db".to_owned(), broken);
        sim.reboot("10.0.0.2");
        timeout(seconds(120), sim.apply()).await.unwrap().unwrap();
        assert_eq!(sim.world().evictions, 1);
    });
}

#[test]
fn a_pod_that_would_stop_on_its_data_may_ask_to_finish_first() {
    block_on(async {
        let mut sim = cluster(0, 2).await;
        let store = App {
            writes_to_host: true,
            ..App::new("Deployment", 1)
        };
        sim.world().run_app("store", store);
        for pod in sim.world().pods.values_mut() {
            pod.annotations.insert("muster/drain", "finish-first");
        }
        sim.reboot("10.0.0.2");
        let error = sim.failure().await;
        assert!(
            error.contains("it asks to finish first, and still runs after 10m"),
            "{error}"
        );
        assert_eq!(sim.take_starts(), [0; 0]);
    });
}

#[test]
fn an_evicted_pod_that_nothing_replaces_soon_claims_no_room() {
    block_on(async {
        let mut sim = cluster(0, 3).await;
        let pinned = |node, kind| App {
            pin: Some(node),
            may_have_gap: true,
            ..App::new(kind, 1)
        };
        let slow = App {
            flush: seconds(900),
            ..pinned("h1", "Workflow")
        };
        let urgent = App {
            priority: 9,
            fills_node: true,
            ..pinned("h2", "StatefulSet")
        };
        sim.world().run_app("once", slow);
        sim.world().run_app("urgent", urgent);
        sim.world().run_app("low", pinned("h3", "StatefulSet"));
        sim.reboot("worker");
        let ends = async {
            until(&sim, |world| world.evictions > 0).await;
            sim.world().apps.remove("once");
            sim.world().pods.retain(|_, pod| pod.app != "once");
        };
        tokio::join!(sim.apply(), ends).0.unwrap();
    });
}

#[test]
fn a_second_member_with_a_service_of_its_own_does_not_follow_one_that_finds_no_node() {
    block_on(async {
        let mut sim = cluster(0, 2).await;
        let brokers = App {
            new_pods: NewPods::NeverSchedule,
            has_service_per_pod: true,
            ..App::new("StatefulSet", 3)
        };
        sim.world().run_app("brokers", brokers);
        assert_eq!(nodes_of(&sim, "brokers"), ["h1", "h1", "h2"]);
        sim.reboot("10.0.0.2");
        let error = sim.failure().await;
        assert!(error.contains("too few of its pods would serve"), "{error}");
        assert_eq!(ready(&sim, "brokers"), 2);
    });
}

#[test]
fn a_host_that_does_not_say_its_pause_image_is_not_spared_the_pod_check() {
    let cut_off_at = async |step| {
        let mut sim = cluster(0, 2).await;
        let config = "[plugins.'io.containerd.cri.v1.images'.pinned_images]\nsandbox = 'example.com/pause:3'\n";
        sim.world().lists_pause_image = false;
        sim.world().hosts[1].write("/etc/k0s/containerd.toml", config, 0o644);
        sim.set_env([1], "A", "1");
        sim.world().fault = Some((step, Fault::Partition));
        let _ = sim.apply().await;
        let mut waivers = sim.warnings("pod-check-skipped");
        waivers.retain(|waiver| !waiver.contains("the Kubernetes API"));
        assert_eq!(waivers, [""; 0], "at step {step}");
        sim.world().steps
    };
    for step in 1..block_on(cut_off_at(0)) {
        block_on(cut_off_at(step));
    }
}
