//! Each promise that the world checks is seen to break when its guard is taken out of the plan.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::losses::IN_DATA_DIR;
use super::pods::{App, NewPods, Pod};
use super::{Sim, block_on};
use crate::config::select::Selector;
use crate::config::{Drain, DrainStrategy};
use crate::plan::policy::window::Rolling;
use crate::plan::{Command, HostTask, Plan, Rollback, Schedule, Step, Work};

fn tasks(plan: &mut Plan) -> impl Iterator<Item = &mut HostTask> {
    plan.phases
        .iter_mut()
        .flat_map(|phase| match &mut phase.work {
            Work::Hosts { tasks, .. } => &mut tasks[..],
            Work::Cluster(_) => &mut [],
        })
}

fn without(plan: &mut Plan, is_guard: fn(&Step) -> bool) {
    tasks(plan).for_each(|task| task.steps.retain(|step| !is_guard(step)));
}

fn rolling(plan: &mut Plan) -> &mut Rolling {
    let found = plan
        .phases
        .iter_mut()
        .find_map(|phase| match &mut phase.work {
            Work::Hosts {
                schedule: Schedule::Rolling(rolling),
                ..
            } => Some(rolling),
            _ => None,
        });
    found.unwrap()
}

fn edit_drains(plan: &mut Plan, edit: fn(&mut Drain)) {
    for step in tasks(plan).flat_map(|task| &mut task.steps) {
        if let Step::Drain(drain) = step {
            edit(&mut drain.settings);
        }
    }
}

fn only_evict(plan: &mut Plan) {
    edit_drains(plan, |drain| drain.strategy = DrainStrategy::Evict);
}

fn ignore_refusals(plan: &mut Plan) {
    plan.findings = Default::default();
}

struct Case {
    promise: &'static str,
    /// Applied to three controllers and four workers.
    arrange: fn(&mut Sim),
    command: fn(&Sim) -> Command,
    /// What happens between the plan and its first step.
    meanwhile: fn(&Sim),
    remove_guard: fn(&mut Plan),
}

const APPLY: Case = Case {
    promise: "",
    arrange: |_| {},
    command: Sim::apply_command,
    meanwhile: |_| {},
    remove_guard: |_| {},
};

/// The promises that one round of the case's plan breaks.
fn broken(case: &Case, edit: fn(&mut Plan)) -> Vec<String> {
    block_on(async {
        let mut sim = Sim::running(3, 4).await;
        (case.arrange)(&mut sim);
        let command = (case.command)(&sim);
        let mut plan = sim.preview(command.clone()).await.plan;
        edit(&mut plan);
        (case.meanwhile)(&sim);
        tokio::time::sleep(Duration::from_secs(5)).await;
        let plan = Arc::new(plan);
        if !plan.is_refused() {
            let _ = sim
                .watched(&command, async |driver, holder| {
                    driver.observe(&sim.selector).await?;
                    match &plan.lock {
                        Some(controllers) => {
                            driver
                                .locked(controllers, holder, driver.run_round(&plan))
                                .await
                        }
                        None => driver.run_round(&plan).await,
                    }
                })
                .await;
        }
        tokio::time::sleep(Duration::from_secs(10)).await;
        let world = sim.world();
        [world.broken_promises.clone(), world.leftovers()].concat()
    })
}

