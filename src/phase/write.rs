//! Hosts whose process is right already: their files and their Node are put right, with no restart.

use super::Outcome;
use crate::host::Purpose;
use crate::plan::{Cause, HostPlan};
use crate::rollout::turn::{self, Rollout};
use crate::rollout::{Failure, Left};

async fn write<'a>(rollout: Rollout<'a>, host: &'a HostPlan) -> Result<(), Box<Failure>> {
    let (fleet, i) = (rollout.fleet, host.index);
    let (work, facts) = rollout.subject(host);
    fleet
        .may_proceed()
        .await
        .map_err(fleet.at(i, "write", Left::Unchanged))?;
    if host.has_cause(Cause::Disk) {
        let instance = facts
            .process
            .as_ref()
            .map(|process| process.instance.clone())
            .unwrap_or_default();
        let purpose = Purpose::Write {
            instance,
            revision: work.wanted.revision.to_string(),
        };
        fleet
            .run(i, turn::swap(work, purpose))
            .await
            .map_err(fleet.at(i, "write", Left::Partway))?;
    }
    // Without the API there is no Node to compare, and the next run sees to it.
    if rollout.survey.api.is_ok() {
        turn::restore_node(fleet, work).await.map_err(fleet.at(
            i,
            "labels and taints",
            Left::Partway,
        ))?;
    }
    Ok(())
}

pub async fn run<'a>(rollout: Rollout<'a>, hosts: Vec<&'a HostPlan>) -> Outcome {
    let fleet = rollout.fleet;
    fleet
        .each(
            hosts
                .into_iter()
                .map(|host| (host.index, fleet.account(host, write(rollout, host)))),
        )
        .await
}
