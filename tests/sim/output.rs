//! Golden files of what people read: plans, the status and errors.

use serde_json::json;
use tokio::time::Instant;

use super::world::Pod;
use super::{Sim, block_on};
use crate::plan::saved::{Invocation, Saved};
use crate::report::{plan, status::Status};
use crate::testing::golden;

async fn changed() -> Sim {
    console::set_colors_enabled(false);
    console::set_colors_enabled_stderr(false);
    let mut sim = Sim::running(3, 4).await;
    sim.world().pods.insert(
        "bare".to_owned(),
        Pod {
            node: "h3".to_owned(),
            ready_at: Instant::now(),
            gone_at: None,
        },
    );
    (0..3)
        .for_each(|i| sim.spec["hosts"][i]["installFlags"] = json!(["--disable-components=helm"]));
    (3..6).for_each(|i| {
        sim.spec["hosts"][i]["installFlags"] = json!([
            "--labels=tier=web",
            "--kubelet-extra-args=--max-pods=50 --token=planted-flag"
        ])
    });
    sim.set_env(3..6, "PASSWORD", "planted-env");
    sim.spec["k0s"]["config"]["spec"]["api"] = json!({"port": 6444, "sans": ["k8s.example.com"], "extraArgs": {"oidc-client-secret": "planted-config"}});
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
        let (survey, made) = changed().await.look().await;
        golden("plan.txt", &format!("{}\n", plan::text(&made, true)));
        golden("plan.md", &format!("{}\n", plan::markdown(&made)));
        golden("plan.json", &format!("{:#}\n", json!(made)));
        golden(
            "status.txt",
            &format!("{}\n", Status::new(&survey, &made).text()),
        );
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
            &format!("{}\n", plan::text(&sim.look().await.1, true)),
        );
    });
}

/// The file is one that a released muster wrote, and is never rewritten.
#[test]
fn a_saved_plan_of_format_1_opens_and_notices_what_moves() {
    block_on(async {
        let mut sim = changed().await;
        let (survey, made) = sim.look().await;
        let text = format!(
            "{:#}\n",
            json!(Saved::new(
                Invocation::default(),
                "salt".to_owned(),
                &sim.cluster(),
                &survey,
                &made
            ))
        );
        assert!(!text.contains("planted"));
        Saved::parse(include_str!("../golden/saved-plan-v1.json")).unwrap();
        let saved = Saved::parse(&text).unwrap();
        assert_eq!(saved.moved(&sim.cluster(), &survey, &made), [""; 0]);

        sim.world().start(4);
        sim.set_env([3], "PASSWORD", "another");
        let (survey, made) = sim.look().await;
        assert_eq!(
            saved.moved(&sim.cluster(), &survey, &made),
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
            sim.world().min_available = 4;
            sim.set_env([3], "A", "1");
        }),
        ("an unreachable host", |sim| {
            sim.world().hosts[4].cut_until =
                Some(Instant::now() + std::time::Duration::from_secs(999))
        }),
        ("a lock", |sim| {
            sim.world().hosts[0].lock = Some(crate::host::Holder {
                run: "r".into(),
                description: "bob@ci (pid 7) since 2026-01-01T10:00:00Z".into(),
            })
        }),
        ("a skipped minor", |sim| {
            sim.spec["k0s"]["version"] = "v1.36.1+k0s.0".into()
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
