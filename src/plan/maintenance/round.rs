//! The phase that ends a maintenance run.

use super::diff::{Part, completion};
use crate::facts::MAINTAINED;
use crate::plan::scope::Scope;
use crate::plan::{ClusterStep, Phase, PhaseName};

/// Removes the run's records. It comes after all else, so that whatever fails, the same command does
/// no host twice.
pub fn close(scope: &Scope) -> Option<Phase> {
    let mut hosts = Vec::from_iter(scope.hosts_where(|work| work.diff.part != Part::None));
    if hosts.is_empty() {
        return None;
    }
    // The first keeps its record to the last, so it has to be one that has a record.
    let completion = completion(scope.inputs);
    hosts.sort_by_key(|work| {
        let text = work.facts.and_then(|facts| facts.text(MAINTAINED));
        !text.is_some_and(|text| text.ends_with(&completion))
    });
    let step = ClusterStep::CloseMaintenance {
        hosts: hosts.iter().map(|work| work.host.id).collect(),
        limit: scope.inputs.options().limit,
        completion,
    };
    Phase::on_cluster(PhaseName::CloseRun, vec![step])
}
