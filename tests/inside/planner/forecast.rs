//! What a forecast takes from the pods and from the history.

use std::time::Duration;

use serde_json::json;

use super::{Given, facts};
use crate::facts::Known;
use crate::history::{self, Record, Stored};
use crate::plan::Forecast;

fn moment(seconds: i64) -> Option<String> {
    Some(jiff::Timestamp::from_second(seconds).unwrap().to_string())
}

/// One pod on h3, which is drained. It started and turned Ready this long after k0s did there.
fn drained(started: i64, ready: i64) -> Given {
    let mut given = Given::healthy();
    given.change([3]);
    let k0s_started = given.facts(3).process.as_ref().unwrap().started;
    let mut workloads = facts::web(&["h3"]);
    let status = &mut workloads.pods[0].status;
    status.start_time = moment(k0s_started + started);
    status.conditions[0].last_transition_time = moment(k0s_started + ready);
    given.observed.workloads = Known::Is(workloads);
    given
}

fn forecast(given: &Given) -> Forecast {
    given.plan().forecast.unwrap()
}

fn remember(given: &mut Given, lines: &[String]) {
    let files = vec![("run".to_owned(), lines.join("\n"))];
    let stored = Stored {
        files,
        running: None,
    };
    given.observed.past_rollouts = Known::Is(history::past_rollouts([&stored].into_iter()));
}

#[test]
fn a_pods_own_start_up_counts_and_is_named() {
    let [quick, slow] = [20, 80].map(|seconds| forecast(&drained(100, 100 + seconds)));
    assert_eq!(slow.total - quick.total, Duration::from_secs(60));
    assert_eq!(
        slow.longest_wait,
        "new pods of Deployment default/web, which take 1m20s to get Ready"
    );
}

#[test]
fn the_history_keeps_a_start_up_that_a_restart_has_taken_out_of_the_status() {
    let seen = drained(100, 180);
    let mut reset = drained(-200, 3);
    assert!(forecast(&reset).total < Duration::from_secs(30));
    remember(&mut reset, &[Record::of_plan(&seen.plan()).to_line(0)]);
    assert_eq!(forecast(&reset).total, forecast(&seen).total);
}

#[test]
fn a_host_takes_as_long_as_it_did_or_else_as_its_like() {
    let mut given = Given::healthy();
    given.observed.workloads = Known::Is(facts::web(&[]));
    given.change(3..5);
    let before = forecast(&given).total;
    let line = json!({"formatVersion": 1, "number": 0, "record": "host", "host": "10.0.0.4", "node": "h3",
        "outcome": "done", "measured": {"restart": {"secs": 14, "nanos": 0}}});
    remember(&mut given, &[line.to_string()]);
    assert_eq!(
        forecast(&given).total - before,
        2 * Duration::from_secs(14 - 4)
    );
}

#[test]
fn it_says_what_it_cannot_know() {
    let mut given = drained(100, 101);
    assert!(!forecast(&given).is_partial);
    given.hook(3, "restart.after");
    assert!(forecast(&given).is_partial);
    assert!(Given::healthy().plan().forecast.is_none());
}
