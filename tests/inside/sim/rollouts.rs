//! The order of a rollout, and each of its guards.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::world::Hiccup;
use super::{Sim, block_on};
use crate::config::select::Selector;
use crate::event::Event;
use crate::plan::Action;

fn forever() -> Option<Instant> {
    Some(Instant::now() + Duration::from_secs(1 << 20))
}

/// Runs `event` as soon as k0s has been started on some host.
async fn after_first_start(sim: &Sim, event: impl FnOnce()) {
    while sim.world().starts.is_empty() {
        sleep(Duration::from_millis(50)).await;
    }
    event();
}

#[test]
fn the_leader_goes_last_and_a_second_apply_writes_nothing() {
    block_on(async {
        let mut sim = Sim::running(3, 2).await;
        sim.set_env(0..5, "A", "1");
        sim.converge().await;
        assert_eq!(sim.take_starts(), [1, 2, 0, 3, 4]);
        let writes = sim.world().writes;
        sim.converge().await;
        assert_eq!(sim.world().writes, writes);
    });
}

#[test]
fn slow_hosts_do_not_hold_up_the_observation_of_the_others() {
    block_on(async {
        let mut sim = Sim::running(3, 1).await;
        sim.grow_to(100).await;
        [0, 3]
            .into_iter()
            .for_each(|i| sim.world().hosts[i].lag = Duration::from_secs(3));
        let (began, prompt) = (Instant::now(), Arc::new(AtomicUsize::new(0)));
        let counter = prompt.clone();
        let driver = sim.driver(Arc::new(move |event| {
            let is_prompt =
                matches!(event, Event::Observed) && began.elapsed() < Duration::from_secs(1);
            counter.fetch_add(is_prompt.into(), Ordering::Relaxed);
        }));
        driver.observe(&sim.selector).await.unwrap();
        assert_eq!(prompt.load(Ordering::Relaxed), 98);
    });
}

#[test]
fn workers_go_by_canary_zone_and_budget_and_few_pods_move_twice() {
    block_on(async {
        let mut sim = Sim::running(1, 20).await;
        for i in 1..=20 {
            sim.world().nodes.get_mut(&format!("h{i}")).unwrap()["metadata"]["labels"]["topology.kubernetes.io/zone"] =
                ["a", "b"][i % 2].into();
        }
        sim.spec["options"]["concurrency"]["workerDisruptionPercent"] = 25.into();
        sim.set_env(1..=20, "A", "1");
        sim.converge().await;
        let world = sim.world();
        assert_eq!(world.windows[0], [2]);
        assert!(
            world
                .windows
                .iter()
                .skip(1)
                .all(|window| !window.contains(&2)),
            "the canary had company"
        );
        assert_eq!(world.windows.iter().map(Vec::len).max(), Some(5));
        assert!(
            world.windows.iter().all(|window| window
                .iter()
                .map(|i| i % 2)
                .collect::<BTreeSet<usize>>()
                .len()
                == 1),
            "{:?}",
            world.windows
        );
        assert!(world.evictions <= 40 * 13 / 10, "{}", world.evictions);
    });
}

#[test]
fn broken_workers_go_first_and_count_against_the_budget() {
    block_on(async {
        let mut sim = Sim::running(1, 4).await;
        sim.world().stop(3);
        sim.set_env(1..=4, "A", "1");
        sim.converge().await;
        assert_eq!(sim.take_starts(), [3, 1, 2, 4]);

        sim.world().stop(4);
        sleep(Duration::from_secs(60)).await;
        sim.set_env(1..=4, "A", "2");
        sim.selector = Selector::new(&[
            "10.0.0.2".to_owned(),
            "10.0.0.3".to_owned(),
            "10.0.0.4".to_owned(),
        ]);
        assert!(
            sim.failure()
                .await
                .contains("used up by those that are unavailable already: h4 (10.0.0.5)")
        );
        sim.spec["options"]["concurrency"]["workerDisruptionCount"] = 2.into();
        sim.world().windows.clear();
        sim.converge().await;
        assert_eq!(sim.world().windows, [[1], [2], [3]]);
    });
}

