//! Edits of k0s.yaml and of `files`, followed through to the processes.

use serde_json::json;

use super::{Sim, block_on};
use crate::plan::{Apply, Approval, Command};

fn new_pause_image(sim: &mut Sim) {
    sim.spec["k0s"]["config"]["spec"]["images"] = json!({"pause": {"version": "4"}});
}

#[test]
fn a_controllers_worker_restarts_once_every_controller_is_new() {
    block_on(async {
        let mut sim = Sim::new(
            0,
            &[
                "controller+worker",
                "controller+worker",
                "controller",
                "worker",
            ],
        );
        sim.spec["hosts"][3]["hooks"]["apply"] =
            json!({"before": ["echo before >> /log"], "after": ["echo after >> /log"]});
        sim.converge().await;
        sim.take_starts();
        new_pause_image(&mut sim);
        sim.converge().await;
        assert_eq!(sim.take_starts(), [1, 2, 0, 3, 1, 0]);
        assert_eq!(
            sim.world().hosts[3].files["/log"].text,
            "before\nafter\n".repeat(2)
        );
    });
}

#[test]
fn a_lone_controller_restarts_once_with_its_old_profile_gone() {
    block_on(async {
        let mut sim = Sim::new(0, &["controller+worker"]);
        sim.converge().await;
        sim.take_starts();
        let name = "worker-config-default-1.33";
        sim.world()
            .objects
            .maps
            .insert(name.to_owned(), super::config_map(name, "old"));
        new_pause_image(&mut sim);
        sim.converge().await;
        assert_eq!(sim.take_starts(), [0]);
        assert!(sim.world().objects.maps.is_empty());
    });
}

#[test]
fn workers_that_a_run_left_out_get_their_settings_later_unless_those_are_back() {
    block_on(async {
        let mut sim = Sim::running(1, 2).await;
        sim.take_starts();
        new_pause_image(&mut sim);
        sim.selector =
            crate::config::select::Selector::new(&["controller".to_owned(), "10.0.0.2".to_owned()]);
        sim.converge().await;
        assert_eq!(sim.take_starts(), [0, 1]);
        sim.selector = Default::default();
        let due: Vec<usize> = sim
            .look()
            .await
            .plan
            .changed()
            .map(|host| host.id.position())
            .collect();
        assert_eq!(due, [2]);

        sim.spec["k0s"]["config"]["spec"]["images"] = json!(null);
        sim.converge().await;
        assert_eq!(sim.take_starts(), [0, 1]);
    });
}

#[test]
fn a_worker_that_was_rolled_back_under_a_new_profile_restarts_when_that_is_reverted() {
    block_on(async {
        let mut sim = Sim::running(1, 2).await;
        let before = sim.spec.clone();
        new_pause_image(&mut sim);
        sim.set_env(1..3, "BAD", "1");
        sim.failure().await;
        sim.take_starts();
        sim.spec = before;
        sim.converge().await;
        assert_eq!(sim.take_starts(), [0, 1]);
    });
}

#[test]
fn a_worker_that_is_stopped_or_reboots_during_a_restore_is_pointed_at_the_new_controller() {
    block_on(async {
        let mut sim = Sim::new(0, &["controller", "worker", "worker", "controller"]);
        let spare = sim.spec["hosts"].as_array_mut().unwrap().pop().unwrap();
        sim.converge().await;
        let path = sim.kept_file().with_file_name("backup.tar.gz");
        sim.run(Command::Backup { path: path.clone() }, Approval::Unlimited)
            .await
            .unwrap();
        sim.world().hosts[0] = Default::default();
        sim.world().members.clear();
        sim.world().stop(1);
        sim.spec["hosts"][0] = spare;
        sim.aliases.insert(0, 3);
        sim.spec["hosts"][0]["hooks"]["install"]["after"] = json!(["false"]);
        let restore = Command::Apply(Apply {
            restore: Some(path),
            ..Apply::default()
        });
        sim.run(restore, Approval::Unlimited).await.unwrap_err();
        sim.world().start(2);
        sim.spec["hosts"][0]["hooks"] = json!({});
        sim.converge().await;
        for worker in &sim.world().hosts[1..3] {
            assert!(
                worker.files["/var/lib/k0s/kubelet.conf"]
                    .text
                    .contains("https://10.0.0.4:6443")
            );
        }
    });
}

#[test]
fn without_a_config_every_host_keeps_its_settings() {
    block_on(async {
        let mut sim = Sim::running(1, 1).await;
        new_pause_image(&mut sim);
        let config = &mut sim.spec["k0s"]["config"]["spec"];
        config["api"]["externalAddress"] = "k8s.example.com".into();
        config["workerProfiles"] = json!([{"name": "default", "values": {"maxPods": 9}}]);
        sim.converge().await;
        sim.take_starts();
        let config = sim.spec["k0s"]["config"].take();
        assert!(!sim.look().await.plan.has_changes());
        sim.set_env(0..2, "A", "1");
        sim.converge().await;
        assert_eq!(sim.take_starts(), [0, 1]);
        assert!(
            sim.world().hosts[0].files["/etc/k0s/k0s.yaml"]
                .text
                .contains("maxPods: 9")
        );
        sim.spec["k0s"]["config"] = config;
        assert!(!sim.look().await.plan.has_changes());
    });
}

#[test]
fn five_thousand_files_leave_a_small_stamp_and_one_that_changes_is_noticed() {
    block_on(async {
        let mut sim = Sim::running(1, 1).await;
        let files = (0..5000).map(|i| json!({"data": "1", "dst": format!("/etc/many/{i}")}));
        sim.spec["hosts"][1]["files"] = files.collect();
        sim.converge().await;
        assert!(
            sim.world().hosts[1].files["/etc/k0s/k0sworker.env"]
                .text
                .len()
                < 1000
        );
        sim.spec["hosts"][1]["files"][4000]["data"] = "2".into();
        let plan = sim.look().await.plan;
        let reasons = plan
            .changed()
            .flat_map(|host| &host.reasons)
            .map(ToString::to_string);
        assert_eq!(
            Vec::from_iter(reasons),
            ["file /etc/many/4000 has new content"]
        );
    });
}
