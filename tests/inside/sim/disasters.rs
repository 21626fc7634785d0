//! `recover`, `restore` and `etcd defrag`. The first two meet a fault at every step, and the same
//! command then finishes them.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::archives::Data;
use super::world::{Fault, World, address, sample};
use super::{Sim, block_on, run_case};
use crate::config::Cluster;
use crate::plan::{Approval, Command};
use crate::report::failure;

const BACKED_UP: Data = Data {
    write: 7,
    revision: 70,
};
const LAST: Data = Data {
    write: 9,
    revision: 90,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Disaster {
    /// Three of five controllers are off, and of the two survivors the second has the last write.
    LostQuorum,
    /// All three are up, and go back to a backup.
    BadChange,
}

impl World {
    fn power_off(&mut self, i: usize) {
        self.stop(i);
        self.hosts[i].cut_until = Some(Instant::now() + Duration::from_secs(86_400));
    }

    /// Whether a host that is on has the write, in its database or in a backup.
    fn holds(&self, write: u64) -> bool {
        let mut on = self.hosts.iter().filter(|host| host.cut_until.is_none());
        on.any(|host| {
            let saved = host
                .files
                .values()
                .filter_map(|file| Data::of_text(&file.text));
            saved.chain([host.data]).any(|data| data.write == write)
        })
    }
}

fn without_the_first_three(mut cluster: Cluster) -> Cluster {
    cluster.hosts[..3]
        .iter_mut()
        .for_each(|host| host.is_lost = true);
    cluster
}

async fn strike(disaster: Disaster) -> (Sim, Command) {
    let controllers = if disaster == Disaster::LostQuorum {
        5
    } else {
        3
    };
    let mut sim = Sim::running(controllers, 2).await;
    sim.spec["options"] = json!({"rollout": {"healthTimeout": "40s"}});
    (0..controllers).for_each(|i| sim.world().hosts[i].data = LAST);
    sim.take_starts();
    let scratch = sim.home.path().to_owned();
    if disaster == Disaster::BadChange {
        let archive = scratch.join("backup.tar.gz");
        std::fs::write(&archive, BACKED_UP.archive()).unwrap();
        return (sim, Command::Restore { archive });
    }
    (0..3).for_each(|i| sim.world().power_off(i));
    sim.world().hosts[3].data = BACKED_UP;
    sim.reading = without_the_first_three;
    (sim, Command::Recover { scratch })
}

async fn succeed(sim: &Sim, command: Command) {
    if let Err(error) = sim.run(command, Approval::Unlimited).await {
        panic!("{}", failure::text(&error));
    }
}

/// Returns how many steps the first run took.
async fn scenario(disaster: Disaster, fault: Option<(usize, Fault)>) -> usize {
    let (mut sim, command) = strike(disaster).await;
    let pods = Vec::from_iter(sim.world().pods.keys().cloned());
    sim.world().fault = fault;
    let outcome = sim.run(command.clone(), Approval::Unlimited).await;
    let steps = sim.world().steps;
    sim.world().fault = None;
    assert!(sim.world().holds(LAST.write), "the last write is gone");
    if let Err(error) = outcome {
        assert!(fault.is_some(), "{}", failure::text(&error));
        sleep(Duration::from_secs(3)).await;
        succeed(&sim, command).await;
    }

    let expected = if disaster == Disaster::LostQuorum {
        LAST
    } else {
        BACKED_UP
    };
    let founder = sim.world().members[0];
    let data = sim.world().hosts[founder].data;
    assert!(
        data.write == expected.write && data.revision > 1_000_000 * LAST.revision,
        "{data:?}"
    );
    assert!(sim.world().api_is_ready(founder) && sim.world().holds(LAST.write));
    if disaster == Disaster::LostQuorum {
        assert_eq!(sim.world().members, [4]);
        for worker in 5..7 {
            let config = sim.world().hosts[worker]
                .text("/var/lib/k0s/kubelet.conf")
                .unwrap();
            assert!(config.contains(&address(4)), "{config}");
        }
        for i in 0..3 {
            sim.world().hosts[i].cut_until = None;
            sim.world().reboot(i);
        }
        sim.reading = |cluster| cluster;
    } else {
        let starts = sim.take_starts();
        assert!(
            starts.iter().all(|host| *host < 3),
            "a worker was restarted: {starts:?}"
        );
        assert!(fault.is_some() || !sim.look().await.plan.has_changes());
    }
    sim.converge().await;
    let world = sim.world();
    assert_eq!(world.members.len(), world.hosts.len() - 2);
    assert!(world.members.iter().all(|i| world.hosts[*i].data == data));
    assert!(pods.iter().all(|name| world.pods.contains_key(name)) && world.evictions == 0);
    steps
}

fn at_every_step(disaster: Disaster) {
    let run = |fault| run_case((disaster, fault), scenario(disaster, fault));
    let steps = run(None);
    assert!(steps > 50, "{steps}");
    for step in 1..=steps {
        run(Some((step, Fault::KilledAfter)));
    }
    let others = [
        Fault::Refused,
        Fault::DroppedAfter,
        Fault::Interrupt,
        Fault::KilledBefore,
    ];
    for step in sample(1..=steps) {
        run(Some((step, others[step % others.len()])));
    }
}

#[test]
fn every_step_of_a_recovery() {
    at_every_step(Disaster::LostQuorum);
}

#[test]
fn every_step_of_a_restore() {
    at_every_step(Disaster::BadChange);
}

#[test]
fn a_recovery_changes_nothing_until_the_lost_are_named_nor_where_there_is_a_quorum() {
    block_on(async {
        let (mut sim, command) = strike(Disaster::LostQuorum).await;
        sim.reading = |cluster| cluster;
        let writes = sim.world().writes;
        let error = sim
            .run(command.clone(), Approval::Unlimited)
            .await
            .unwrap_err();
        assert!(failure::text(&error).contains("--lost 10.0.0.1,10.0.0.2,10.0.0.3"));

        sim.world().hosts[0].cut_until = None;
        sim.world().reboot(0);
        sleep(Duration::from_secs(5)).await;
        succeed(&sim, command).await;
        assert_eq!(sim.world().writes, writes);
    });
}

#[test]
fn members_are_defragmented_with_the_leader_last_and_only_while_each_can_be_spared() {
    block_on(async {
        let sim = Sim::running(3, 0).await;
        succeed(&sim, Command::Defragment).await;
        assert_eq!(std::mem::take(&mut sim.world().defragmented), [1, 2, 0]);
        sim.world().stop(2);
        let error = sim
            .run(Command::Defragment, Approval::Unlimited)
            .await
            .unwrap_err();
        assert!(failure::text(&error).contains("[quorum-at-risk]"));
        assert_eq!(sim.world().defragmented, [0; 0]);
    });
}
