//! A worker that is a virtual machine, with its own kernel and cgroup v2.

use serde_json::json;

use crate::harness::{Lab, NEXT, eventually};
use crate::runner::Suite;

const VM: usize = 2;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: it_rolls_to_a_version_that_needs_cgroup_v2,
        a_power_cut_before_the_confirmation_leaves_one_whole_revision,
        it_reboots,
        it_resets,
    )
}

fn set_up() -> Lab {
    let lab = Lab::cluster("vm", 1, 1);
    // The machine's disk gets the programs of the versions that have been asked for.
    lab.k0s(NEXT);
    lab.control(&["vm", &VM.to_string()]);
    lab.on(VM, "test -e /sys/fs/cgroup/cgroup.controllers");
    lab.edit(|spec| {
        spec["k0s"]["config"]["spec"]["workerProfiles"][0]["values"]["cgroupDriver"] = json!(null);
    });
    set_round(&lab, 1);
    lab.create();
    lab.deploy(1, 0);
    lab
}

/// One change to three files: the unit, the environment and an upload.
fn set_round(lab: &Lab, round: u32) {
    lab.edit_hosts([VM], |host| {
        host["installFlags"] = json!([format!("--labels=round={round}")]);
        host["environment"] = json!({"ROUND": round.to_string()});
        host["files"].as_array_mut().unwrap().truncate(1);
    });
    lab.add_file(
        [VM],
        json!({"data": format!("round={round}"), "dst": "/srv/round"}),
    );
}

/// The round of each file, and of the process's flags and environment.
fn rounds(lab: &Lab) -> String {
    let files = "/etc/systemd/system/k0sworker.service /etc/k0s/k0sworker.env /srv/round /proc/$pid/cmdline /proc/$pid/environ";
    let script = format!(
        "pid=$(systemctl show -p MainPID --value k0sworker); grep -ahoi 'round=\"\\?[0-9]' {files} | tr -dc 0-9"
    );
    lab.try_on(VM, &script).out
}

fn it_rolls_to_a_version_that_needs_cgroup_v2(lab: &Lab) {
    lab.use_version(NEXT);
    lab.allow_cgroup_v1();
    assert_eq!(lab.apply_restarts(), [1, 1]);
    assert!(lab.kubectl("get node h2 --no-headers").contains("v1.35.4"));
}

/// Once just after the commit, and once with k0s restarted.
fn a_power_cut_before_the_confirmation_leaves_one_whole_revision(lab: &Lab) {
    set_round(lab, 2);
    lab.edit(|spec| spec["options"]["rollout"]["healthTimeout"] = "90s".into());
    for moment in ["h2 (10.77.0.12): restart", "h2 (10.77.0.12): health"] {
        let (mut run, _log) = lab.run_until(&["apply"], moment);
        run.kill().unwrap();
        lab.control(&["cut", &VM.to_string()]);
        run.wait().unwrap();
        eventually("it runs what was committed", || rounds(lab) == "22222");
        eventually("its timer has rolled it back", || rounds(lab) == "11111");
    }
    lab.edit(|spec| spec["options"] = json!({}));
    lab.apply();
    assert_eq!(rounds(lab), "22222");
    lab.assert_tidy();
}

fn it_reboots(lab: &Lab) {
    let boot = || lab.on(VM, "cat /proc/sys/kernel/random/boot_id");
    let before = boot();
    lab.muster(&["restart", "--reboot", "--hosts", "worker"])
        .ok();
    assert!(boot() != before && lab.is_ready(VM));
    lab.deploy(1, 0);
    lab.assert_converged();
}

fn it_resets(lab: &Lab) {
    lab.muster(&["reset", "--force"]).ok();
    let left = "ls -d /var/lib/k0s /srv/round /usr/local/bin/k0s 2>/dev/null; pgrep -l 'k0s|kubelet|containerd|sleep' || true";
    assert_eq!(lab.on(VM, &format!("set +e; {left}")), "");
}
