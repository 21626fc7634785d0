//! Hooks that fail, hang or take long.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Sim, block_on};
use crate::plan::{Approval, Command};

/// Counts its runs in `/ran`, and passes once `/mended` exists.
const FAILING: &str = "echo ran >> /ran; test -e /mended";

fn runs(sim: &Sim, host: usize) -> usize {
    sim.world().hosts[host]
        .files
        .get("/ran")
        .map_or(0, |file| file.text.lines().count())
}

#[test]
fn a_hook_is_owed_until_it_has_passed() {
    type Case = (&'static str, fn(&mut Sim));
    let cases: [Case; 3] = [
        ("install", |sim| sim.world().hosts[2] = Default::default()),
        ("upgrade", |sim| {
            sim.spec["k0s"]["version"] = "v1.34.3+k0s.0".into()
        }),
        ("reset", |sim| sim.spec["hosts"][2]["reset"] = true.into()),
    ];
    for (action, make_due) in cases {
        block_on(async {
            let mut sim = Sim::running(1, 2).await;
            sim.spec["hosts"][2]["hooks"][action]["after"] = json!([FAILING]);
            make_due(&mut sim);
            assert!(sim.failure().await.contains(&format!("{action}.after")));
            sim.take_starts();
            assert!(sim.failure().await.contains(&format!("{action}.after")));
            sim.world().hosts[2].write("/mended", "", 0o644);
            sim.converge().await;
            sim.converge().await;
            assert_eq!((runs(&sim, 2), sim.take_starts()), (3, vec![]), "{action}");
        });
    }
}

#[test]
fn an_owed_hook_is_forgotten_with_a_rollback_or_with_its_entry() {
    block_on(async {
        let mut sim = Sim::running(1, 2).await;
        sim.spec["hosts"][1]["hooks"]["upgrade"]["after"] = json!([FAILING]);
        sim.selector = crate::config::select::Selector::new(&["10.0.0.2".to_owned()]);
        let before = sim.spec.clone();
        sim.spec["k0s"]["version"] = "v1.33.10+k0s.0".into();
        let upgraded = sim.spec.clone();
        sim.set_env([1], "BAD", "1");
        assert!(
            sim.failure()
                .await
                .contains("rolled back to its previous files")
        );
        sim.spec = before;
        assert!(!sim.look().await.plan.has_changes());

        sim.spec = upgraded;
        assert!(sim.failure().await.contains("upgrade.after"));
        sim.spec["hosts"][1]["hooks"] = json!({});
        sim.converge().await;
        assert_eq!(runs(&sim, 1), 1);
    });
}

/// With a new file, `apply.before` runs inside the host's transaction.
async fn with_hook_in_restart(command: &str) -> Sim {
    let mut sim = Sim::running(1, 2).await;
    sim.spec["hosts"][1]["files"] = json!([{"data": "new", "dst": "/etc/new"}]);
    sim.spec["hosts"][1]["hooks"]["apply"]["before"] = json!([command]);
    sim
}

#[test]
fn a_stop_ends_a_hung_hook_and_rolls_back() {
    block_on(async {
        let sim = with_hook_in_restart("sleep 3000").await;
        let began = Instant::now();
        let (error, ()) = tokio::join!(sim.failure(), async {
            sleep(Duration::from_secs(60)).await;
            assert!(sim.world().hosts[1].runs_a_hook());
            sim.world().interrupt();
        });
        assert!(
            error.contains("the run was stopped") && began.elapsed() < Duration::from_secs(80),
            "{error}"
        );
        let world = sim.world();
        assert!(!world.hosts[1].runs_a_hook() && !world.hosts[1].files.contains_key("/etc/new"));
        assert_eq!((world.leftovers(), world.starts.len()), (vec![], 0));
    });
}

#[test]
fn a_long_hook_keeps_the_rollback_timer_off() {
    block_on(async {
        let sim = with_hook_in_restart("sleep 1000").await;
        sim.converge().await;
        assert_eq!(sim.take_starts(), [1]);
    });
}

#[test]
fn a_backup_runs_between_its_hooks_and_takes_no_lock() {
    block_on(async {
        let mut sim = Sim::running(1, 1).await;
        sim.spec["hosts"][1]["hooks"]["backup"] =
            json!({"before": ["echo before >> /log"], "after": ["echo after >> /log"]});
        sim.world().steal_lock(0);
        let path = sim.kept_file().with_file_name("backup.tar.gz");
        sim.run(Command::Backup { path: path.clone() }, Approval::Unlimited)
            .await
            .unwrap();
        crate::observe::archive::verify(&path, Some(crate::k0s::config::Database::Etcd)).unwrap();
        assert_eq!(sim.world().hosts[1].files["/log"].text, "before\nafter\n");
    });
}
