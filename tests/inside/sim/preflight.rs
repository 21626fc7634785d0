//! `k0s sysinfo`, which needs the staged binary. The other checks are in the planner's tables.

use serde_json::json;

use super::{Sim, block_on};

/// Two bare hosts on which `localhost` does not resolve.
fn unfit() -> Sim {
    let sim = Sim::new(0, &["controller", "worker"]);
    (0..2).for_each(|i| sim.world().hosts[i].write("/etc/hosts", "", 0o644));
    sim
}

#[test]
fn every_host_that_k0s_rejects_is_named_and_none_is_installed() {
    block_on(async {
        let sim = unfit();
        let error = sim.failure().await;
        assert_eq!(
            error.matches("localhost: error: no such host").count(),
            2,
            "{error}"
        );
        assert!(sim.world().hosts.iter().all(|host| host.files.len() == 1));
    });
}

#[test]
fn the_apply_that_mends_a_host_is_not_refused() {
    for (key, fix) in [
        (
            "files",
            json!([{"data": "127.0.0.1 localhost", "dst": "/etc/hosts"}]),
        ),
        (
            "hooks",
            json!({"install": {"before": ["echo localhost >> /etc/hosts"]}}),
        ),
        ("installFlags", json!(["--ignore-pre-flight-checks"])),
    ] {
        block_on(async {
            let mut sim = unfit();
            (0..2).for_each(|i| sim.spec["hosts"][i][key] = fix.clone());
            sim.converge().await;
        });
    }
}

#[test]
fn a_hook_that_does_not_mend_it_stops_the_host_before_its_restart() {
    block_on(async {
        let mut sim = Sim::running(1, 1).await;
        sim.take_starts();
        sim.world().hosts[0].write("/etc/hosts", "", 0o644);
        sim.spec["hosts"][0]["hooks"]["upgrade"]["before"] = json!(["true"]);
        sim.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
        let error = sim.failure().await;
        assert!(error.contains("k0s would not start here"), "{error}");
        assert_eq!(
            (sim.take_starts(), sim.world().leftovers()),
            (vec![], vec![])
        );
    });
}

#[test]
fn a_rebuild_is_checked_before_its_first_deletion() {
    block_on(async {
        let mut sim = Sim::running(1, 1).await;
        sim.world().hosts[1].has_cgroup_v1 = true;
        sim.spec["k0s"]["version"] = "v1.35.4+k0s.0".into();
        assert!(
            sim.rebuild()
                .await
                .unwrap_err()
                .to_string()
                .contains("cgroup v1")
        );
        assert!(sim.world().hosts.iter().all(|host| host.is_up()));
    });
}

#[test]
fn a_rebuild_is_not_refused_for_a_drop_in_that_it_deletes() {
    block_on(async {
        let mut sim = Sim::new(0, &["controller", "worker"]);
        sim.spec["hosts"][1]["files"] =
            json!([{"data": "version = 2", "dst": "/etc/k0s/containerd.d/old.toml"}]);
        sim.converge().await;
        sim.spec["hosts"][1]["files"] = json!([]);
        sim.spec["k0s"]["version"] = "v1.36.3+k0s.0".into();
        sim.rebuild().await.unwrap();
    });
}