#[test]
fn a_controller_that_dies_in_mid_rollout_closes_the_gate() {
    block_on(async {
        let mut sim = Sim::running(3, 0).await;
        sim.set_env(0..3, "A", "1");
        let (error, ()) = tokio::join!(sim.failure(), async {
            while !sim.world().starts.contains(&1) || sim.world().hosts[1].transaction.is_some() {
                sleep(Duration::from_millis(1)).await;
            }
            sim.world().stop(1);
        });
        assert!(
            error.contains("gate") && error.contains("a quorum needs 2"),
            "{error}"
        );
        assert_eq!(sim.take_starts(), [1]);
    });
}

#[test]
fn no_worker_starts_while_one_that_has_failed_is_rolled_back() {
    block_on(async {
        let mut sim = Sim::running(1, 6).await;
        sim.spec["options"]["concurrency"]["workerDisruptionCount"] = 2.into();
        sim.spec["hosts"][2]["hooks"]["restart"] =
            json!({"before": ["false"], "after": ["sleep 600"]});
        // With no pods, neither of the two that go side by side waits for the other.
        sim.world().apps.clear();
        sim.world().pods.clear();
        sim.set_env(1..=6, "GOGC", "50");
        sim.failure().await;
        assert_eq!(sim.take_starts(), [1, 3]);
    });
}

#[test]
fn a_lost_quorum_is_regained_together() {
    block_on(async {
        let sim = Sim::running(3, 1).await;
        (1..3).for_each(|i| sim.world().stop(i));
        sim.converge().await;
        assert_eq!(BTreeSet::from_iter(sim.take_starts()), [1, 2].into());
    });
}

#[test]
fn workers_are_drained_even_if_the_api_was_down_at_first() {
    block_on(async {
        let mut sim = Sim::running(3, 2).await;
        (0..3).for_each(|i| sim.world().stop(i));
        sim.set_env(3..5, "A", "1");
        sim.converge().await;
        assert_eq!(sim.world().windows, [[3], [4]]);
    });
}

#[test]
fn a_node_that_has_just_turned_ready_can_take_pods() {
    block_on(async {
        let mut sim = Sim::running(1, 2).await;
        sim.set_env([1], "GOGC", "50");
        for (key, effect, drained) in [
            ("node.kubernetes.io/not-ready", "NoSchedule", true),
            ("node.kubernetes.io/not-ready", "NoExecute", true),
            ("node.kubernetes.io/unreachable", "NoSchedule", true),
            ("node.kubernetes.io/unreachable", "NoExecute", true),
            ("node.kubernetes.io/unschedulable", "NoSchedule", true),
            ("node.kubernetes.io/disk-pressure", "NoSchedule", false),
            ("dedicated", "NoSchedule", false),
        ] {
            sim.world().nodes.get_mut("h2").unwrap()["spec"]["taints"] =
                json!([{"key": key, "effect": effect}]);
            assert_eq!(
                sim.look().await.plan.hosts[0].drain,
                drained,
                "{key}:{effect}"
            );
        }
    });
}

#[test]
fn a_narrowed_run_neither_loses_a_profile_nor_strands_workers() {
    block_on(async {
        let mut sim = Sim::running(3, 1).await;
        sim.spec["k0s"]["config"]["spec"]["workerProfiles"] =
            json!([{"name": "default", "values": {"maxPods": 9}}]);
        sim.selector = Selector::new(&["worker".to_owned()]);
        assert!(
            sim.failure()
                .await
                .contains("still serve its old worker profile")
        );
        (sim.spec["hosts"][0]["reset"], sim.selector) =
            (true.into(), Selector::new(&["10.0.0.1".to_owned()]));
        assert!(sim.failure().await.contains("through it alone"));
    });
}

#[test]
fn a_run_that_loses_its_lock_stops() {
    block_on(async {
        let mut sim = Sim::running(1, 6).await;
        sim.set_env(1..=6, "A", "1");
        let steal = || sim.world().steal_lock(0);
        let (error, ()) = tokio::join!(sim.failure(), after_first_start(&sim, steal));
        assert!(
            error.contains("lock was lost") && error.contains("bob@ci"),
            "{error}"
        );
        assert!(sim.take_starts().len() <= 3);
    });
}

