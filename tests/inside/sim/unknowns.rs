//! What cannot be observed is never taken for absent, and one machine is never taken for two.

use super::objects::config_map;
use super::{Sim, block_on};

#[test]
fn a_machine_that_the_file_keeps_is_never_wiped() {
    for (controllers, host) in [(1, 0), (3, 1), (1, 1)] {
        block_on(async {
            let mut sim = Sim::running(controllers, 2).await;
            let alias = sim.add_alias(host);
            sim.spec["hosts"][alias]["reset"] = true.into();
            let writes = sim.world().writes;
            assert!(sim.failure().await.contains("are the same machine"));
            assert_eq!(sim.world().writes, writes);
        });
    }
}

#[test]
fn workers_drain_while_objects_cannot_be_read() {
    type Case = (fn(&mut Sim), &'static str);
    let faults: [Case; 2] = [
        // Only `--prune` lists every kind, so no other run meets this.
        (|sim| sim.world().objects.has_dead_api_service = true, ""),
        (
            |sim| {
                sim.world()
                    .objects
                    .maps
                    .get_mut("muster-inventory")
                    .unwrap()["data"]["objects"] = "[".into()
            },
            "muster-inventory",
        ),
    ];
    for (fault, cause) in faults {
        block_on(async {
            let mut sim = Sim::running(1, 2).await;
            sim.manifests = vec![config_map("old", "1")];
            sim.converge().await;
            sim.manifests.clear();
            fault(&mut sim);
            sim.set_env(1..=2, "A", "1");
            let warnings = sim.look().await.plan.findings.warnings().lines().concat();
            assert!(
                warnings.contains(cause) && warnings.is_empty() == cause.is_empty(),
                "{warnings}"
            );
            sim.converge().await;
            assert_eq!(sim.world().windows, [[1], [2]]);
        });
    }
}

#[test]
fn a_dead_webhook_blocks_its_manifest_and_fails_the_run_after_the_rollout() {
    block_on(async {
        let mut sim = Sim::running(1, 2).await;
        sim.manifests = vec![config_map("guarded", "1")];
        sim.converge().await;
        sim.world().objects.has_dead_webhook = true;
        sim.set_env(1..=2, "A", "1");
        let error = sim.failure().await;
        assert!(
            error.contains("default/guarded") && error.contains("policy.example.com"),
            "{error}"
        );
        assert_eq!(sim.world().windows, [[1], [2]]);
    });
}

#[test]
fn a_value_that_only_a_running_process_has_is_scrubbed() {
    block_on(async {
        let mut sim = Sim::running(1, 1).await;
        sim.set_env([1], "TOKEN", "1");
        sim.converge().await;
        let old = "known-only-to-the-process";
        sim.world().hosts[1]
            .process
            .as_mut()
            .unwrap()
            .environment
            .insert("TOKEN".to_owned(), old.to_owned());
        sim.spec["hosts"][1]["environment"].take();
        sim.look().await;
        assert_eq!(crate::secret::scrub(old), "***");
    });
}
