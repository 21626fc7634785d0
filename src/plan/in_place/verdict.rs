//! Whether a host may restart in place: by the reach of its changes, and by what else could hurt
//! its pods.

use std::time::Duration;

use serde_json::Value;

use crate::config::{DrainStrategy, HookPoint, Host};
use crate::facts::{HostFacts, PastRollouts};
use crate::k0s::reach::Reach;
use crate::k0s::{Flags, config as k0s_config};
use crate::plan::diff::{HostDiff, Target};
use crate::plan::{HostReach, Inputs, Reason};

/// A kubelet renews its Lease this often, so its last renewal may be this old when it stops.
const LEASE_INTERVAL: Duration = Duration::from_secs(10);
/// A healthy host may need this long.
const SHORTEST_DEADLINE: Duration = Duration::from_secs(15);
/// k0s imports its bundles at every start, and more bytes than this would keep the kubelet waiting.
const LARGEST_QUICK_BUNDLES: u64 = 100 << 20;

const GRACE_ARGUMENT: &str = "node-monitor-grace-period";
/// Has a kubelet from 1.35 on treat its pods as the older ones do.
const OLD_READINESS_GATE: &str = "ChangeContainerStatusOnKubeletRestart";

/// Whether a host's pods are safe from its restart.
#[derive(Clone, Copy)]
pub struct Verdict<'a> {
    pub reach: Reach,
    /// The change that is not safe, if that is the cause.
    pub cause: Option<&'a Reason>,
    /// The time from a restart in place to its rollback.
    pub deadline: Duration,
}

impl Verdict<'_> {
    pub fn describe(&self) -> HostReach {
        let why = self.reach.why;
        HostReach {
            safe: self.reach.is_safe,
            why: match self.cause {
                Some(reason) => format!("{}: {why}", reason.subject),
                None => why.to_owned(),
            },
        }
    }
}

/// The values that a controller's settings give `--node-monitor-grace-period`.
fn grace_periods<'a>(config: &'a Value, flags: &'a Flags) -> impl Iterator<Item = &'a str> {
    let in_file = k0s_config::argument(config, "/spec/controllerManager", GRACE_ARGUMENT);
    let by_flag = flags
        .pairs("kube-controller-manager-extra-args")
        .filter(|(name, _)| name.trim_start_matches('-') == GRACE_ARGUMENT);
    by_flag.map(|(_, value)| value).chain(in_file)
}

/// Judges hosts. It holds what is the same for all of them.
pub struct Judge<'a> {
    inputs: Inputs<'a>,
    /// How long a Node stays Ready without its kubelet, where a controller has or gets a setting for that.
    grace_period: Option<Duration>,
    has_one_controller: bool,
    names_old_readiness_gate: bool,
}

impl<'a> Judge<'a> {
    pub fn new(inputs: Inputs<'a>) -> Self {
        let (cluster, observed) = (inputs.cluster, inputs.observed);
        let desired = cluster
            .controllers()
            .map(|host| (cluster.config(), &host.flags));
        let running = observed.joined_controllers().filter_map(|(_, facts)| {
            Some((facts.k0s_config().unwrap_or_default(), facts.flags()?))
        });
        let own = cluster
            .controllers()
            .map(|host| (&host.k0s_config, &host.flags));
        let stored = observed.cluster_config.value();
        let stored = stored.map(|config| (config, <&Flags>::default()));
        let settings = Vec::from_iter(desired.chain(own).chain(running).chain(stored));
        let periods = settings
            .iter()
            .flat_map(|(config, flags)| grace_periods(config, flags));
        let mut configs = settings.iter().map(|(config, _)| *config);
        Self {
            inputs,
            grace_period: periods
                .map(|text| humantime::parse_duration(text).unwrap_or_default())
                .min(),
            has_one_controller: cluster.controllers().count() == 1,
            names_old_readiness_gate: configs
                .any(|config| config.to_string().contains(OLD_READINESS_GATE)),
        }
    }

