//! Hooks that fail or hang.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::Lab;
use crate::runner::Suite;

pub fn suite() -> Suite {
    crate::suite!(set_up: a_timeout_ends_a_hung_hook, a_failed_install_hook_runs_on_the_next_apply, a_failed_reset_hook_runs_on_the_next_reset)
}

/// The third host is left out of the file.
fn set_up() -> Lab {
    let lab = Lab::cluster("hooks", 1, 2);
    lab.edit(|spec| spec["hosts"].as_array_mut().unwrap().truncate(2));
    lab.create();
    lab
}

/// Counts its runs, and passes once `/run/mended` exists.
fn failing_hook() -> serde_json::Value {
    json!({"after": ["echo ran >>/run/hook; test -e /run/mended"]})
}

fn a_timeout_ends_a_hung_hook(lab: &Lab) {
    let pids = lab.pids();
    lab.restoring_the_file(|| {
        // With a new file, `apply.before` runs inside the restart, while the rollback timer is armed.
        lab.add_file([2], json!({"data": "new", "dst": "/etc/example.conf"}));
        lab.edit_hosts([2], |host| {
            host["ssh"]["user"] = "ops".into();
            host["hooks"]["apply"]["before"] =
                json!(["sudo sh -c 'touch /run/began; trap \"\" TERM; sleep 4321'"]);
        });
        let began = Instant::now();
        lab.muster(&["apply", "--timeout", "15s"]).fails(&[
            "hook: the run was stopped",
            "rolled back to its previous files",
        ]);
        assert!(
            began.elapsed() < Duration::from_secs(120),
            "the hook outlasted the timeout"
        );
    });
    assert_eq!(
        lab.on(
            2,
            "test -e /run/began -a ! -e /etc/example.conf; pgrep -cf 'sleep 432[1]' || true"
        ),
        "0"
    );
    assert_eq!(lab.pids(), pids);
    lab.assert_converged();
    lab.assert_tidy();
}

fn a_failed_install_hook_runs_on_the_next_apply(lab: &Lab) {
    lab.edit(|spec| {
        let mut third = spec["hosts"][1].clone();
        third["ssh"]["address"] = "10.77.0.13".into();
        third["hooks"] = json!({"install": failing_hook()});
        spec["hosts"].as_array_mut().unwrap().push(third);
    });
    lab.muster(&["apply"]).fails(&["install.after"]);
    assert_eq!(lab.muster(&["plan", "--detailed-exitcode"]).code, 2);
    lab.muster(&["apply"]).fails(&["install.after"]);
    lab.on(3, "touch /run/mended");
    assert_eq!(lab.apply_restarts(), [0; 3]);
    lab.apply();
    assert_eq!(lab.on(3, "wc -l </run/hook"), "3");
}

fn a_failed_reset_hook_runs_on_the_next_reset(lab: &Lab) {
    lab.edit_hosts([2], |host| host["hooks"] = json!({"reset": failing_hook()}));
    lab.muster(&["reset", "--force"]).fails(&["reset.after"]);
    lab.on(2, "test ! -e /var/lib/k0s; touch /run/mended");
    lab.muster(&["reset", "--force"]).ok();
    lab.muster(&["reset", "--force"]).ok();
    assert_eq!(
        lab.on(2, "test ! -e /var/lib/muster; wc -l </run/hook"),
        "2"
    );
}
