//! Golden files of what people read: plans, the status and errors.

use serde_json::json;
use tokio::time::Instant;

use super::pods::{App, Pod};
use super::{Sim, block_on};
use crate::exec::Planned;
use crate::inside::testing::golden;
use crate::plan::saved::{Invocation, Saved};
use crate::report::plan::{self, Detail};

async fn changed() -> Sim {
    console::set_colors_enabled(false);
    console::set_colors_enabled_stderr(false);
    let mut sim = Sim::running(3, 4).await;
    sim.world().pods.insert("bare".to_owned(), Pod::bare("h3"));
    sim.world().run_app(
        "database",
        App {
            pin: Some("h4"),
            ..App::new("StatefulSet", 1)
        },
    );
    (0..3)
        .for_each(|i| sim.spec["hosts"][i]["installFlags"] = json!(["--disable-components=helm"]));
    (3..6).for_each(|i| {
        sim.spec["hosts"][i]["installFlags"] = json!([
            "--labels=tier=web",
            "--kubelet-extra-args=--max-pods=50 --provider-id=planted-flag"
        ])
    });
    sim.set_env(3..6, "PASSWORD", "planted-env");
    sim.spec["k0s"]["config"]["spec"]["api"] = json!({"k0sApiPort": 9444, "sans": ["k8s.example.com"], "extraArgs": {"oidc-client-secret": "planted-config"}});
    sim.world().hosts[6].write(
        "/etc/systemd/system/k0sworker.service.d/env.conf",
        "# by hand",
        0o644,
    );
    sim
}

#[test]
fn plans_and_status() {
    block_on(async {
        let sim = changed().await;
        let made = sim.look().await.plan;
        golden(
            "plan.txt",
            &format!("{}\n", plan::text(&made, Detail::Changes)),
        );
        golden(
            "plan.md",
            &format!("{}\n", plan::markdown(&made, Detail::Changes)),
        );
        golden(
            "plan-verbose.txt",
            &format!("{}\n", plan::text(&made, Detail::Steps)),
        );
        golden("plan.json", &format!("{:#}\n", json!(made)));
        golden(
            "status.txt",
            &format!("{}\n", sim.status().await.text(None)),
        );
    });
}

#[test]
fn a_service_whose_unit_is_damaged_is_stopped_and_not_absent() {
    block_on(async {
        let sim = Sim::running(1, 1).await;
        sim.world().hosts[1].process = None;
        sim.world().hosts[1].write("/etc/systemd/system/k0sworker.service", "[Unit]", 0o644);
        let status = json!(sim.status().await);
        assert_eq!(status["hosts"][1]["service"], "stopped");
    });
}

#[test]
fn the_plan_of_a_rebuild() {
    block_on(async {
        console::set_colors_enabled(false);
        let sim = Sim::running(1, 1).await;
        let rebuild = crate::plan::Rebuild {
            keep: vec!["/srv/cache".to_owned()],
            keep_ca: true,
            kept_file: "kept.json".into(),
            restore: None,
        };
        let made = sim
            .preview(crate::plan::Command::Rebuild(rebuild))
            .await
            .plan;
        golden(
            "rebuild-verbose.txt",
            &format!("{}\n", plan::text(&made, Detail::Steps)),
        );
    });
}

#[test]
fn no_secret_is_in_any_event() {
    block_on(async {
        let mut sim = changed().await;
        sim.spec["hosts"][3]["hooks"]["apply"]["after"] = json!(["echo planted-hook >> /log"]);
        sim.converge().await;
        let events = json!(sim.json_events()).to_string();
        assert!(events.contains("PASSWORD") && !events.contains("planted"));
    });
}

#[test]
fn a_plan_for_many_hosts_fits_a_screen() {
    block_on(async {
        let mut sim = Sim::running(3, 1).await;
        sim.grow_to(500).await;
        sim.set_env(3..500, "A", "1");
        golden(
            "plan-500.txt",
            &format!("{}\n", plan::text(&sim.look().await.plan, Detail::Changes)),
        );
    });
}

