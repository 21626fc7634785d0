//! The fourth stage: the rounds of an apply. The first runs, and the others are the forecast.

pub mod cleanup;
pub mod converge;
pub mod create;
mod manifests;
pub mod quorum;
mod rolling;
mod transactions;
pub mod versions;
mod waits;

use super::decisions::Decisions;
use super::{Round, hops, restore};

fn recover_quorum(decided: &Decisions) -> Option<Round> {
    let scope = &decided.scope;
    if !scope.recovers_quorum_first() {
        None
    } else if !scope.hops.is_empty() {
        hops::round::recover_on_first_hop(decided)
    } else if hops::route::recovers_on_installed_version(scope) {
        hops::round::recover_as_installed(decided)
    } else {
        quorum::round(decided)
    }
}

/// The rounds that are due, in the order in which they run.
pub fn all(decided: &Decisions) -> Vec<Round> {
    let mut rounds = Vec::new();
    // An earlier run's open changes are confirmed or rolled back.
    rounds.extend(transactions::round(decided));
    // A local binary says which version it is.
    rounds.extend(versions::round(decided));
    // Controllers that are down bring the API back.
    rounds.extend(recover_quorum(decided));
    // An upgrade goes through each minor version on its way.
    rounds.extend(hops::round::all(decided));
    // Controllers are restored from a backup, under workers that still run.
    rounds.extend(restore::round::round(decided));
    // The hosts get what the file says.
    let is_first = rounds.is_empty();
    rounds.extend(converge::rounds(decided, is_first));
    rounds
}
