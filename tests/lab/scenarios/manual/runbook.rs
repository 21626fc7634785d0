//! Recoveries by docs/runbook.md. The scenarios run in the suites whose labs have the right shape.

use serde_json::json;

use super::reader::Reader;
use crate::harness::{Lab, Ran, eventually};

const PAGE: &str = "docs/runbook.md";

/// Runs the commands under a heading, and returns what they printed.
#[track_caller]
pub fn follow(lab: &Lab, heading: &str) -> String {
    Reader::open(lab, PAGE).section(heading)
}

/// Requires that muster printed each phrase, and that an operator finds it on the page.
#[track_caller]
pub fn assert_quoted(printed: &str, phrases: &[&str]) {
    let page = include_str!("../../../../docs/runbook.md").replace('\n', " ");
    for phrase in phrases {
        assert!(page.contains(phrase), "{PAGE} lacks `{phrase}`");
        assert!(printed.contains(phrase), "no `{phrase}` in:\n{printed}");
    }
}

/// The same, for a run that has to fail.
#[track_caller]
pub fn assert_fails_as_quoted(ran: Ran, phrases: &[&str]) {
    assert_quoted(&ran.fails(&[]).err, phrases);
}

/// On three controllers and two workers. All the controllers are stopped, and two have a bad edit.
pub fn a_cold_cluster_comes_back(lab: &Lab) {
    lab.kubectl("create configmap before --from-literal=k=v");
    let unit = "/etc/systemd/system/k0scontroller.service";
    let edit =
        format!("sed -i 's/^ExecStart=.*/& --no-such-flag/' {unit}; systemctl daemon-reload");
    for host in 2..=3 {
        lab.on(host, &edit);
    }
    for host in 1..=3 {
        lab.on(host, "systemctl stop --no-block k0scontroller");
    }
    eventually("all have stopped", || {
        (1..=3).all(|host| lab.pid(host) == "0")
    });
    let printed = follow(lab, "Start here");
    assert_quoted(&printed, &["stopped", "etcd has no quorum"]);
    assert!(printed.contains("no quorum; size unknown"), "{printed}");

    let recover = || {
        let printed = follow(lab, "Controllers that are stopped or misconfigured");
        assert_quoted(
            &printed,
            &["the API is down, so apply starts the controllers first"],
        );
    };
    assert_eq!(lab.restarts(recover), [1, 1, 1, 0, 0]);
    assert!((1..=3).all(|host| lab.request(host, "GET", "/readyz", None).is_some()));
    assert_eq!(lab.members(1), ["h1", "h2", "h3"]);
    assert_eq!(
        lab.kubectl("get configmap before -o jsonpath={.data.k}"),
        "v"
    );
    lab.assert_converged();
    lab.assert_tidy();
}

/// On the same lab. The holder waits in a hook, and goes on renewing its lock.
pub fn the_lock_is_taken_from_a_run_that_hangs(lab: &Lab) {
    let pids = lab.pids();
    lab.restoring_the_file(|| {
        lab.edit_hosts([3], |host| {
            host["hooks"] = json!({"restart": {"before": ["touch /run/hanging; sleep 170"]}})
        });
        let holder = lab.start(&["restart", "--hosts", "h3"]);
        eventually("the hook runs", || {
            lab.try_on(3, "rm /run/hanging").code == 0
        });
        assert_fails_as_quoted(
            lab.muster(&["restart"]),
            &["the cluster is locked by", "or 30 s after it dies"],
        );
        assert_quoted(&lab.muster(&["status"]).ok().out, &["Lock: held by"]);

        follow(lab, "Take the lock from a run that you cannot reach");
        assert_fails_as_quoted(Ran::of(holder), &["the cluster's lock was lost"]);
    });
    let printed = follow(lab, "Finish the work of a run that lost its lock");
    assert_quoted(&printed, &["Lock: free"]);
    assert_eq!(lab.pids(), pids);
    lab.assert_converged();
    lab.assert_tidy();
}

/// On the same lab. A drop-in keeps k0s from starting, on the new files and on the previous ones.
pub fn a_host_comes_back_after_a_failed_rollback(lab: &Lab) {
    let drop_in = "/etc/systemd/system/k0sworker.service.d/broken.conf";
    let pids = lab.pids();
    lab.on(
        4,
        &format!(
            "printf '[Service]\\nExecStartPre=/bin/false\\n' >{drop_in}; systemctl daemon-reload"
        ),
    );
    lab.restoring_the_file(|| {
        lab.edit_hosts([4], |host| host["environment"] = json!({"BAD": "1"}));
        assert_fails_as_quoted(
            lab.muster(&["apply"]),
            &["THE ROLLBACK FAILED TOO, and the host is out of service"],
        );
    });
    assert_eq!(lab.node(4)["spec"]["unschedulable"], true);
    assert!(follow(lab, "Find the cause").contains(drop_in));

    lab.on(4, &format!("rm {drop_in}; systemctl daemon-reload"));
    follow(lab, "Bring the host back");
    assert!(lab.is_ready(4) && !lab.has_env(4, "BAD=1"));
    assert!((1..=5).all(|host| (lab.pid(host) == pids[host - 1]) == (host != 4)));
    lab.assert_converged();
    lab.assert_tidy();
}

/// On the same lab. A change is on record as open, and the script that would end it is gone.
pub fn a_damaged_rollback_record_is_discarded(lab: &Lab) {
    lab.on(
        4,
        "mkdir -p /var/lib/muster/turn; echo '1 lost' >/var/lib/muster/turn/id",
    );
    assert_fails_as_quoted(
        lab.muster(&["restart", "--hosts", "h4", "--no-drain"]),
        &["an earlier change on this host is neither confirmed nor rolled back"],
    );
    let discard = || drop(follow(lab, "A damaged rollback record"));
    assert_eq!(lab.restarts(discard), [0; 5]);
    lab.assert_converged();
    lab.assert_tidy();
}