#[test]
fn a_plan_that_is_cut_short_shows_all_that_is_deleted() {
    block_on(async {
        let mut sim = Sim::running(1, 0).await;
        sim.manifests = vec![super::config_map("doomed", "v")];
        sim.spec["hosts"][0]["files"] = json!([{"data": "1", "dst": "/srv/doomed"}]);
        sim.converge().await;
        sim.manifests = Vec::from_iter((0..50).map(|i| super::config_map(&format!("m{i}"), "v")));
        let files = (0..50).map(|i| json!({"data": "1", "dst": format!("/etc/many/{i}")}));
        sim.spec["hosts"][0]["files"] = files.collect();
        sim.intent.prune = true;
        let made = sim.look().await.plan;
        for show in [plan::text, plan::markdown] {
            let shown = show(&made, Detail::Changes);
            for part in ["- ConfigMap default/doomed", "/srv/doomed", " more, which"] {
                assert!(shown.contains(part), "{part}: {shown}");
            }
        }
    });
}

#[test]
fn a_saved_plan_holds_no_secret_and_notices_what_moves() {
    block_on(async {
        let mut sim = changed().await;
        let Planned {
            observed,
            plan: made,
        } = sim.look().await;
        let text = format!(
            "{:#}\n",
            json!(Saved::new(
                Invocation::default(),
                "salt".to_owned(),
                &sim.cluster(),
                &observed,
                &made
            ))
        );
        assert!(!text.contains("planted"));
        let saved = Saved::parse(&text).unwrap();
        assert_eq!(saved.moved(&sim.cluster(), &observed, &made), [""; 0]);

        sim.world().start(4);
        sim.set_env([3], "PASSWORD", "another");
        let Planned {
            observed,
            plan: made,
        } = sim.look().await;
        assert_eq!(
            saved.moved(&sim.cluster(), &observed, &made),
            ["the config has changed", "host 10.0.0.5 has changed"]
        );
    });
}

#[test]
fn errors() {
    type Case = (&'static str, fn(&mut Sim));
    let cases: [Case; 8] = [
        ("a bad change", |sim| sim.set_env(3..5, "BAD", "1")),
        ("an impossible budget", |sim| {
            sim.world().freeze_web();
            sim.drain_in_full();
            sim.set_env([3], "A", "1");
        }),
        ("an unreachable host", |sim| {
            sim.world().hosts[4].cut_until =
                Some(Instant::now() + std::time::Duration::from_secs(999))
        }),
        ("a lock", |sim| sim.world().steal_lock(0)),
        ("a skipped minor", |sim| {
            sim.spec["k0s"]["version"] = "v1.36.1+k0s.0".into();
            sim.spec["hosts"][0]["k0sDownloadURL"] = "http://mirror/k0s".into();
        }),
        ("another storage", |sim| {
            sim.spec["k0s"]["config"]["spec"]["storage"] =
                json!({"type": "kine", "kine": {"dataSource": "mysql://db"}})
        }),
        ("clocks and clones", |sim| {
            sim.world().hosts[3].clock_ahead = 90;
            (3..5).for_each(|i| sim.world().hosts[i].machine_id = Some("same"));
            sim.set_env(3..5, "A", "1");
        }),
        ("workers without their controllers", |sim| {
            let mut world = sim.world();
            (0..3).for_each(|i| world.hosts[i] = Default::default());
        }),
    ];
    let describe = |(name, prepare): Case| {
        block_on(async {
            console::set_colors_enabled_stderr(false);
            let mut sim = Sim::running(3, 2).await;
            prepare(&mut sim);
            format!("## {name}\n{}\n", sim.failure().await)
        })
    };
    golden("errors.txt", &cases.map(describe).join("\n"));
}
