//! Whether an edit of hosts' settings holds for a host, once its groups are added up.

use serde_json::Value;

use super::{Edit, flags};
use crate::config::Host;

fn items(host: &Host) -> Vec<Value> {
    host.flags.argv().into_iter().map(Value::from).collect()
}

/// Whether a host has a flag, or an entry of one, that `edits` take away and do not give back.
pub fn keeps_removed_flag(host: &Host, edits: &[Edit]) -> bool {
    let mut without_added = items(host);
    for edit in edits {
        if let Edit::AddFlag(flag) = edit {
            let _ = flags::remove(&mut without_added, flag);
        }
    }
    let mut rest = without_added.clone();
    for edit in edits {
        if let Edit::RemoveFlag(flag) = edit {
            let _ = flags::remove(&mut rest, flag);
        }
    }
    rest != without_added
}

/// Whether a host lacks a value that `edits` give, and that it has in `meant`.
pub fn overrules(host: &Host, meant: &Host, edits: &[Edit]) -> bool {
    let mut with_added = items(host);
    for edit in edits {
        if let Edit::AddFlag(flag) = edit {
            let _ = flags::add(&mut with_added, flag);
        }
    }
    host.environment != meant.environment
        || (with_added != items(host) && host.flags != meant.flags)
}