#[test]
fn a_run_that_loses_its_lock_in_a_restart_says_so_and_leaves_the_host_alone() {
    block_on(async {
        let mut sim = Sim::running(1, 2).await;
        sim.set_env([1], "A", "1");
        let steal = || {
            sim.world().hosts[1].lag = Duration::from_secs(4);
            sim.world().steal_lock(0);
        };
        let (error, ()) = tokio::join!(sim.failure(), after_first_start(&sim, steal));
        assert!(
            error.contains("health: the cluster's lock was lost")
                && error.contains("this run restarted it"),
            "{error}"
        );
        assert!(sim.world().hosts[1].transaction.is_some());
    });
}

#[test]
fn a_throttled_request_of_any_kind_waits_as_long_as_it_is_told() {
    for request in [
        "GET /api/v1/nodes?",
        "GET /api/v1/nodes/",
        "PATCH /api/v1/nodes",
        "GET /readyz",
        "GET /apis/policy",
        "POST /api",
    ] {
        block_on(async {
            let mut sim = Sim::running(1, 2).await;
            sim.set_env([1], "A", "1");
            sim.world().hiccups = vec![(request, Hiccup::Status(429)); 5];
            let began = Instant::now();
            sim.converge().await;
            assert!(began.elapsed() >= 5 * super::api::RETRY_AFTER, "{request}");
            assert_eq!(
                (sim.take_starts(), sim.world().windows.len()),
                (vec![1], 1),
                "{request}"
            );
        });
    }
}

#[test]
fn a_silent_link_is_named_as_the_cause() {
    block_on(async {
        let mut sim = Sim::running(1, 2).await;
        sim.set_env([1], "A", "1");
        let fall_silent = async {
            after_first_start(&sim, || ()).await;
            sleep(Duration::from_secs(1)).await;
            sim.world().hosts[1].lag = Duration::from_secs(400);
        };
        let (said, ()) = tokio::join!(sim.failure(), fall_silent);
        assert!(said.contains("its SSH link has been silent for"), "{said}");
    });
}

#[test]
fn events_tell_of_a_cordon_only_where_muster_made_one() {
    block_on(async {
        let mut sim = Sim::running(1, 3).await;
        sim.world().cordon_by_hand("h1");
        sim.set_env(1..=2, "A", "1");
        sim.converge().await;
        let events = sim.json_events();
        let cordons = events.iter().filter(|event| {
            event["step"]
                .as_str()
                .is_some_and(|step| step.ends_with("cordon"))
        });
        assert_eq!(
            cordons
                .map(|event| event["host"].clone())
                .collect::<Vec<_>>(),
            ["10.0.0.3"; 2]
        );
    });
}

#[test]
fn a_minor_upgrade_of_a_controller_is_not_rolled_back_and_a_failed_rollback_is_loud() {
    block_on(async {
        let mut sim = Sim::running(3, 1).await;
        sim.set_env([3], "A", "1");
        let (error, ()) = tokio::join!(
            sim.failure(),
            after_first_start(&sim, || sim.world().hosts[3].broken = true)
        );
        assert!(error.contains("THE ROLLBACK FAILED TOO"), "{error}");
        sim.world().hosts[3].broken = false;
        sim.converge().await;

        sim.take_starts();
        sim.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
        sim.set_env(0..3, "BAD", "1");
        assert!(sim.failure().await.contains("stays on the new version"));
        sleep(Duration::from_secs(3600)).await;
        assert_eq!(sim.take_starts(), [1]);
        assert_eq!(
            sim.world().hosts[1].process.as_ref().unwrap().version(),
            "v1.34.3+k0s.0"
        );
    });
}

#[test]
fn crashes_of_long_ago_do_not_fail_a_rollback_that_needs_no_restart() {
    block_on(async {
        let mut sim = Sim::running(1, 2).await;
        sim.world().hosts[1].auto_restarts = 2;
        sim.world().hosts[1].pinned = ["/etc/k0s/k0sworker.env".to_owned()].into();
        sim.set_env([1], "A", "1");
        let error = sim.failure().await;
        assert!(error.contains("and is healthy"), "{error}");
        assert_eq!(sim.world().leftovers(), [""; 0]);
    });
}

