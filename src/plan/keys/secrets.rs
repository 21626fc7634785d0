//! The rounds that take the Secrets from the providers that the controllers have to one other: a key,
//! the next key, or plain text.

use super::KeyStep;
use crate::k0s::keyring::{Keyring, Provider};
use crate::plan::KeyRound;
use crate::render::keys::{Keys, Wanted};

/// All that any controller reads with. It writes with that of their writers which the most can read.
pub fn merged(keyrings: &[&Keyring]) -> Keyring {
    let readers = |provider: &&Provider| keyrings.iter().filter(|own| own.reads(provider)).count();
    let writer = keyrings.iter().map(|own| own.writer()).max_by_key(readers);
    let first = Keyring::only(writer.cloned().unwrap_or(Provider::PlainText));
    keyrings.iter().fold(first, |all, own| all.and(own))
}

/// No controller writes with `goal` until all can read it, and none stops reading with another
/// provider until all write with `goal`.
pub fn steps(keyrings: &[&Keyring], goal: &Provider, held: &Keys) -> Vec<KeyStep> {
    let all = merged(keyrings).reading(goal);
    let mut rounds = Vec::new();
    if !keyrings.iter().all(|own| own.reads(goal)) {
        rounds.push((KeyRound::ReadWithNew, all.clone()));
    }
    if !keyrings.iter().all(|own| own.writer() == goal) {
        rounds.push((KeyRound::WriteWithNew, all.writing(goal)));
    }
    if !all.is_settled() {
        rounds.push((KeyRound::RewriteSecrets, Keyring::only(goal.clone())));
    }
    let steps = rounds.into_iter().map(|(round, keyring)| KeyStep {
        round,
        keys: Keys {
            keyring: Wanted::ByAll(keyring),
            ..held.clone()
        },
    });
    steps.collect()
}
