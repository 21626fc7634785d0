//! What a plan learns from earlier runs.

use super::Record;
use super::read::{Stored, records};
use crate::facts::PastRollouts;

pub fn past_rollouts<'a>(copies: impl Iterator<Item = &'a Stored>) -> PastRollouts {
    let (runs, _) = records(copies);
    let mut past = PastRollouts::default();
    let mut planned = Vec::new();
    for record in runs.into_iter().flat_map(|run| run.into_values()) {
        match record {
            Record::Began { .. } | Record::Ended { .. } => planned.clear(),
            Record::Planned {
                groups, start_ups, ..
            } => {
                planned = groups;
                past.start_ups.extend(start_ups);
            }
            Record::Host { name, measured, .. } => {
                let own_group = planned
                    .iter()
                    .find(|group| group.hosts.iter().any(|other| other.host == name.host));
                if let (true, Some(group)) = (measured.lost_containers, own_group) {
                    past.harmful_changes.extend(group.changes.iter().cloned());
                }
                past.hosts.entry(name.host).or_default().update(measured);
            }
        }
    }
    past
}
