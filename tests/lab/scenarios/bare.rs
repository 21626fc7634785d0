//! Hosts that have no k0s yet.

use serde_json::json;

use crate::harness::{Lab, address};
use crate::runner::Suite;

pub fn suite() -> Suite {
    crate::suite!(set_up: a_typo_changes_no_host, no_cluster_is_created_while_a_controller_is_unreachable, a_killed_create_is_finished_with_one_start_a_host)
}

fn set_up() -> Lab {
    Lab::cluster("bare", 2, 1)
}

fn a_typo_changes_no_host(lab: &Lab) {
    let before = lab.snapshot();
    lab.restoring_the_file(|| {
        lab.edit_hosts([2], |host| host["instalFlags"] = json!([]));
        let file = std::fs::read_to_string(lab.path("k0sctl.yaml")).unwrap();
        let line = file
            .lines()
            .position(|line| line.contains("instalFlags"))
            .unwrap()
            + 1;
        lab.muster(&["apply"]).fails(&[
            &format!("k0sctl.yaml:{line}:"),
            "did you mean `installFlags`",
        ]);
    });
    assert_eq!(lab.snapshot(), before);
}

fn no_cluster_is_created_while_a_controller_is_unreachable(lab: &Lab) {
    let before = lab.snapshot();
    lab.on(2, "systemctl stop ssh");
    lab.muster(&["apply"])
        .fails(&[&address(2), "cannot connect"]);
    lab.muster(&["apply", "--hosts", "10.77.0.11"])
        .fails(&[&address(2), "no cluster is created"]);
    let status = lab.muster(&["status"]).ok().out;
    assert!(
        status
            .lines()
            .any(|row| row.starts_with(&address(2)) && row.contains("unreachable")),
        "{status}"
    );
    lab.on(2, "systemctl start ssh");
    assert_eq!(lab.snapshot(), before);
}

fn a_killed_create_is_finished_with_one_start_a_host(lab: &Lab) {
    lab.kill_at(&["apply"], "10.77.0.11: health");
    lab.kill_at(&["apply"], "10.77.0.13: health");
    lab.create();
    assert_eq!(lab.starts(), [1, 1, 1]);
    lab.assert_tidy();
}
