//! Upgrades, and controllers that come and go.

use serde_json::json;

use crate::harness::{Lab, NEW, OLD, address};
use crate::runner::Suite;
use crate::watch;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: an_upgrade_and_new_flags_share_one_restart,
        a_downgrade_is_refused,
        a_reset_names_the_hosts_that_it_strands,
        a_wiped_controller_joins_again,
        workers_move_off_a_controller_before_it_is_removed,
        dead_and_live_hosts_are_removed_together,
    )
}

fn set_up() -> Lab {
    let lab = Lab::cluster("lifecycle", 3, 3);
    lab.use_version(OLD);
    lab.create();
    lab.deploy(4, 3);
    lab
}

fn an_upgrade_and_new_flags_share_one_restart(lab: &Lab) {
    lab.use_version(NEW);
    lab.add_flag(1..=3, "--disable-components=helm");
    lab.add_flag(4..=6, "--labels=upgraded=yes");
    lab.edit_hosts(
        [6],
        |host| {
            host["hooks"]["upgrade"] =
                json!({"before": ["k0s version >hooks"], "after": ["k0s version >>hooks"]})
        },
    );
    let upgrade = || {
        assert!(
            !lab.apply().err.contains("idle.tar"),
            "an unchanged bundle was sent again"
        )
    };
    let fewest = watch::fewest_pods(lab, || assert_eq!(lab.restarts(upgrade), [1; 6]));
    assert!(fewest >= 3, "{fewest}");
    assert_eq!(lab.on(6, "cat /root/hooks"), format!("{OLD}\n{NEW}"));
    assert_eq!(
        lab.kubectl("get nodes -l upgraded=yes --no-headers")
            .matches("v1.34.3")
            .count(),
        3
    );
    for host in 1..=3 {
        assert!(
            lab.request(host, "GET", "/version", None)
                .unwrap()
                .contains("v1.34.3")
        );
        assert!(lab.proc(host, "cmdline").concat().contains("helm"));
    }
    lab.on(
        1,
        "tar -tzf /var/lib/muster/before-upgrade.tar.gz >/dev/null",
    );
}

fn a_downgrade_is_refused(lab: &Lab) {
    lab.restoring_the_file(|| {
        lab.edit_hosts(1..=6, |host| host["k0sBinaryPath"] = json!(null));
        lab.muster(&["apply", "--k0s-version", "v1.33.1+k0s.0"])
            .fails(&["cannot be downgraded"]);
    });
}

fn a_reset_names_the_hosts_that_it_strands(lab: &Lab) {
    lab.restoring_the_file(|| {
        lab.edit(|spec| spec["hosts"].as_array_mut().unwrap().truncate(2));
        lab.muster(&["reset"]).fails(&[
            "the controller h3 at 10.77.0.13",
            "stranded without its controllers: h4, h5, h6",
        ]);
    });
}

fn a_wiped_controller_joins_again(lab: &Lab) {
    lab.control(&["wipe", "2"]);
    assert_eq!(lab.apply_restarts(), [0, 1, 0, 0, 0, 0]);
    assert_eq!(lab.members(2), ["h1", "h2", "h3"]);
}

/// The workers joined through the first controller.
fn workers_move_off_a_controller_before_it_is_removed(lab: &Lab) {
    lab.edit_hosts([1], |host| host["reset"] = true.into());
    assert_eq!(lab.apply_restarts(), [0, 0, 0, 1, 1, 1]);
    assert_eq!(lab.members(2), ["h2", "h3"]);
    assert_eq!(
        lab.on(
            1,
            "ls -d /var/lib/k0s /etc/systemd/system/k0s* 2>/dev/null || true"
        ),
        ""
    );
    for host in 4..=6 {
        assert!(
            lab.on(host, "cat /var/lib/k0s/kubelet.conf")
                .contains(&address(2))
                && lab.is_ready(host)
        );
    }
    lab.edit_hosts([1], |host| host["reset"] = false.into());
    assert_eq!(lab.apply_restarts(), [1, 0, 0, 0, 0, 0]);
}

fn dead_and_live_hosts_are_removed_together(lab: &Lab) {
    for host in [3, 6] {
        lab.on(host, "systemctl stop ssh; systemctl stop 'k0s*'");
    }
    lab.edit_hosts([3, 5, 6], |host| host["reset"] = true.into());
    lab.edit(|spec| {
        spec["options"]["drain"] = json!({"gracePeriod": "1s", "skipWaitForDeleteTimeout": "1s"})
    });
    lab.kubectl("--server https://10.77.0.12:6443 delete pdb idle");
    lab.apply();
    assert_eq!(lab.members(1), ["h1", "h2"]);
    assert_eq!(lab.kubectl("get nodes -o name"), "node/h4");
    assert_eq!(
        lab.on(5, "pgrep -c 'containerd|kubelet|sleep' || true"),
        "0"
    );
}
