//! What a reviewer saw of a plan, read back from its JSON, and where another plan goes beyond that.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::finding::without_hop;
use super::reason::differing_keys;
use super::{Action, Code, ObjectAction, ReasonKind, Severity};
use crate::k0s::Version;
use crate::k8s::resources::WorkloadId;
use crate::plan::policy::drain::Fate;

#[derive(Clone, Deserialize)]
struct ShownChange {
    kind: ReasonKind,
    subject: String,
    to: Option<String>,
}

#[derive(Deserialize)]
struct ShownHost {
    name: String,
    action: Action,
    drain: bool,
    version: Option<Version>,
    changes: Vec<ShownChange>,
}

#[derive(Deserialize)]
struct ShownHop {
    version: Version,
    controllers: Vec<String>,
    workers: Vec<String>,
}

#[derive(Deserialize)]
struct ShownObject {
    kind: String,
    #[serde(default)]
    namespace: String,
    name: String,
    action: ObjectAction,
    #[serde(default)]
    settings: Vec<ShownChange>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ShownWorkload {
    #[serde(flatten)]
    id: WorkloadId,
    fate: Fate,
    fallbacks: BTreeSet<Fate>,
    last_replica: bool,
    /// Where it is absent, every last replica that stays does.
    turns_unready: Option<bool>,
    one_off: bool,
}

#[derive(Deserialize, PartialEq)]
struct ShownSubject {
    name: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum ShownFinding {
    Known {
        code: Code,
        subject: ShownSubject,
        message: String,
    },
    /// Its code is no longer in use.
    Unknown(IgnoredAny),
}

/// A plan's JSON, as far as it binds a run.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reviewed {
    hosts: Vec<ShownHost>,
    #[serde(default)]
    hops: Vec<ShownHop>,
    objects: Vec<ShownObject>,
    /// A plan that has no such list binds no workload.
    workloads: Option<Vec<ShownWorkload>>,
    #[serde(default)]
    findings: Vec<ShownFinding>,
    worker_budget: usize,
}

/// What is done to one host or object.
#[derive(PartialEq)]
enum Deed {
    Host {
        action: Action,
        drain: bool,
        version: Option<Version>,
    },
    Object(ObjectAction),
}

impl Deed {
    fn does_nothing(&self) -> bool {
        match self {
            Self::Host { action, .. } => *action == Action::None,
            Self::Object(action) => !action.is_change(),
        }
    }

    fn covers(&self, later: &Self) -> bool {
        let (
            Self::Host {
                action,
                drain,
                version,
            },
            Self::Host {
                action: later_action,
                drain: later_drain,
                version: later_version,
            },
        ) = (self, later)
        else {
            return self == later;
        };
        let is_covered = match (action, later_action) {
            (Action::None, _) => return false,
            (_, Action::Write) => return true,
            // A plan that could not know a local binary's version says so, and shows a restart.
            (Action::Restart, Action::Upgrade) => version.is_none(),
            // A `controller+worker` may restart again after its upgrade, for its worker profile.
            (Action::Upgrade, Action::Restart) => true,
            _ => action == later_action,
        };
        is_covered && (version.is_none() || version == later_version) && drain == later_drain
    }

    fn name(&self) -> String {
        match self {
            Self::Host { action, .. } => action.to_string(),
            Self::Object(action) => format!("{action:?}").to_lowercase(),
        }
    }
}

/// What a reviewer agreed to for one host or object. The order is not part of it, as that may
/// follow etcd's leader.
#[derive(PartialEq)]
struct Agreed<'a> {
    deed: Deed,
    /// The changes to a Node, or to the dynamic configuration: what gets which value.
    api_changes: Vec<(&'a String, &'a Option<String>)>,
}

impl<'a> Agreed<'a> {
    fn new(deed: Deed, changes: impl Iterator<Item = &'a ShownChange>) -> Self {
        let api_changes = changes
            .map(|change| (&change.subject, &change.to))
            .collect();
        Self { deed, api_changes }
    }

    fn covers(&self, later: &Self) -> bool {
        self.deed.covers(&later.deed)
            && later
                .api_changes
                .iter()
                .all(|change| self.api_changes.contains(change))
    }
}