    /// Whether the kubelet that starts calls pods with probes not Ready until it has probed them.
    pub fn resets_readiness(&self, target: &Target) -> bool {
        let mut arguments = target.desired.flags.argv().into_iter();
        target
            .facts
            .version()
            .is_none_or(|version| version.line() < (1, 35))
            || self.names_old_readiness_gate
            || arguments.any(|argument| argument.contains(OLD_READINESS_GATE))
    }

    /// Half of the time that the Node is sure to stay Ready, which leaves the other half to a rollback.
    /// A lone controller restarts the program that counts that time, so it has all of it.
    fn deadline(&self, host: &Host, facts: &HostFacts) -> Duration {
        let is_recent = facts
            .version()
            .is_some_and(|version| version.line() >= (1, 32));
        let usual = Duration::from_secs(if is_recent { 50 } else { 40 });
        let grace = self.grace_period.unwrap_or(usual);
        if self.has_one_controller && host.role.is_controller() {
            grace
        } else {
            grace.saturating_sub(LEASE_INTERVAL) / 2
        }
    }

    /// What the file asks for that needs a full drain.
    fn obstacle_in_file(&self, host: &Host) -> Option<&'static str> {
        let options = self.inputs.options();
        Some(if options.drain.full {
            "a full drain was asked for"
        } else if options.drain.strategy == DrainStrategy::Evict {
            "`drain.strategy` is `evict`"
        } else if options.evict_taint.is_some() {
            "an evict taint was asked for"
        } else if !options.pod_check {
            "without the pod check, nothing would prove that its pods survive"
        } else if host.hooks.contains_key(&HookPoint::BeforeRestart) {
            "the hook restart.before may do anything"
        } else {
            return None;
        })
    }

    fn obstacle_on_host(
        &self,
        diff: &HostDiff,
        facts: &HostFacts,
        deadline: Duration,
    ) -> Option<&'static str> {
        let past = self.inputs.observed.past_rollouts.value();
        let last_restart = past.and_then(|past| past.hosts.get(&diff.host.name)?.restart);
        let mut drop_ins = facts.drop_ins.iter();
        Some(if drop_ins.any(|(_, text)| text.contains("KillMode")) {
            "a drop-in sets KillMode, so systemd may end the containers with k0s"
        } else if deadline < SHORTEST_DEADLINE {
            "its Node would turn NotReady too soon for a rollback"
        } else if facts.bundle_size > LARGEST_QUICK_BUNDLES {
            "it imports large image bundles before its kubelet starts"
        } else if last_restart.is_some_and(|time| time >= deadline) {
            "its last restart was too slow for its Node to stay Ready"
        } else if past.is_some_and(|past| has_done_harm(past, &diff.reasons)) {
            "the same change has ended containers in an earlier run"
        } else {
            return None;
        })
    }

    pub fn verdict(&self, diff: &'a HostDiff, facts: &HostFacts) -> Verdict<'a> {
        let deadline = self.deadline(diff.host, facts);
        let changes = diff.reasons.iter().filter(|reason| reason.risk().is_some());
        let widest =
            changes.min_by_key(|reason| (reason.reach.is_safe, reason.reach == Reach::UNKNOWN));
        let reach = widest.map_or(Reach::UNKNOWN, |reason| reason.reach);
        if !reach.is_safe {
            return Verdict {
                reach,
                cause: widest,
                deadline,
            };
        }
        let obstacle = self
            .obstacle_in_file(diff.host)
            .or_else(|| self.obstacle_on_host(diff, facts, deadline));
        Verdict {
            reach: obstacle.map_or(reach, Reach::drains),
            cause: None,
            deadline,
        }
    }
}

/// Whether one of these changes was among those of a host that has lost containers.
fn has_done_harm(past: &PastRollouts, reasons: &[Reason]) -> bool {
    let mut changes = reasons.iter().filter(|reason| reason.risk().is_some());
    changes.any(|reason| past.harmful_changes.contains(&reason.to_string()))
}