#[test]
fn growing_disturbs_nobody_and_a_dead_controller_can_be_removed() {
    block_on(async {
        let mut sim = Sim::new(
            0,
            &["controller", "worker", "controller", "controller", "worker"],
        );
        let all = sim.spec["hosts"].clone();
        sim.spec["hosts"].as_array_mut().unwrap().truncate(2);
        sim.converge().await;
        sim.spec["hosts"] = all;
        sim.converge().await;
        assert_eq!(sim.take_starts(), [0, 1, 2, 3, 4]);

        sim.world().stop(3);
        sim.world().hosts[3].cut_until = forever();
        (sim.spec["hosts"][2]["reset"], sim.spec["hosts"][3]["reset"]) =
            (true.into(), false.into());
        sim.selector = Selector::new(&["10.0.0.3".to_owned()]);
        assert!(sim.failure().await.contains("a quorum needs 2"));
        (sim.spec["hosts"][3]["reset"], sim.selector) = (true.into(), Selector::default());
        sim.converge().await;
        assert_eq!(sim.world().members, [0]);
        assert_eq!(sim.take_starts(), [0; 0]);
    });
}

#[test]
fn a_change_of_profile_or_external_address_restarts_the_workers_it_concerns() {
    block_on(async {
        let mut sim = Sim::running(1, 3).await;
        sim.spec["hosts"][2]["installFlags"] = json!(["--profile=big"]);
        sim.spec["k0s"]["config"]["spec"]["workerProfiles"] = json!([{"name": "big"}]);
        sim.converge().await;
        sim.take_starts();
        sim.spec["k0s"]["config"]["spec"]["workerProfiles"] =
            json!([{"name": "big", "values": {"maxPods": 500}}]);
        sim.converge().await;
        assert_eq!(sim.take_starts(), [0, 2]);
        for (external, server) in [
            (json!("k8s.example.com"), "https://k8s.example.com:6443"),
            (json!(null), "https://10.0.0.1:6443"),
        ] {
            sim.spec["k0s"]["config"]["spec"]["api"]["externalAddress"] = external;
            sim.converge().await;
            assert_eq!(sim.take_starts(), [0, 1, 2, 3]);
            assert!(
                sim.world().hosts[1].files["/var/lib/k0s/kubelet.conf"]
                    .text
                    .contains(server)
            );
        }
    });
}

#[test]
fn an_adopted_worker_gets_its_new_profile_though_the_first_run_stops_short() {
    block_on(async {
        let mut sim = Sim::running(1, 2).await;
        sim.world().hosts[1]
            .process
            .as_mut()
            .unwrap()
            .environment
            .clear();
        sim.spec["k0s"]["config"]["spec"]["workerProfiles"] =
            json!([{"name": "default", "values": {"maxPods": 9}}]);
        sim.world().freeze_web();
        assert!(sim.failure().await.contains("drain"));
        sim.world().app("web").min_available = Some(2);
        sim.converge().await;
        assert_eq!(sim.take_starts(), [0, 1, 2]);
    });
}

#[test]
fn pruning_spares_a_file_that_the_host_had_before() {
    block_on(async {
        let mut sim = Sim::running(1, 0).await;
        sim.world().hosts[0].write("/etc/hosts", "theirs", 0o644);
        sim.spec["hosts"][0]["files"] =
            json!([{"data": "a", "dst": "/etc/hosts"}, {"data": "b", "dst": "/etc/ours"}]);
        sim.converge().await;
        (sim.spec["hosts"][0]["files"], sim.intent.prune) = (json!([]), true);
        sim.converge().await;
        let files = sim.world().hosts[0].files.clone();
        assert!(files.contains_key("/etc/hosts") && !files.contains_key("/etc/ours"));
    });
}

#[test]
fn an_object_that_is_replaced_before_its_pruning_is_not_said_to_be_deleted() {
    block_on(async {
        let mut sim = Sim::running(1, 1).await;
        sim.manifests = vec![super::config_map("old", "v")];
        sim.converge().await;
        (sim.manifests, sim.intent.prune) = (Vec::new(), true);
        sim.set_env([1], "A", "1");
        let replace =
            || sim.world().objects.maps.get_mut("old").unwrap()["metadata"]["uid"] = "other".into();
        tokio::join!(sim.converge(), after_first_start(&sim, replace));
        let events = json!(sim.json_events()).to_string();
        assert!(events.contains("kept ConfigMap default/old"));
        assert!(sim.world().objects.maps.contains_key("old"));
    });
}