impl Reviewed {
    /// By the name of each host and object.
    fn agreed(&self) -> BTreeMap<String, Agreed<'_>> {
        let mut all = BTreeMap::new();
        for host in &self.hosts {
            let deed = Deed::Host {
                action: host.action,
                drain: host.drain,
                version: host.version.clone(),
            };
            let on_node = host
                .changes
                .iter()
                .filter(|change| change.kind == ReasonKind::Node);
            all.insert(format!("host {}", host.name), Agreed::new(deed, on_node));
        }
        for hop in &self.hops {
            for name in hop.controllers.iter().chain(&hop.workers) {
                let deed = Deed::Host {
                    action: Action::Upgrade,
                    drain: false,
                    version: Some(hop.version.clone()),
                };
                all.insert(
                    format!("host {name} to k0s {}", hop.version),
                    Agreed::new(deed, [].iter()),
                );
            }
        }
        for ShownObject {
            kind,
            namespace,
            name,
            action,
            settings,
        } in &self.objects
        {
            all.insert(
                format!("{kind} {namespace}/{name}"),
                Agreed::new(Deed::Object(*action), settings.iter()),
            );
        }
        all
    }

    /// The workloads with a gap in their service. Jobs and bare pods come and go, and their names
    /// with them, so they are not bound.
    fn gaps(&self) -> BTreeSet<(&WorkloadId, &'static str)> {
        let mut gaps = BTreeSet::new();
        for workload in self
            .workloads
            .iter()
            .flatten()
            .filter(|workload| !workload.one_off)
        {
            let gap = match workload.fate {
                Fate::Interrupt => "is interrupted",
                Fate::Stay if workload.turns_unready.unwrap_or(workload.last_replica) => {
                    "stays through a restart with its last replica"
                }
                _ => continue,
            };
            gaps.insert((&workload.id, gap));
        }
        gaps
    }

    /// The findings that take a consent.
    fn losses(&self) -> impl Iterator<Item = (Code, &ShownSubject, &str)> {
        self.findings.iter().filter_map(|finding| match finding {
            ShownFinding::Known {
                code,
                subject,
                message,
            } if code.severity() == Severity::NeedsConsent => {
                Some((*code, subject, without_hop(message)))
            }
            _ => None,
        })
    }

    /// The workloads that it shows may be interrupted; `None` if it binds none.
    pub fn interruptions(&self) -> Option<BTreeSet<WorkloadId>> {
        let workloads = self.workloads.as_ref()?.iter();
        let shown = workloads.filter(|workload| {
            workload.fate == Fate::Interrupt || workload.fallbacks.contains(&Fate::Interrupt)
        });
        Some(shown.map(|workload| workload.id.clone()).collect())
    }

    /// The losses, the gaps in services and the pace of `now` that the reviewer has not seen.
    fn unseen(&self, now: &Self) -> Vec<String> {
        let mut unseen = Vec::new();
        for loss @ (code, _, message) in now.losses() {
            if !self.losses().any(|shown| shown == loss) {
                unseen.push(format!(
                    "the saved plan did not show that {message} [{code}]"
                ));
            }
        }
        if self.workloads.is_some() {
            for (id, gap) in now.gaps().difference(&self.gaps()) {
                unseen.push(format!("the saved plan did not show that {id} {gap}"));
            }
        }
        if now.worker_budget > self.worker_budget {
            unseen.push("more workers would restart at once than the saved plan showed".to_owned());
        }
        unseen
    }

    /// How the first round's plan differs from this one.
    pub fn differences(&self, now: &Self) -> Vec<String> {
        let [shown, planned] = [self, now].map(|plan| {
            let mut agreed = plan.agreed();
            // Why an object stays is no part of what was agreed to.
            agreed.retain(
                |_, agreed| !matches!(agreed.deed, Deed::Object(action) if !action.is_change()),
            );
            agreed
        });
        let differing = differing_keys(&shown, &planned).into_iter();
        let lines = differing.map(|what| format!("the plan for {what} is no longer the same"));
        lines.chain(self.unseen(now)).collect()
    }

    /// What a later round would do that this plan did not show.
    pub fn excess(&self, later: &Self) -> Vec<String> {
        let (shown, mut excess) = (self.agreed(), self.unseen(later));
        for (what, later) in later.agreed() {
            if !later.deed.does_nothing()
                && !shown.get(&what).is_some_and(|agreed| agreed.covers(&later))
            {
                excess.push(format!(
                    "the saved plan did not show this {} of {what}",
                    later.deed.name()
                ));
            }
        }
        excess
    }
}