#[test]
fn each_promise_breaks_without_its_guard() {
    let cases = [
        Case {
            promise: "a change without the lock",
            arrange: |sim| sim.set_env([3], "A", "1"),
            remove_guard: |plan| plan.lock = None,
            ..APPLY
        },
        Case {
            promise: "a restart took the quorum away",
            arrange: |sim| sim.set_env([1], "A", "1"),
            meanwhile: |sim| sim.world().stop(2),
            remove_guard: |plan| without(plan, |step| matches!(step, Step::Gate(_))),
            ..APPLY
        },
        // The quorum comes back by itself between the plan and its recovery.
        Case {
            promise: "a restart took the quorum away",
            arrange: |sim| {
                (0..3).for_each(|i| sim.world().stop(i));
                sim.set_env(0..3, "A", "1");
            },
            meanwhile: |sim| (0..3).for_each(|i| sim.world().start(i)),
            remove_guard: |plan| {
                without(plan, |step| matches!(step, Step::Gate(_)));
                for phase in &mut plan.phases {
                    if let Work::Hosts { schedule, .. } = &mut phase.work {
                        *schedule = Schedule::Parallel { limit: 3 };
                    }
                }
            },
            ..APPLY
        },
        Case {
            promise: "a removal took the quorum away",
            arrange: |sim| sim.spec["hosts"][1]["reset"] = true.into(),
            meanwhile: |sim| sim.world().stop(2),
            remove_guard: |plan| without(plan, |step| matches!(step, Step::Gate(_))),
            ..APPLY
        },
        Case {
            promise: "a controller was wiped while it was a member",
            arrange: |sim| sim.spec["hosts"][1]["reset"] = true.into(),
            remove_guard: |plan| without(plan, |step| matches!(step, Step::LeaveEtcd { .. })),
            ..APPLY
        },
        Case {
            promise: "a controller joined while its old member was listed",
            arrange: |sim| sim.world().hosts[1] = Default::default(),
            remove_guard: |plan| without(plan, |step| matches!(step, Step::LeaveEtcd { .. })),
            ..APPLY
        },
        Case {
            promise: "a node restarted under its pods",
            arrange: |sim| sim.set_env([3], "GOGC", "50"),
            remove_guard: |plan| without(plan, |step| matches!(step, Step::Drain { .. })),
            ..APPLY
        },
        Case {
            promise: "a command ran under a node's pods",
            arrange: |sim| {
                (sim.intent.restart, sim.command) = (true, Some("true".to_owned()));
                sim.selector = Selector::new(&["10.0.0.4".to_owned()]);
            },
            remove_guard: |plan| without(plan, |step| matches!(step, Step::Drain { .. })),
            ..APPLY
        },
        Case {
            promise: "more workers were cordoned than the budget allows",
            arrange: |sim| sim.set_env(3..7, "A", "1"),
            remove_guard: |plan| rolling(plan).budget = 2,
            ..APPLY
        },
        Case {
            promise: "a bad change reached a second host",
            arrange: |sim| {
                sim.spec["options"]["concurrency"]["workerDisruptionCount"] = 2.into();
                sim.set_env(3..7, "BAD", "1");
            },
            remove_guard: |plan| {
                rolling(plan)
                    .hosts
                    .values_mut()
                    .for_each(|host| host.risks.clear())
            },
            ..APPLY
        },
        Case {
            promise: "a bad change was left on a host",
            arrange: |sim| sim.set_env([3], "BAD", "1"),
            remove_guard: |plan| tasks(plan).for_each(|task| task.rollback = Rollback::Nothing),
            ..APPLY
        },
        Case {
            promise: "a host was restarted twice",
            arrange: |sim| {
                sim.intent.restart = true;
                sim.selector = Selector::new(&["10.0.0.4".to_owned()]);
            },
            remove_guard: |plan| plan.phases.extend(plan.phases.clone()),
            ..APPLY
        },
        Case {
            promise: "a second cluster was created",
            arrange: |sim| (0..3).for_each(|i| sim.world().hosts[i] = Default::default()),
            remove_guard: ignore_refusals,
            ..APPLY
        },
        Case {
            promise: "a machine that the file keeps was wiped",
            arrange: |sim| {
                let alias = sim.add_alias(3);
                sim.spec["hosts"][alias]["reset"] = true.into();
            },
            remove_guard: ignore_refusals,
            ..APPLY
        },
        Case {
            promise: "a host of another cluster was wiped",
            arrange: |sim| sim.give_another_ca(2),
            command: Sim::reset_command,
            remove_guard: ignore_refusals,
            ..APPLY
        },
        Case {
            promise: "a volume was deleted without consent",
            arrange: |sim| {
                sim.world().add_volume(3, IN_DATA_DIR, json!({}));
                sim.remove(3);
            },
            remove_guard: ignore_refusals,
            ..APPLY
        },
        Case {
            promise: "a bare pod was deleted without consent",
            arrange: |sim| {
                sim.world()
                    .pods
                    .insert("lonely".to_owned(), Pod::bare("h3"));
                sim.remove(3);
            },
            remove_guard: |plan| {
                ignore_refusals(plan);
                only_evict(plan);
            },
            ..APPLY
        },
        Case {
            promise: "a pod was moved off its data",
            arrange: |sim| {
                let app = App {
                    writes_to_host: true,
                    may_have_gap: true,
                    ..App::new("Deployment", 1)
                };
                sim.world().run_app("files", app);
                sim.reboot("h3");
            },
            remove_guard: only_evict,
            ..APPLY
        },
        Case {
            promise: "a pod was killed while it flushed",
            arrange: |sim| {
                let flush = Duration::from_secs(150);
                sim.world().run_app(
                    "slow",
                    App {
                        flush,
                        ..App::new("StatefulSet", 4)
                    },
                );
                sim.reboot("h3");
            },
            remove_guard: |plan| {
                edit_drains(plan, |drain| {
                    drain.grace_period = Some(Duration::from_secs(120))
                })
            },
            ..APPLY
        },
        Case {
            promise: "a host was wiped for a k0s.yaml that k0s refuses",
            arrange: |sim| {
                sim.spec["k0s"]["config"]["spec"]["api"]["extraArgs"] = json!({"a": "not a range"})
            },
            command: Sim::rebuild_command,
            remove_guard: |plan| without(plan, |step| matches!(step, Step::Validate(_))),
            ..APPLY
        },
        Case {
            promise: "a join token is still valid",
            arrange: |sim| sim.world().hosts[3] = Default::default(),
            remove_guard: |plan| plan.cleanup.tidy.clear(),
            ..APPLY
        },
        Case {
            promise: "h4 has staged files",
            arrange: |sim| sim.set_env(3..5, "BAD", "1"),
            remove_guard: |plan| plan.cleanup.tidy.clear(),
            ..APPLY
        },
        Case {
            promise: "h4 has muster's cordon or taint",
            arrange: |sim| {
                sim.drain_in_full();
                sim.set_env(3..5, "BAD", "1");
            },
            remove_guard: |plan| plan.cleanup.release.clear(),
            ..APPLY
        },
        Case {
            promise: "one lost too many pods",
            arrange: |sim| {
                sim.world().run_app("one", App::new("Deployment", 1));
                sim.set_env([3], "GOGC", "50");
            },
            remove_guard: only_evict,
            ..APPLY
        },
        Case {
            promise: "one lost too many pods",
            arrange: |sim| {
                sim.world().run_app("one", App::new("Deployment", 1));
                sim.set_env([3], "A", "1");
            },
            remove_guard: |plan| without(plan, |step| matches!(step, Step::Drain(_))),
            ..APPLY
        },
        Case {
            promise: "a Job ended while its runtime was away",
            arrange: |sim| {
                sim.world().run_job("h3", Duration::from_secs(7));
                sim.set_env([3], "A", "1");
            },
            remove_guard: |plan| without(plan, |step| matches!(step, Step::Drain(_))),
            ..APPLY
        },
        Case {
            promise: "a Node turned NotReady under its pods",
            arrange: |sim| sim.set_env([3], "SLOW", "1"),
            remove_guard: |plan| {
                for step in tasks(plan).flat_map(|task| &mut task.steps) {
                    match step {
                        Step::AwaitHealth(check) => check.deadline = None,
                        Step::Commit { timer, .. } => *timer = Some(Duration::from_secs(320)),
                        _ => {}
                    }
                }
            },
            ..APPLY
        },
        Case {
            promise: "three lost too many pods",
            arrange: |sim| {
                sim.world().run_app("three", App::new("StatefulSet", 3));
                sim.set_env(3..7, "GOGC", "50");
            },
            remove_guard: only_evict,
            ..APPLY
        },
        // The status from before the reboot still says Ready.
        Case {
            promise: "storage lost too many pods",
            arrange: |sim| {
                sim.world().run_app("storage", App::new("DaemonSet", 4));
                (sim.intent.restart, sim.intent.reboot) = (true, true);
                sim.selector = Selector::new(&["worker".to_owned()]);
            },
            remove_guard: |plan| without(plan, |step| matches!(step, Step::AwaitPods(_))),
            ..APPLY
        },
        Case {
            promise: "a host went down with a volume attached",
            arrange: |sim| {
                sim.world().attached_until =
                    Some(tokio::time::Instant::now() + Duration::from_secs(60));
                (sim.intent.restart, sim.intent.reboot) = (true, true);
                sim.selector = Selector::new(&["10.0.0.4".to_owned()]);
            },
            remove_guard: |plan| without(plan, |step| matches!(step, Step::AwaitDetach { .. })),
            ..APPLY
        },
        Case {
            promise: "a bad change reached a second host",
            arrange: |sim| sim.set_env(3..7, "FEW_PODS", "1"),
            remove_guard: |plan| without(plan, |step| matches!(step, Step::AwaitPods(_))),
            ..APPLY
        },
        Case {
            promise: "a bad change was left on a host",
            arrange: |sim| sim.set_env([3], "NO_PODS", "1"),
            remove_guard: |plan| tasks(plan).for_each(|task| task.preparation.clear()),
            ..APPLY
        },
        Case {
            promise: "a pod is astray",
            arrange: |sim| {
                sim.world().app("web").new_pods = NewPods::NeverGetReady;
                sim.set_env([3], "GOGC", "50");
            },
            remove_guard: |plan| plan.cleanup.release.clear(),
            ..APPLY
        },
    ];
    for case in &cases {
        assert_eq!(
            broken(case, |_| {}),
            [""; 0],
            "with the guard of: {}",
            case.promise
        );
        let unguarded = broken(case, case.remove_guard);
        assert!(
            unguarded.iter().any(|promise| promise == case.promise),
            "{}: {unguarded:?}",
            case.promise
        );
    }
}

/// These guards are not in the plan, so the test does what they prevent.
#[test]
fn the_world_notices_a_lifted_cordon_and_a_write_under_a_rivals_lock() {
    block_on(async {
        let sim = Sim::running(1, 1).await;
        sim.world().cordon_by_hand("h1");
        let work = async |driver: &crate::exec::Driver, holder: &crate::host::Holder| {
            driver.observe(&sim.selector).await?;
            let _lease = sim.machine(0).lock(holder).await;
            sim.world().steal_lock(0);
            tokio::time::sleep(Duration::from_secs(20)).await;
            driver
                .api()
                .edit_node("h1", |node| node.spec.unschedulable = false)
                .await
                .unwrap();
            Ok(())
        };
        sim.watched(&sim.apply_command(), work).await.unwrap();
        assert_eq!(
            sim.world().broken_promises,
            [
                "a change under another run's lock",
                "someone else's cordon was lifted"
            ]
        );
    });
}