#[test]
fn a_busy_api_server_delays_a_rollout_and_does_not_end_it() {
    let cases: [&[(&str, Hiccup)]; 5] = [
        &[("PATCH /api/v1/nodes", Hiccup::Stall)],
        &[("POST", Hiccup::Stall); 3],
        &[("POST", Hiccup::Status(409)); 2],
        &[("POST", Hiccup::Status(504)); 100],
        &[("GET /api/v1/pods", Hiccup::Status(429)); 2],
    ];
    for hiccups in cases {
        block_on(async {
            let mut sim = Sim::running(1, 8).await;
            sim.spec["options"]["concurrency"]["workerDisruptionPercent"] = 50.into();
            sim.set_env(1..=8, "A", "1");
            tokio::join!(
                sim.converge(),
                after_first_start(&sim, || sim.world().hiccups = hiccups.to_vec())
            );
            assert!(sim.world().hiccups.is_empty());
        });
    }
}

#[test]
fn a_probe_that_cannot_be_deleted_does_not_hide_why_it_failed() {
    block_on(async {
        let mut sim = Sim::running(1, 2).await;
        sim.set_env([1], "NO_PODS", "1");
        let forbid = || sim.world().hiccups = vec![("DELETE", Hiccup::Status(403))];
        let (error, ()) = tokio::join!(sim.failure(), after_first_start(&sim, forbid));
        assert!(error.contains("Failed to create pod sandbox"), "{error}");
        assert!(sim.world().hiccups.is_empty());
    });
}

#[test]
fn drain_settings_have_their_effect() {
    block_on(async {
        let mut sim = Sim::running(1, 2).await;
        sim.world()
            .pods
            .insert("bare".to_owned(), super::pods::Pod::bare("h1"));
        sim.set_env([1], "GOGC", "50");
        sim.spec["options"]["drain"] = json!({"force": false});
        assert!(
            sim.failure()
                .await
                .contains("default/bare has no controller")
        );
        assert_eq!(sim.world().evictions, 0);
        assert_eq!(sim.world().leftovers(), [""; 0]);
        sim.spec["options"]["drain"] = json!({"enabled": false});
        assert!(!sim.look().await.plan.hosts[0].drain);

        sim.spec["options"] =
            json!({"evictTaint": {"enabled": true}, "drain": {"strategy": "evict"}});
        let tainted = || {
            assert_eq!(
                sim.world().nodes["h1"]["spec"]["taints"],
                json!([{"key": "k0sctl.k0sproject.io/evict", "value": "true", "effect": "NoExecute"}])
            )
        };
        tokio::join!(sim.converge(), after_first_start(&sim, tainted));
        assert_eq!(sim.world().nodes["h1"]["spec"]["taints"], json!([]));
    });
}

/// With `SIM_HOSTS=500,5000` this is also the benchmark of planning.
#[test]
fn api_calls_do_not_grow_with_the_fleet() {
    let sizes = std::env::var("SIM_HOSTS").unwrap_or_else(|_| "20,250".to_owned());
    let calls = |size: usize| {
        block_on(async {
            let mut sim = Sim::running(3, 1).await;
            sim.grow_to(size).await;
            sim.set_env(3..6, "GOGC", "50");
            let (before, began) = (sim.world().api_calls, std::time::Instant::now());
            let plan = sim.look().await.plan;
            assert_eq!(
                plan.changed()
                    .filter(|host| host.action == Action::Restart && host.drain)
                    .count(),
                3
            );
            let calls = sim.world().api_calls - before;
            println!(
                "planned {size} hosts in {:.3} s with {calls} API calls",
                began.elapsed().as_secs_f64()
            );
            calls
        })
    };
    assert_eq!(
        sizes
            .split(',')
            .map(|size| calls(size.parse().unwrap()))
            .collect::<BTreeSet<usize>>()
            .len(),
        1
    );
}
