//! The forecast: plays a plan's rounds through by their own schedules, with a time for each step.

mod durations;
mod workloads;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use super::decisions::Decisions;
use super::policy::drain::proxies;
use super::policy::window::{Rolling, Window};
use super::scope::HostWork;
use super::{Action, ExpectedTurn, Forecast, HostTask, Phase, Round, Schedule, Step, Work};
use crate::config::HostId;
use durations::Durations;
use workloads::{Drained, Replicas};

/// A run as it is expected to go. Moments count from its start.
struct DryRun<'a> {
    decided: &'a Decisions<'a>,
    hosts: BTreeMap<HostId, &'a HostWork<'a>>,
    durations: &'a Durations<'a>,
    replicas: Replicas<'a>,
    /// All the time spent on each wait, by the words for it.
    waits: BTreeMap<String, Duration>,
    forecast: Forecast,
}

impl DryRun<'_> {
    fn note_wait(&mut self, what: String, time: Duration) {
        *self.waits.entry(what).or_default() += time;
    }

    /// Returns when the task ends.
    fn play(&mut self, task: &HostTask, begins: Duration) -> Duration {
        let work = self.hosts[&task.host];
        let (mut now, mut drained) = (begins, Drained::default());
        for step in &task.steps {
            let before = now;
            match step {
                Step::Drain(_) => {
                    let planned = self.decided.drains.on(work);
                    drained = self
                        .replicas
                        .drain(planned.map_or(&[], |drain| &drain.replicas), now);
                    now = drained.ends;
                    self.note_wait(drained.awaited.clone(), now - before);
                }
                Step::AwaitPods(_) => {
                    now += drained.unready_for;
                    self.note_wait("pods to pass their probes again".to_owned(), now - before);
                    self.replicas.release(&drained, now);
                }
                Step::AwaitWorkloads(_) => {
                    now = now.max(drained.replaced);
                    self.note_wait(drained.awaited.clone(), now - before);
                }
                _ => {}
            }
            let estimate = self.durations.of_step(step, work);
            now += estimate.time;
            self.forecast.is_partial |= !estimate.is_known;
            if let Some(what) = estimate.awaited {
                self.note_wait(what, estimate.time);
            }
        }
        if task.is_disruptive() {
            if work.host.role.is_controller() {
                self.replicas.proxies_return = now + proxies::lag_after(now - begins);
            }
            let takes = now - begins;
            let drain = match self.decided.drains.in_full_on(work) {
                Some(drain) if task.fallback.is_some() => self.replicas.alone(&drain.replicas),
                _ => Duration::ZERO,
            };
            let turn = ExpectedTurn {
                begins,
                takes,
                takes_if_drained: takes + drain,
            };
            self.forecast.turns.entry(task.host).or_insert(turn);
        }
        now
    }

    fn in_slots(&mut self, tasks: &[HostTask], slots: usize, begins: Duration) -> Duration {
        let mut free = BinaryHeap::from(vec![Reverse(begins); slots.clamp(1, tasks.len())]);
        let mut ends = begins;
        for task in tasks {
            let Reverse(turn) = free.pop().expect("there is a slot");
            let done = self.play(task, turn + self.durations.of_preparation(task));
            free.push(Reverse(done));
            ends = ends.max(done);
        }
        ends
    }

    /// Only the first host's preparation takes time, as the others' overlaps a restart.
    fn in_window(&mut self, tasks: &[HostTask], rules: &Rolling, begins: Duration) -> Duration {
        let by_host = BTreeMap::from_iter(tasks.iter().map(|task| (task.host, task)));
        let mut window = Window::new(rules, tasks.iter().map(|task| task.host));
        let mut in_flight = BinaryHeap::new();
        let mut now = begins + self.durations.of_preparation(&tasks[0]);
        loop {
            while let Some(host) = window.admit() {
                in_flight.push(Reverse((self.play(by_host[&host], now), host)));
            }
            let Some(Reverse((ends, host))) = in_flight.pop() else {
                return now;
            };
            now = ends;
            window.succeed(host);
        }
    }

    fn play_phase(&mut self, phase: &Phase, begins: Duration) -> Duration {
        match &phase.work {
            Work::Cluster(steps) => begins + steps.iter().map(durations::of_cluster_step).sum(),
            Work::Hosts { schedule, tasks } => match schedule {
                Schedule::Rolling(rules) => self.in_window(tasks, rules, begins),
                Schedule::Parallel { limit } => self.in_slots(tasks, *limit, begins),
                Schedule::Recovery(_) => self.in_slots(tasks, tasks.len(), begins),
                Schedule::OneAtATime | Schedule::LeaderLast => self.in_slots(tasks, 1, begins),
            },
        }
    }
}

/// `None` if no host restarts or is removed. Hosts that only join get one where a window needs it.
pub fn of(decided: &Decisions, rounds: &[Round]) -> Option<Forecast> {
    let scope = &decided.scope;
    scope.changed().find(|work| match work.action {
        Action::Install => scope.diff.request.has_window,
        action => action.is_disruptive(),
    })?;
    let durations = Durations::new(scope);
    let mut dry_run = DryRun {
        decided,
        hosts: scope
            .hosts
            .iter()
            .map(|work| (work.host.id, work))
            .collect(),
        durations: &durations,
        replicas: Replicas::new(decided, &durations),
        waits: BTreeMap::new(),
        forecast: Forecast::default(),
    };
    let phases = rounds.iter().flat_map(|round| &round.phases);
    let total = phases.fold(durations::OBSERVING, |now, phase| {
        dry_run.play_phase(phase, now)
    });
    let (longest_wait, _) = dry_run.waits.into_iter().max_by_key(|(_, time)| *time)?;
    Some(Forecast {
        total,
        longest_wait,
        start_ups: durations.start_ups.clone(),
        ..dry_run.forecast
    })
}
