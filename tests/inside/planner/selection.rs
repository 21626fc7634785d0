//! What `--hosts` picks.

use serde_json::json;

use super::Given;
use crate::config::select::Selector;
use crate::plan::selection::select;

fn labelled() -> Given {
    let mut given = Given::healthy();
    for (host, key, value) in [(3, "tier", "web"), (4, "tier", "db"), (4, "zone", "a")] {
        let labels = &mut given.node(host).metadata.labels;
        labels.insert(key.to_owned(), value.to_owned());
    }
    given.entry(3)["installFlags"] = json!(["--labels=new=yes"]);
    given
}

fn picked(given: &Given, terms: &str) -> Result<Vec<usize>, String> {
    let selector = Selector::new(&Vec::from_iter(terms.split(',').map(str::to_owned)));
    let hosts = select(&selector, &given.cluster(), Some(&given.observed));
    let hosts = hosts.map_err(|error| error.to_string())?;
    Ok(hosts.iter().map(|id| id.position()).collect())
}

#[test]
fn names_add_up_labels_narrow_and_exclusions_come_last() {
    let given = labelled();
    for (terms, hosts) in [
        ("worker,!h3", &[4][..]),
        ("!h3, worker", &[4]),
        ("!worker", &[0, 1, 2]),
        ("h*,!10.0.0.[1-3]", &[3, 4]),
        ("tier=web", &[3]),
        ("tier==web", &[3]),
        ("tier=web,tier=db", &[3, 4]),
        ("tier=web,tier=db,zone=a", &[4]),
        ("worker,tier=db", &[4]),
        ("worker,tier!=web", &[4]),
        ("worker,!tier=web", &[4]),
        ("new=yes", &[3]),
    ] {
        assert_eq!(picked(&given, terms).as_deref(), Ok(hosts), "{terms}");
    }
}

#[test]
fn a_term_that_may_be_a_slip_picks_nothing() {
    let mut given = labelled();
    for (terms, words) in [
        ("worker,!h33", "h33 matches no host"),
        ("worker,!", "matches no host"),
        ("tier=Web", "tier=Web matches no host"),
        ("h3,!worker", "leaves no host"),
        ("tier=web,zone=a", "leaves no host"),
    ] {
        let error = picked(&given, terms).unwrap_err();
        assert!(error.contains(words), "{terms}: {error}");
    }
    given.lose_api();
    let error = picked(&given, "worker,!new=yes").unwrap_err();
    assert!(error.contains("the Nodes cannot be listed"), "{error}");
}
