//! Whether a controller manager and a scheduler are at work. A standby runs, and does nothing.

use std::collections::BTreeMap;

use super::{Diagnosis, has_young_controller};
use crate::config::HostId;
use crate::facts::{HostFacts, Vitals};
use crate::k8s::resources::Tenure;
use crate::plan::{Candidate, Code, Component, Inputs};

/// A leader renews its Lease every 2 s, and by default another takes it after this long.
const STALE_SECONDS: i64 = 15;
/// A clock and an age are each read to the second.
const SLACK_SECONDS: i64 = 3;

/// One component's election.
struct Election<'a> {
    component: &'static str,
    tenure: Option<&'a Tenure>,
    /// The controller that has the Lease, if it has answered.
    holder: Option<(HostId, &'a HostFacts)>,
}

impl<'a> Election<'a> {
    fn all(inputs: Inputs<'a>, vitals: &'a Vitals) -> Vec<Self> {
        let mut leases = BTreeMap::new();
        for (id, facts) in inputs.observed.joined_controllers() {
            let (flags, config) = (
                facts.flags().unwrap_or_default(),
                facts.k0s_config().unwrap_or_default(),
            );
            let components = Component::all(inputs.cluster[id].role, flags, config).into_iter();
            leases.extend(
                components.filter_map(|component| Some((component.name, component.lease?))),
            );
        }
        let elections = leases.into_iter().map(|(component, lease)| {
            let tenure = vitals.leases.get(&lease);
            let name = tenure.and_then(|tenure| Candidate::hostname_of(&tenure.holder_identity));
            let mut controllers = inputs.observed.joined_controllers();
            Self {
                component,
                tenure,
                holder: name.and_then(|name| {
                    controllers.find(|(_, facts)| facts.hostname.eq_ignore_ascii_case(name))
                }),
            }
        });
        elections.collect()
    }

    /// Why no process leads, if none does.
    fn vacancy(&self, inputs: Inputs, vitals: &Vitals) -> Option<String> {
        let held = self
            .tenure
            .filter(|tenure| !tenure.holder_identity.is_empty());
        let Some((tenure, renewed)) = held.and_then(|tenure| Some((tenure, tenure.renewed_at()?)))
        else {
            return Some("its Lease is free".to_owned());
        };
        let clock = self.holder.map(|(_, facts)| facts);
        let age = vitals.since(renewed, clock.or(inputs.observed.model_controller())?);
        // A controller may be set to renew its Lease less often.
        let own_limit = self.holder.map_or(0, |_| tenure.lease_duration_seconds);
        if age > STALE_SECONDS.max(own_limit) {
            let holder =
                Candidate::hostname_of(&tenure.holder_identity).unwrap_or(&tenure.holder_identity);
            return Some(format!("{holder} last renewed its Lease {age}s ago"));
        }
        let (_, facts) = self.holder?;
        let process = facts.components.get(self.component);
        let has_renewed = process
            .is_some_and(|process| facts.now - process.age as i64 <= renewed + SLACK_SECONDS);
        (!has_renewed).then(|| format!("its leader on {} has exited", facts.hostname))
    }
}

/// The host name of each component's leader, where it has one.
pub fn leaders(inputs: Inputs) -> BTreeMap<&'static str, Option<String>> {
    let Some(vitals) = inputs.observed.vitals.value() else {
        return BTreeMap::new();
    };
    let leaders = Election::all(inputs, vitals).into_iter().map(|election| {
        let name = match (election.tenure, election.vacancy(inputs, vitals)) {
            (Some(tenure), None) => Candidate::hostname_of(&tenure.holder_identity),
            _ => None,
        };
        (election.component, name.map(str::to_owned))
    });
    leaders.collect()
}

pub fn examine(inputs: Inputs, diagnosis: &mut Diagnosis) {
    let Some(vitals) = inputs.observed.vitals.value() else {
        return;
    };
    // An election follows a controller's fault, and is no fault of its own.
    let follows_fault = !diagnosis.is_healthy();
    for election in Election::all(inputs, vitals) {
        let Some(why) = election.vacancy(inputs, vitals) else {
            continue;
        };
        let problem = format!("no {} leads: {why}", election.component);
        if follows_fault || has_young_controller(inputs) {
            diagnosis.remarks.add(Code::Settling.about_cluster(problem));
        } else {
            diagnosis.add(Code::NoLeader.about_cluster(problem));
        }
    }
}
